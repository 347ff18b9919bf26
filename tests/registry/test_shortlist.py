"""A choice with no task: the encoder's shortlist, and the order of the options."""

import math
import random
import re
from dataclasses import replace

import pytest

from bicameral.config.server import parse_config
from bicameral.decision.reader import Logprobs
from bicameral.decision.types import Usage
from bicameral.errors import BadRequest, ConfigError
from bicameral.tasks.scorer import TaskScorer
from tests.support.pure import RecordingReader
from tests.support.task_graph import task_graph

OPTIONS = ["refund_card", "late parcel", "passwordReset", "football", "garden", "music"]
ASKED = {"kind": "choice", "question": "What is it about?", "options": OPTIONS}
LATE = "parcel late"


class Opinionated(RecordingReader):
    """Gives `mass` to the labels: `sure` of it to its `favourite`, and `bias` times more to A."""

    def __init__(self, favourite="music", sure=0.995, mass=1.0, bias=1):
        super().__init__()
        self.favourite, self.sure, self.mass, self.bias, self.shown = (
            favourite,
            sure,
            mass,
            bias,
            [],
        )

    async def read(self, read):
        self.reads.append(read)
        self.shown.append(shown := re.findall(r"^[A-Z]\) (.*)", self.text(read), re.MULTILINE))
        rest = (1 - self.sure) / (len(shown) - 1)
        weights = [self.sure if option == self.favourite else rest for option in shown]
        weights[0] *= self.bias
        values = [math.log(self.mass * weight / sum(weights)) for weight in weights]
        return Logprobs(values, Usage(len(read.prompt.ids), 1, 0, 1))


@pytest.fixture
async def graph(tmp_path):
    async with task_graph(tmp_path, model={"decide": {"shortlist": 3}}) as graph:
        yield graph


async def test_the_encoder_decides_where_the_model_wanted_to_write_something_else(graph):
    graph.reader = Opinionated(mass=0.001)
    alone = await graph.client.decide(LATE, shortlist=0, **ASKED)
    assert (alone.choice, alone.shortlist) == ("music", None)
    reply = await graph.client.decide(LATE, **ASKED)
    assert (reply.choice, reply.shortlist.encoder, reply.num_model_requests) == (
        "late parcel",
        "words",
        2,
    )
    assert [OPTIONS[index] for index in reply.shortlist.options] == graph.reader.shown[-1]
    assert (len(reply.shortlist.options), sum(reply.probabilities)) == (3, pytest.approx(1))
    assert (await graph.client.decide("password Reset", **ASKED)).choice == "passwordReset"


async def test_a_model_that_is_sure_with_good_reason_keeps_even_an_option_off_the_shortlist(graph):
    graph.reader = Opinionated(mass=0.001)
    kept = (await graph.client.decide(LATE, **ASKED)).shortlist.options
    favourite = next(option for index, option in enumerate(OPTIONS) if index not in kept)
    for sure, passes in ((0.995, 1), (0.7, 2)):
        graph.reader = Opinionated(favourite, sure)
        reply = await graph.client.decide(LATE, **ASKED)
        assert (reply.choice, reply.num_model_requests) == (favourite, passes)
        assert reply.probability > 0.8 * sure
    graph.reader = Opinionated(favourite, sure=0.2)
    assert (await graph.client.decide(LATE, **ASKED)).choice == "late parcel"


async def test_examples_describe_their_options_to_the_encoder(graph):
    graph.reader = Opinionated(mass=0.001)
    examples = [{"state": "roses tulips", "answer": "garden"}]
    assert (
        await graph.client.decide("roses tulips", examples=examples, **ASKED)
    ).choice == "garden"


async def test_names_are_encoded_once_for_each_cache_salt(graph):
    for salt in (None, None, "other"):
        await graph.client.decide(LATE, cache_salt=salt, **ASKED)
    assert [len(call) for call in graph.words.calls] == [1, 6, 1, 1, 6]


async def test_a_list_too_long_for_the_model_is_answered_from_its_shortlist(graph):
    graph.reader = Opinionated()
    asked = ASKED | {"options": [*OPTIONS, *(f"{n} {'zq ' * 3000}" for n in range(20))]}
    with pytest.raises(BadRequest):
        await graph.client.decide(LATE, shortlist=0, **asked)
    reply = await graph.client.decide("late parcel garden", shortlist=2, **asked)
    assert (reply.shortlist.options, reply.shortlist.weight) == ([1, 4], 0)


async def test_where_it_cannot_act_the_setting_stands_aside_and_the_field_is_refused(graph):
    for state, changes in [(LATE, {"options": ["(A)", "(B)", "(C)"]}), ("", {})]:
        assert (await graph.client.decide(state, **ASKED | changes)).shortlist is None
        with pytest.raises(BadRequest, match="shortlist: needs a state of text"):
            await graph.client.decide(state, shortlist=2, **ASKED | changes)
    assert (await graph.client.decide("👍", **ASKED)).shortlist is None
    assert (await graph.client.decide(LATE, kind="noul", question="Late?")).shortlist is None
    await graph.fitted("team", "billing", "login")
    with pytest.raises(BadRequest, match="shortlist: a task would not honour it"):
        await graph.client.decide(LATE, task="team", shortlist=2)


async def test_it_needs_an_encoder(tmp_path):
    with pytest.raises(ConfigError, match=r"models\[0\].decide.shortlist: needs an encoder"):
        parse_config({"models": [{"source": "m", "decide": {"shortlist": 3}}]})
    async with task_graph(tmp_path, encoder=None) as graph:
        with pytest.raises(BadRequest, match="shortlist: needs an encoder"):
            await graph.client.decide(LATE, shortlist=3, **ASKED)


async def test_a_temperature_acts_on_the_result_and_holds_only_for_its_own_shortlist(graph):
    graph.reader, router = Opinionated(sure=0.4, mass=0.5), graph.routers[0]
    raw = await graph.client.decide(LATE, **ASKED)
    spec = replace(graph.spec, temperatures={"choice": 2.0})
    router._scorer = TaskScorer(graph.config.models[0], spec)
    assert not (await graph.client.decide(LATE, **ASKED)).calibrated
    conditions = {"choice": router._scorer.info.defaults}
    router._scorer = TaskScorer(graph.config.models[0], replace(spec, conditions=conditions))
    replies = [await graph.client.decide(LATE, shortlist=n, **ASKED) for n in (None, 0, 4)]
    assert [reply.calibrated for reply in replies] == [True, False, False]
    roots = [math.sqrt(probability) for probability in raw.probabilities]
    assert replies[0].probabilities == pytest.approx([root / sum(roots) for root in roots])


@pytest.mark.parametrize("shortlist", [0, 3])
async def test_in_a_new_config_the_order_of_the_options_changes_nothing(tmp_path, shortlist):
    async with task_graph(tmp_path, version=3) as graph:
        graph.reader = Opinionated(sure=0.5, bias=8)
        asked = ASKED | {"shortlist": shortlist}
        first = await graph.client.decide("film", **asked)
        assert (first.adaptation, first.choice == "music" or bool(shortlist)) == ("rotate", True)
        assert (await graph.client.decide("film", strategy="single", **asked)).choice != "music"
        for seed in range(5):
            options = random.Random(seed).sample(OPTIONS, len(OPTIONS))
            reply = await graph.client.decide("film", **asked | {"options": options})
            expected = [first.probabilities[OPTIONS.index(option)] for option in options]
            assert reply.probabilities == pytest.approx(expected)
        lettered = await graph.client.decide("film", **ASKED | {"options": ["A", "B", "C"]})
        assert (lettered.adaptation, graph.reader.shown[-1]) == ("single", ["A", "B", "C"])


@pytest.mark.parametrize(
    ("last", "strategy", "narrowed"),
    [
        ("All of the above.", "single", False),
        ("all_of_the_above", "single", False),
        ("Both of the options above are right", "single", False),
        ("Both A and C", "single", False),
        ("A, B, and (D) only", "single", False),
        ("neither A nor B", "single", False),
        ("None of the above", "single", True),
        ("all orders above 30", "rotate", True),
        ("vitamins A and D", "rotate", True),
    ],
)
async def test_options_that_refer_to_others_keep_their_places(tmp_path, last, strategy, narrowed):
    async with task_graph(tmp_path, version=3, model={"decide": {"shortlist": 3}}) as graph:
        graph.reader, options = Opinionated(sure=0.5), [*OPTIONS, last]
        reply = await graph.client.decide("film", **ASKED | {"options": options})
        assert (reply.adaptation, reply.shortlist is not None) == (strategy, narrowed)
        assert (graph.reader.shown[0] == options) == (strategy == "single")


def test_only_a_config_of_version_3_rotates_and_only_letters_of_a_stock_model():
    def strategy(decide, **args):
        config = parse_config({"models": [{"source": "m", "decide": decide}], **args})
        return config.models[0].decide.strategy

    assert [strategy({}, version=version) for version in (1, 2, 3)] == [None, None, "rotate"]
    others = [{"readout": "names"}, {"head": {"adapter": "a"}}, {"strategy": "single"}]
    assert [strategy(decide, version=3) for decide in others] == [None, None, "single"]
    assert strategy({}) is None
