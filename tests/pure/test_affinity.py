from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bicameral.decision.affinity import choose_replica
from bicameral.decision.system1 import Scorer
from bicameral.decision.system2 import Reasoner
from bicameral.decision.types import Question, Thinking
from tests.support.pure import RecordingReader, model_config, spec_of
from tests.support.pure_graph import PureGraph

WIDE = Question("choice", "Which?", tuple(f"option number {i}" for i in range(48)), ("a",))
LONG = ("a long state " * 100,)


async def keys(question):
    reader = RecordingReader()
    await Scorer(model_config(), spec_of()).decide(reader, question)
    return [read.prompt.affinity for read in reader.reads]


async def test_a_repeated_question_keeps_its_key_and_another_has_its_own():
    (key,) = await keys(WIDE)
    assert key is not None
    assert await keys(replace(WIDE, state=("b",))) == [key]
    assert await keys(replace(WIDE, text="What?")) != [key]


async def test_questions_about_one_long_state_share_a_key():
    asked = [Question("noul", text, ("false", "true"), LONG) for text in ("Is it?", "Was it?")]
    assert await keys(asked[0]) == await keys(asked[1]) != [None]
    assert await keys(asked[0]) != await keys(replace(asked[0], state=("other ", *LONG)))


async def test_a_read_with_nothing_to_reuse_is_not_pinned():
    assert await keys(Question("noul", "Is it?", ("false", "true"), ("short",))) == [None]


@pytest.mark.parametrize("state", [("a",), LONG])
async def test_each_group_of_a_tournament_has_its_own_key(state):
    *groups, final = await keys(replace(WIDE, strategy="tournament", state=state))
    assert len(set(groups) - {None, final}) == 3
    assert (final is None) == (state != LONG)


async def test_a_thought_is_read_where_it_was_written():
    reader = RecordingReader()
    await Reasoner(model_config(), spec_of()).think(reader, WIDE, Thinking())
    assert reader.reads[0].prompt.affinity == reader.generations[0].prompt.affinity is not None


async def test_a_conversation_keeps_its_key_as_it_grows():
    graph = PureGraph()
    opening = [{"role": "system", "content": "Be kind. " * 200}]
    for messages in (opening, [*opening, {"role": "user", "content": "Hi"}], [{"content": "Hi"}]):
        await graph.client.post("/v1/chat/completions", json={"messages": messages})
    first, second, short = (request.affinity for request in graph.relayed)
    assert first == second != short
    assert short is None


LOADS = st.dictionaries(st.sampled_from("abcdef"), st.integers(0, 50), min_size=1)


@given(st.text(min_size=1), LOADS)
def test_a_key_stays_on_its_replica_until_that_is_busy(key, loads):
    home = choose_replica(key, dict.fromkeys(loads, 0), target_load=10)
    chosen = choose_replica(key, loads, target_load=10)
    is_busy = loads[home] >= max(10, 1.25 * sum(loads.values()) / len(loads))
    assert (chosen != home) == is_busy
    assert loads[choose_replica(None, loads, target_load=10)] == min(loads.values())


def test_keys_spread_evenly_and_a_new_replica_takes_only_its_share():
    def homes(replicas):
        return [choose_replica(f"k{i}", dict.fromkeys(replicas, 0), 1) for i in range(900)]

    before, after = homes("ab"), homes("abc")
    assert min(Counter(after).values()) > 250
    assert {new for old, new in zip(before, after, strict=True) if new != old} == {"c"}
