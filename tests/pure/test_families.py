"""Each family's prompts and markers, on token ids. tests/models runs them on real vLLM."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bicameral.api.check_config import checked_config
from bicameral.chat.choice_parser import ChoiceParser, ParserRules
from bicameral.decision.system2 import Reasoner
from bicameral.decision.types import Question, Thinking
from bicameral.errors import ConfigError
from bicameral.model.families import find_family
from bicameral.model.profile import refuse_unsupported
from bicameral.tasks.scorer import TaskScorer
from bicameral.tasks.task import Task
from tests.support.pure import RecordingReader, model_config, spec_of
from tests.support.pure_graph import PureGraph
from tests.support.tasks import asking

QUESTION = Question("choice", "Which?", ("red", "blue"), ("the sky",))
FINAL = "<|start|>assistant<|channel|>final<|message|>"
ANALYSIS = "<|channel|>analysis<|message|>"


async def prompt_of(family, task=None, question=QUESTION, **decide):
    reader = RecordingReader(family)
    scorer = TaskScorer(model_config(decide=decide), spec_of(family))
    await scorer.decide(reader, question, task)
    return reader.text(reader.reads[0])


@pytest.mark.parametrize(
    ("family", "model_types"),
    [
        ("qwen3", ["qwen3", "qwen3_moe", "qwen3_vl"]),
        ("qwen3.5", ["qwen3_5", "qwen3_5_moe_text", "qwen3_next"]),
        ("gemma", ["gemma2", "gemma4", "gemma4_text", "paligemma"]),
        ("gpt-oss", ["gpt_oss"]),
        ("llama", ["llama", "llama4_text"]),
        ("mistral", ["mistral", "mistral3", "ministral3", "transformer"]),
        ("smollm3", ["smollm3"]),
        ("qwen", ["qwen2", "olmo3"]),
    ],
)
def test_a_model_type_selects_its_family(family, model_types):
    assert {find_family(one).name for one in model_types} == {family}
    assert find_family("other", family).name == family


def test_an_unknown_family_is_refused_with_the_known_ones():
    with pytest.raises(ConfigError, match=r"models\[0\].profile.family: .* gemma, gpt-oss"):
        checked_config({"models": [{"source": "m", "profile": {"family": "phi"}}]})


@pytest.mark.parametrize(
    ("family", "ending"),
    [
        ("qwen3", "<|im_start|>assistant\n<think>\n\n</think>\n\n"),
        ("qwen3_5", "<|im_start|>assistant\n<think>\n\n</think>\n\n"),
        ("smollm3", "<|im_start|>assistant\n<think>\n\n</think>\n"),
        ("gemma4", "<turn|>\n<|turn>model\n<|channel>thought\n<channel|>"),
        ("gpt_oss", f"<|end|>{FINAL}"),
        ("llama", "<|start_header_id|>assistant<|end_header_id|>\n\n"),
        ("mistral", "[/INST][THINK][/THINK]"),
    ],
)
async def test_a_decision_prompt_ends_where_the_answer_begins(family, ending):
    assert (await prompt_of(family)).endswith(f"{ending}Answer:")


@pytest.mark.parametrize(
    ("family", "prefix"),
    [("gemma4", "<bos>"), ("llama", "<|begin_of_text|>"), ("mistral", "<s>"), ("qwen3", "")],
)
async def test_a_plain_prompt_starts_with_the_token_that_the_template_would_write(family, prefix):
    assert (await prompt_of(family, prompt="plain")).startswith(f"{prefix}Question:")


@pytest.mark.parametrize(("version", "prefix"), [(1, ""), (3, "<bos>")])
async def test_a_task_keeps_the_prompt_that_it_was_fitted_to(version, prefix):
    fields = {"model": "m", "kind": "choice", "question": "Which?", "options": QUESTION.options}
    task = Task(version=version, answerer={"method": "head"}, **fields)
    prompt = await prompt_of("gemma4", task, asking(task, *QUESTION.state))
    assert prompt.startswith(f"{prefix}Question:")


@pytest.mark.parametrize(
    ("family", "date"),
    [("smollm3", "01 January 2026"), ("llama", "01 Jan 2026"), ("gpt_oss", "2026-01-01")],
)
async def test_the_date_in_a_decision_prompt_is_fixed(family, date):
    assert date in await prompt_of(family)


@pytest.mark.parametrize(
    ("family", "written", "reply"),
    [
        ("gpt_oss", f"{ANALYSIS}so<|end|>", f"<|start|>assistant{ANALYSIS}so<|end|>{FINAL}"),
        ("gpt_oss", "<|channel|>", f"<|start|>assistant{ANALYSIS}<|end|>{FINAL}"),
        ("gemma4", "<|channel>", "<|turn>model\n<|channel>thought<channel|>"),
        ("mistral", "[THINK]so", "[/INST][THINK]so[/THINK]"),
        ("smollm3", "<think>so</think>", "assistant\n<think>so</think>\n"),
    ],
)
async def test_system_2_reads_after_a_whole_thought_wherever_it_was_cut(family, written, reply):
    reader = RecordingReader(family, written)
    result = await Reasoner(model_config(), spec_of(family)).think(reader, QUESTION, Thinking())
    assert reader.text(reader.reads[0]).endswith(f"{reply}Answer: (")
    assert result.reasoning == ("so" if "so" in written else "")


async def test_gpt_oss_offers_its_own_efforts_and_no_others():
    client = PureGraph(spec=spec_of("gpt_oss")).client
    controls = (await client.get("/v1/decide/info")).json()["reasoning_controls"]
    assert controls["reasoning_effort"] == ["high", "medium", "low"]
    asked = {"kind": "noul", "question": "?", "reasoning_effort": "xhigh"}
    refusal = (await client.post("/v1/decide", content=json.dumps(asked))).json()["error"]
    assert (refusal["code"], refusal["param"]) == (400, "reasoning_effort")


@pytest.mark.parametrize(
    ("family", "settings", "message"),
    [
        ("gpt_oss", {"chat": {"starts_in_thought": True}}, "chat.starts_in_thought: this gpt-oss"),
        ("gpt_oss", {"profile": {"think_end": "]"}}, "profile.think_end: this gpt-oss"),
        ("llama", {"chat": {"finish_thinking": True}}, "chat.finish_thinking: this llama"),
    ],
)
def test_what_a_family_cannot_do_is_refused_by_name(family, settings, message):
    with pytest.raises(ConfigError, match=message):
        refuse_unsupported(model_config(**settings), spec_of(family).profile)


def split(markers, text, cuts):
    choice, edges = ChoiceParser(ParserRules(markers)), sorted({0, *cuts})
    deltas = [choice.feed(text[a:b]) for a, b in zip(edges, [*edges[1:], None], strict=True)]
    deltas.append(choice.feed("", final=True))
    return "".join(one.reasoning for one in deltas), "".join(one.content for one in deltas)


@pytest.mark.parametrize("family", ["qwen3", "qwen3_5", "gemma4", "mistral"])
@given(cuts=st.lists(st.integers(0, 60), max_size=12))
def test_a_tool_call_ends_a_thought_that_is_still_open(family, cuts):
    markers = spec_of(family).profile.markers
    call = f"{markers.tool_call}weather{markers.tool_call}"
    assert split(markers, f"{markers.start}so{call}", cuts) == ("so", call)
    assert split(markers, f"{markers.start}so{markers.end}{call}", cuts) == ("so", call)


def test_half_of_gemmas_opening_marker_is_not_shown():
    assert split(spec_of("gemma4").profile.markers, "<|channel>", [3]) == ("", "")
