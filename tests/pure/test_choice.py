"""The state machine, against a plain reading of the rules that sees the whole reply at once."""

import re
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bicameral.chat.budget import Budget, closing_point
from bicameral.chat.choice_parser import ChoiceParser, Delta, ParserRules
from bicameral.model.family import Markers

THINK = Markers("<think>", "</think>", "\n\n")
words = st.text("ab<>/\n", min_size=1, max_size=3)
markers = st.one_of(
    st.none(),
    st.just(THINK),
    st.builds(Markers, *[words.filter(lambda word: word[0] != "\n")] * 2, st.just("")),
)
rules = st.builds(
    ParserRules,
    markers,
    st.booleans(),
    st.lists(words, max_size=3).map(tuple),
    keep_stop=st.booleans(),
).filter(lambda rules: rules.markers or not rules.inside)
pieces = st.lists(
    st.one_of(words, st.sampled_from(["<think>", "</think>", "</th", "ink>"])), max_size=14
)


def run(rules, tokens):
    """Tokens are texts, or pairs of an id and a text."""
    choice, total = ChoiceParser(rules), Delta()
    for token in tokens:
        total += choice.push(*(token if isinstance(token, tuple) else (0, token)))
        if choice.stopped_by is not None:
            break
    total += choice.feed("", final=True)
    return total, choice


def whole_reply(rules, text):
    spellings = sorted({rules.markers.start, rules.markers.end}, key=len) if rules.markers else []
    parts = re.split(f"({'|'.join(map(re.escape, spellings[::-1])) or '(?!)'})", text)
    thinking, reasoning, content = rules.inside, "", ""
    for index, part in enumerate(parts):
        if index % 2:
            if part == rules.markers.end and part in rules.stops:
                return reasoning, content, part
            if index == 1 and part == rules.markers.start and not thinking and not parts[0].strip():
                thinking = True
            elif part == rules.markers.end:
                thinking = False
        elif thinking:
            reasoning += part
        else:
            part = part.lstrip("\n") if index else part
            hits = [(part.find(stop) + len(stop), stop) for stop in rules.stops if stop in part]
            if hits:
                end, stop = min(hits, key=lambda hit: hit[0])
                return (
                    reasoning,
                    content + part[: end if rules.keep_stop else end - len(stop)],
                    stop,
                )
            content += part if index == len(parts) - 1 else part.rstrip("\n")
    return reasoning, content, None


def cut(text, data):
    edges = sorted(data.draw(st.sets(st.integers(0, len(text)), max_size=12)) | {0, len(text)})
    return [text[a:b] for a, b in pairwise(edges)]


@settings(max_examples=1500)
@given(rules, st.lists(pieces.map("".join), min_size=1, max_size=3), st.data())
def test_deltas_add_up_to_the_whole_reply_for_every_choice(rules, texts, data):
    """The engine's side applies the stops, and the parser's side splits what it passes on."""
    for text in texts:
        passed, choice = run(rules, cut(text, data))
        expected = whole_reply(rules, text)
        assert (passed.reasoning, passed.content, choice.stopped_by) == expected
        assert text.startswith(passed.text)
        assert choice.stopped_by or passed.text == text
        splitting = ParserRules(rules.markers, rules.inside)
        streamed, _ = run(splitting, cut(passed.text, data))
        assert streamed == ChoiceParser(splitting).feed(passed.text, final=True)
        if rules.markers in (None, THINK):
            assert (streamed.reasoning, streamed.content) == expected[:2]


@pytest.mark.parametrize(
    ("rules", "tokens", "reasoning", "content"),
    [
        (ParserRules(THINK, True), ["so", " far</think>\n<tool_call>"], "so far", "<tool_call>"),
        (
            ParserRules(THINK, True, ("Question:",)),
            ["Question:", "</think>", "a"],
            "Question:",
            "a",
        ),
        (ParserRules(stops=("END",)), ["a", "END.", " b"], "", "a"),
        (ParserRules(THINK, stops=("END",)), ["a ", "<think>", "b", " END", "c"], "", "a b "),
        (ParserRules(THINK, True, ("</think>",)), ["a", "</think>", "b"], "a", ""),
        (ParserRules(THINK), ["a", " <"], "", "a <"),
        (ParserRules(THINK, True), ["a</think>b\n", "</think>\nc", "<think>d"], "a", "bcd"),
        (ParserRules(THINK, True, ("\n",)), ["a</think>", "\n\n", "b", "\nc"], "a", "b"),
        (ParserRules(THINK, stops=("think",)), ["<", "think", ">a</think>b"], "a", "b"),
        (ParserRules(stops=("b",), min_tokens=2), ["a", "b", "c", "b"], "", "abc"),
        (ParserRules(stop_sequences=((1, 2),)), [(1, "a"), (1, "b"), (2, "c"), (3, "d")], "", "a"),
        (ParserRules(stop_sequences=((1, 2),)), [(3, "a"), (1, "b")], "", "ab"),
        (
            ParserRules(THINK, True, stop_sequences=((1,),)),
            [(1, "a"), "</think>b", (1, "a")],
            "a",
            "b",
        ),
    ],
)
def test_known_hard_cases(rules, tokens, reasoning, content):
    total, _ = run(rules, tokens)
    assert (total.reasoning, total.content) == (reasoning, content)


@pytest.mark.parametrize(
    ("tokens", "count"),
    [
        (["<think>", "a", " <", "b", "</think>", "c"], 3),
        (["<", "think", ">", "a", "", "é", "</", "think>", "c"], 3),
        (["<think>a", "b</think>c"], 2),
        (["a", "b"], 0),
    ],
)
def test_only_tokens_with_text_of_the_thought_are_counted(tokens, count):
    assert run(ParserRules(THINK), tokens)[1].thought_tokens == count


def test_text_is_held_no_longer_than_it_must_be():
    choice = ChoiceParser(ParserRules(THINK, stops=("END",)))
    assert [choice.push(0, text).content for text in ["a E", "N", "x <", "t", "y"]] == [
        "a ",
        "",
        "ENx ",
        "",
        "<ty",
    ]


def test_a_budget_forces_its_closing_once():
    budget, forced = Budget([7, 8], thought_limit=2), []
    for thinking in [False, True, True, True, True, False, False]:
        forced.append(budget.next_forced(thinking))
        budget.advance(thinking)
    assert forced == [None, None, None, 7, 8, None, None]


def test_finish_thinking_leaves_1024_tokens_or_half():
    assert [closing_point(limit) for limit in (16384, 2048, 100)] == [15360, 1024, 50]
