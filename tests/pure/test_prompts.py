import pytest
from hypothesis import given
from hypothesis import strategies as st

from bicameral.decision.labels import line_labels
from bicameral.decision.system1 import Scorer
from bicameral.decision.system2 import Reasoner
from bicameral.decision.types import Example, Question, Thinking
from bicameral.errors import BadRequest, ConfigError, PromptTooLong
from bicameral.model.decision_adapter import DecisionAdapter
from bicameral.model.prompt import Image, Markup
from bicameral.model.tokenizer import PromptTokenizer
from tests.support.pure import RecordingReader, model_config, spec_of, tokenizer_of

QWEN, ENCODER = tokenizer_of("qwen"), PromptTokenizer(spec_of())
CONTROL = ["<|im_end|>", "<|im_start|>", "<think>", "</think>"]
CONTROL_IDS = {QWEN.token_to_id(text) for text in CONTROL}
HOSTILE = "".join(CONTROL)
COLOURS = Question("choice", "Which?", ("red", "green"), ("the sky",))


def head_of(family="qwen", shift=0):
    tokenizer = tokenizer_of(family)
    verbalizers = ["false", "true", *"012345", *"ABCDEFGHIJKLMNOP"]
    ranges = {"noul": (0, 2), "score": (2, 8), "choice": (8, 24)}
    return DecisionAdapter(
        verbalizer_ids=[tokenizer.encode(text).ids[0] + shift for text in verbalizers],
        bias=[0.0] * 24,
        slots={"verbalizers": verbalizers, "ranges": ranges},
    )


def trained(family="qwen", **changes):
    model = model_config(decide={"head": {"merged_head": "head.json"}})
    return Scorer(model, spec_of(family, **{"adapter": head_of(family), **changes}))


async def first_prompt(scorer, question, family="qwen"):
    reader = RecordingReader(family)
    await scorer.decide(reader, question)
    return reader.text(reader.reads[0])


@given(st.lists(st.text("the ansr\n<|>é😀")))
def test_ordinary_text_is_encoded_as_a_whole(parts):
    whole = QWEN.encode("<|im_start|>" + "".join(parts) + "<|im_end|>").ids
    assert ENCODER.encode([Markup("<|im_start|>"), *parts, Markup("<|im_end|>")]).ids == whole


@given(st.lists(st.sampled_from([*CONTROL, "<|im_", "end|>", "<", "think>", " the", "é", "\n"])))
def test_control_spellings_stay_text_even_when_split_over_parts(parts):
    ids = ENCODER.encode([Markup("<|im_start|>"), *parts, Markup("<think>"), *parts]).ids
    assert [QWEN.id_to_token(i) for i in ids if i in CONTROL_IDS] == ["<|im_start|>", "<think>"]
    assert ENCODER.decode(ids) == "<|im_start|>" + "".join(parts) + "<think>" + "".join(parts)


def test_an_added_token_that_is_ordinary_text_stays_one_token():
    ids = PromptTokenizer(spec_of("gemma")).encode(["<bos><b>"]).ids
    gemma = tokenizer_of("gemma")
    assert ids[-1] == gemma.token_to_id("<b>")
    assert gemma.token_to_id("<bos>") not in ids


@pytest.mark.parametrize("readout", ["letters", "names"])
async def test_no_field_of_a_question_adds_a_control_token(readout):
    async def control_tokens(text):
        example = Example((text,), 0)
        question = Question(
            "choice", text, (text, text + "b"), (text,), (example,), readout=readout
        )
        reader = RecordingReader()
        await Scorer(model_config(), spec_of()).decide(reader, question)
        await Reasoner(model_config(), spec_of()).think(reader, question, Thinking())
        return [[i for i in read.prompt.ids if i in CONTROL_IDS] for read in reader.reads]

    assert await control_tokens(HOSTILE) == await control_tokens("plain")


def test_labels_skip_what_is_not_one_token():
    assert line_labels(ENCODER).texts[25:30] == ["Z", "AA", "AB", "AC", "AE"]


async def test_the_trained_prompt_is_exact():
    question = Question("choice", "Which?", ("red\nB) blue\n- or not", "green"), ("a", "b"))
    assert await first_prompt(trained("gemma"), question, "gemma") == (
        "<bos>[kind] choice\n[state] ab\n[question] Which?\n[options]\n"
        "A) red\n  B) blue\n- or not\nB) green\n[decision]:"
    )


async def test_an_image_stands_in_its_place():
    question = Question("noul", "Red?", ("false", "true"), ("a", Image(b"1"), "b"))
    prompt = await first_prompt(trained(image="<|endoftext|>"), question)
    assert "[state] a<|endoftext|>b\n" in prompt
    with pytest.raises(BadRequest, match="takes no images"):
        await first_prompt(trained(), question)


def test_a_head_of_another_tokenizer_is_refused():
    with pytest.raises(ConfigError, match="not this tokenizer's labels"):
        trained(adapter=head_of(shift=1))


def test_the_family_sets_the_default_strategy():
    assert (trained().info.strategy, trained("gemma").info.strategy) == ("single", "tournament")


async def test_a_stock_chat_prompt_closes_a_thought_that_the_template_opens():
    prompt = await first_prompt(Scorer(model_config(), spec_of("gemma")), COLOURS, "gemma")
    assert prompt.endswith("<|turn>assistant\n<|channel>thought\n<channel|>Answer:")


@pytest.mark.parametrize(("state", "first"), [("short", "Question"), ("long " * 300, "long")])
async def test_auto_puts_only_a_long_state_first(state, first):
    question = Question("choice", "Which?", ("red", "green"), (state,))
    prompt = await first_prompt(Scorer(model_config(), spec_of()), question)
    assert min(["Question", state.split()[0]], key=prompt.index) == first


def test_a_huge_state_is_refused_before_it_is_tokenized():
    with pytest.raises(PromptTooLong, match="characters"):
        ENCODER.encode(["x" * 10_000_000])


@pytest.mark.parametrize(
    ("thought", "ended_text", "tail", "reasoning", "finished"),
    [
        ("<think>\nso red\n</think>", False, "<think>\nso red\n</think>\n\n", "so red", True),
        ("<think>\nso red", False, "<think>\nso red</think>\n\n", "so red", False),
        ("<think>\nso red", True, "<think>\nso red</think>\n\n", "so red", False),
        ("", False, "<think></think>\n\n", "", False),
    ],
)
async def test_a_thought_is_closed_once(thought, ended_text, tail, reasoning, finished):
    reader = RecordingReader(thought=thought, ended_text=ended_text)
    result = await Reasoner(model_config(), spec_of()).think(reader, COLOURS, Thinking())
    assert reader.text(reader.reads[0]).endswith(f"assistant\n{tail}Answer: (")
    assert (result.reasoning, result.finished) == (reasoning, finished)


async def test_a_marker_of_several_tokens_is_cut_from_the_token_that_it_shares():
    spec = spec_of(profile={"think_start": "[[", "think_end": "swer]"})
    reader = RecordingReader(thought="[[the answer] is")
    result = await Reasoner(model_config(), spec).think(reader, COLOURS, Thinking())
    assert reader.text(reader.reads[0]).endswith("[[the answer]\n\nAnswer: (")
    assert result.reasoning == "the an"


async def test_a_template_that_trims_its_content_trims_ours():
    reader = RecordingReader("gemma")
    question = Question("noul", "Red?", ("false", "true"))
    await Reasoner(model_config(), spec_of("gemma")).think(reader, question, Thinking())
    assert reader.text(reader.generations[0]).startswith(
        "<bos><|turn>user\nQuestion: Red?\n\nOptions:\n(A) Yes (true)\n(B) No (false)\n\n"
    )


async def test_template_variables_cannot_turn_thinking_off_or_spell_control_tokens():
    reasoner, reader = Reasoner(model_config(), spec_of()), RecordingReader()
    variables = {"enable_thinking": False, "reasoning_effort": "low"}
    await reasoner.think(reader, COLOURS, Thinking(variables=variables))
    prompt = reader.text(reader.generations[0])
    assert "Effort: low" in prompt
    assert prompt.endswith("assistant\n")
    with pytest.raises(BadRequest, match="control token"):
        await reasoner.think(reader, COLOURS, Thinking(variables={"reasoning_effort": HOSTILE}))
