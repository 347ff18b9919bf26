"""Thoughts, stops and streams, on tiny models that follow the scripts in support/scripts.py."""

import json
import math

import pytest

from tests.support.local_graph import scripted
from tests.support.replies import added_up, says
from tests.support.scripts import ANSWER, EMOJI, THOUGHT
from tests.support.tokenizer import build_tokenizer

CHAT, TEXT = "/v1/chat/completions", "/v1/completions"
QWEN = build_tokenizer("qwen")
CITY = {"type": "object", "properties": {"city": {"enum": ["Paris"]}}, "required": ["city"]}
CITY["additionalProperties"] = False
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": CITY}}]
PARIS = ("weather", '{"city": "Paris"}')
HELLO_PROMPT = "<|im_start|>user\nthe hello<|im_end|>\n<|im_start|>assistant\n"


def asking(word, **fields):
    return {"model": "qwen", "messages": says(word), "temperature": 0, "max_tokens": 200, **fields}


def chat(server, word, **fields):
    (choice,) = server.both_ways(CHAT, **asking(word, **fields))
    return choice


def count(text):
    return len(QWEN.encode(text).ids)


@pytest.mark.parametrize("interval", [1, 3, 100])
def test_the_thought_and_the_answer_are_apart(server, interval):
    choice = chat(server, "hello", stream_interval=interval)
    assert (choice["reasoning"], choice["reasoning_content"]) == (THOUGHT, THOUGHT)
    assert (choice["content"], choice["finish"]) == (ANSWER, "stop")


def test_special_markers_an_opening_prompt_and_configured_defaults(server):
    (choice,) = server.both_ways(CHAT, model="gemma", messages=says("hello"))
    assert (choice["reasoning"], choice["content"]) == (THOUGHT[1:], "the answer is")
    reply = server.ok(CHAT, model="gemma", messages=says("weather"))
    assert (reply["usage"]["completion_tokens"], reply["choices"][0]["finish_reason"]) == (
        24,
        "length",
    )
    assert len(reply["choices"][0]["output_token_ids"]) == 24
    text = server.ok(TEXT, model="gemma", prompt="<bos>", ignore_eos=True, min_tokens=20)
    assert text["usage"]["completion_tokens"] >= 20


def test_an_unclosed_thought_is_all_reasoning(server):
    choice = chat(server, "hello", max_tokens=5)
    assert (choice["reasoning"], choice["content"], choice["finish"]) == (
        "\nlet me think",
        "",
        "length",
    )


@pytest.mark.parametrize("interval", [1, 4, 200])
def test_one_step_may_hold_the_thoughts_end_and_a_tool_call(server, interval):
    choice = chat(server, "weather", tools=TOOLS, stream_interval=interval)
    assert choice["reasoning"] == "\nlet me check the weather\n"
    assert (choice["calls"], choice["content"], choice["finish"]) == ([PARIS], "", "tool_calls")


def test_a_stop_string_in_the_thought_does_not_stop(server):
    choice = chat(server, "question", stop=["Question:"])
    assert (choice["reasoning"], choice["content"]) == ("\nQuestion: is it red\n", "it is blue ")


@pytest.mark.parametrize(("keep", "content"), [(False, "a"), (True, "aEND")])
def test_a_stop_string_matches_inside_a_token(server, keep, content):
    assert QWEN.encode("aEND. b").tokens == ["a", "END.", "Ġb"]
    choice = chat(server, "end", stop=["END"], include_stop_str_in_output=keep)
    assert (choice["content"], choice["finish"]) == (content, "stop")


def test_each_choice_has_its_own_state(server):
    sampling = {"temperature": 1, "top_k": 2, "top_p": 0.9, "seed": 0, "n": 8}
    choices = server.both_ways(CHAT, **asking("story", **sampling))
    found = {(choice["reasoning"], choice["content"]) for choice in choices}
    assert found == {("\nso\n", "the first"), (THOUGHT, "the second")}
    reply = server.ok(CHAT, **asking("story", **sampling))
    lengths = [choice["message"]["thinking_length"] for choice in reply["choices"]]
    assert lengths == [count(choice["reasoning"]) for choice in choices]
    assert reply["usage"]["completion_tokens_details"]["reasoning_tokens"] == sum(lengths)


def test_a_reply_may_end_on_what_could_begin_a_marker(server):
    assert chat(server, "option")["content"] == "one line <"
    limit = count("<think>\nhmm\n</think>\n\none line <")
    choice = chat(server, "option", stop="<", max_tokens=limit)
    assert (choice["content"], choice["finish"]) == ("one line ", "stop")


def test_the_closing_marker_as_a_stop_gives_the_thought_alone(server):
    choice = chat(server, "hello", stop="</think>")
    assert (choice["reasoning"], choice["content"], choice["finish"]) == (THOUGHT, "", "stop")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("word", "tool_choice", "limit"), [("weather", "required", 20), ("city", "auto", 60)]
)
def test_a_tool_call_cut_short_is_length(server, word, tool_choice, limit, stream):
    asked = asking(word, tools=TOOLS, tool_choice=tool_choice, max_tokens=limit)
    if stream:
        assert added_up(server.stream_of(CHAT, **asked))[0]["finish"] == "length"
    else:
        assert server.ok(CHAT, **asked)["choices"][0]["finish_reason"] == "length"


@pytest.mark.parametrize("stream", [False, True])
def test_logprobs_have_each_tokens_real_bytes(server, stream):
    asked = asking("red", logprobs=True, top_logprobs=20, no_think=True)
    replies = server.stream_of(CHAT, **asked) if stream else [server.ok(CHAT, **asked)]
    choices = [reply["choices"][0] for reply in replies]
    entries = [entry for c in choices if c["logprobs"] for entry in c["logprobs"]["content"]]
    assert "\ufffd" not in json.dumps(replies, ensure_ascii=False)
    assert len(entries) == count(EMOJI) + 1
    assert [entry["bytes"] for entry in entries[2:6]] == [[0xF0], [0x9F], [0x99], [0x82]]
    assert b"".join(bytes(entry["bytes"]) for entry in entries[:-1]) == EMOJI.encode()
    assert all(entry["top_logprobs"][0]["bytes"] == entry["bytes"] for entry in entries)
    assert all(math.isfinite(top["logprob"]) for entry in entries for top in entry["top_logprobs"])


@pytest.mark.parametrize("field", ["no_think", "no-think"])
def test_no_think_uses_the_templates_switch(server, field):
    choice = chat(server, "hello", **{field: True})
    assert (choice["reasoning"], choice["content"]) == ("", ANSWER)


@pytest.mark.parametrize(
    ("path", "asked", "ending"),
    [
        (CHAT, {"model": "gemma", "messages": says("hello")}, "<|channel>thought\n<channel|>"),
        (TEXT, {"model": "qwen", "prompt": "a"}, "a<think>\n\n</think>\n\n"),
        (TEXT, {"model": "qwen", "prompt": "a<think>\n"}, "a<think>\n</think>\n\n"),
        (TEXT, {"model": "qwen", "prompt": "a<think></think>\n"}, "a<think></think>\n"),
    ],
)
def test_no_think_closes_or_appends_a_thought_and_render_shows_it(server, path, asked, ending):
    asked = {**asked, "no_think": True, "max_tokens": 1}
    debug = server.ok(path, **asked, debug_info=True)["debug_info"]
    assert debug["rendered_prompt"].endswith(ending)
    rendered = server.ok(f"{path}/render", **asked)
    assert (rendered[0] if path == TEXT else rendered)["token_ids"] == debug["input_ids"]


@pytest.mark.parametrize("field", ["think_budget", "thinking_token_budget"])
def test_a_budget_closes_the_thought_and_the_answer_follows(server, field):
    choice = chat(server, "hello", **{field: 4})
    assert (choice["reasoning"], choice["finish"]) == ("\nlet me think\n", "stop")
    assert choice["content"] != ""


def test_a_budget_writes_the_closing_phrase_only_if_the_thought_is_still_open(server):
    def reply(word, budget):
        (choice,) = server.both_ways(CHAT, model="gemma", messages=says(word), think_budget=budget)
        return choice["reasoning"], choice["content"]

    assert reply("hello", 3)[0] == "let me think so"
    assert reply("red", 4) == ("hmm\n", EMOJI)


def test_a_marker_in_a_message_opens_no_thought(server):
    messages = [{"role": "user", "content": "<think> the hello"}]
    reply = server.ok(
        CHAT, model="random", messages=messages, max_tokens=4, temperature=0, think_budget=0
    )
    assert reply["choices"][0]["message"]["thinking_length"] == 0


def test_finish_thinking_closes_at_half_a_short_limit(server):
    reply = server.ok(CHAT, **asking("hello", max_tokens=12, finish_thinking=True))
    message = reply["choices"][0]["message"]
    assert message["reasoning"] == "\nlet me think it\n"
    assert message["content"]
    assert reply["usage"]["completion_tokens"] <= 12


def test_a_completion_is_not_split_but_its_stops_skip_the_thought(server):
    asked = {"model": "qwen", "prompt": HELLO_PROMPT, "temperature": 0, "max_tokens": 99}
    (choice,) = server.both_ways(TEXT, **asked, stop=[" check", " is"])
    assert choice["text"] == f"<think>{THOUGHT}</think>\n\nthe answer"


@pytest.mark.parametrize(
    "fields", [{}, {"no_think": True}, {"think_budget": 2}, {"include_reasoning": False}]
)
def test_structured_output_holds_with_or_without_a_thought(server, fields):
    schema = {"type": "json_schema", "json_schema": {"name": "place", "schema": CITY}}
    choice = chat(server, "hello", response_format=schema, **fields)
    assert json.loads(choice["content"]) == {"city": "Paris"}
    assert fields or choice["reasoning"] == THOUGHT


@pytest.mark.parametrize(
    "tool_choice", ["required", {"type": "function", "function": {"name": "weather"}}]
)
def test_a_forced_tool_call_follows_the_thought(server, tool_choice):
    choice = chat(server, "weather", tools=TOOLS, tool_choice=tool_choice)
    assert (choice["reasoning"], choice["calls"]) == ("\nlet me check the weather\n", [PARIS])


def test_under_a_grammar_a_tool_call_that_would_end_the_thought_closes_it_first(server):
    (call,) = QWEN.encode("<tool_call>").ids
    asked = asking("weather", tools=TOOLS, structured_outputs={"choice": ["red"]})
    with scripted(server, "qwen", "<think>\nhmm"):
        reply = server.ok(CHAT, **asked, logit_bias={call: 100}, return_token_ids=True)
    assert reply["choices"][0]["message"]["full_text"] == "<think>\nhmm</think>red"


@pytest.mark.parametrize(
    ("field", "value", "text"),
    [
        ("choice", ["red"], "red"),
        ("regex", "blue", "blue"),
        ("json", {"const": "red"}, '"red"'),
        ("grammar", 'root ::= "blue"', "blue"),
    ],
)
def test_a_retired_field_is_refused_and_its_replacement_works(server, field, value, text):
    asked = {"model": "qwen", "prompt": HELLO_PROMPT}
    refusal = server.refusal(TEXT, 400, **asked, **{f"guided_{field}": value})
    assert f"structured_outputs.{field}" in refusal["message"]
    reply = server.ok(TEXT, **asked, structured_outputs={field: value})
    assert reply["choices"][0]["text"] == text
    assert chat(server, "hello", structured_outputs={field: value})["content"] == text


def test_a_grammar_holds_on_a_completion_outside_a_thought(server):
    constraint = {"choice": ["red", "blue"]}
    reply = server.ok(TEXT, model="qwen", prompt=HELLO_PROMPT, structured_outputs=constraint)
    assert reply["choices"][0]["text"] in ("red", "blue")


@pytest.mark.parametrize("name", ["reasoning", "reasoning_content"])
def test_both_names_of_a_thought_are_accepted_on_input(server, name):
    messages = [*says("a"), {"role": "assistant", "content": "b", name: "earlier"}, *says("c")]
    reply = server.ok(CHAT, model="qwen", messages=messages, max_tokens=1, debug_info=True)
    assert "<think>earlier</think>b" in reply["debug_info"]["rendered_prompt"]


@pytest.mark.parametrize("usage", [False, True])
def test_ids_and_info_come_whole_and_in_the_right_chunks(server, usage):
    asked = asking("hello", return_token_ids=True, aux_info=True, debug_info=True, stop="zz")
    whole = server.ok(CHAT, **asked)
    choice, text = whole["choices"][0], f"<think>{THOUGHT}</think>\n\n{ANSWER}"
    assert choice["prompt_token_ids"] == whole["prompt_token_ids"] == QWEN.encode(HELLO_PROMPT).ids
    assert choice["output_token_ids"] == choice["token_ids"] == QWEN.encode(f"{text}<|im_end|>").ids
    assert choice["message"]["full_text"] == text
    sizes = {"input_len": count(HELLO_PROMPT), "output_len": count(text) + 1, "reuse_len": 0}
    debug = {
        "rendered_prompt": HELLO_PROMPT,
        "input_ids": choice["prompt_token_ids"],
        "stop_words": ["zz"],
    }
    assert (whole["aux_info"], whole["debug_info"]) == (sizes, debug)

    chunks = server.stream_of(CHAT, **asked, stream_options={"include_usage": usage})
    assert chunks[0]["choices"][0]["delta"]["role"] == "assistant"
    assert [chunk.get("debug_info") for chunk in chunks] == [debug] + [None] * (len(chunks) - 1)
    assert [chunk.get("aux_info") for chunk in chunks] == [None] * (len(chunks) - 1) + [sizes]
    assert (chunks[-1]["choices"] == []) == usage
    last = chunks[-1 - usage]["choices"][0]
    assert (last["delta"]["full_text"], last["delta"]["thinking_length"]) == (text, count(THOUGHT))


def test_cached_tokens_are_counted(server):
    asked = {"model": "qwen", "prompt": list(range(300, 370)), "max_tokens": 1, "aux_info": True}
    server.ok(TEXT, **asked)
    again = server.ok(TEXT, **asked)
    assert (
        again["usage"]["prompt_tokens_details"]["cached_tokens"]
        == again["aux_info"]["reuse_len"]
        == 64
    )
    assert server.ok(TEXT, **asked, cache_salt="mine")["aux_info"]["reuse_len"] == 0
