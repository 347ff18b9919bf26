"""Character n-grams beside the embedding, and a task's own encoder."""

import numpy as np
import pytest

from bicameral.config.server import parse_config
from bicameral.errors import BadRequest, ConfigError, NotFound
from bicameral.model.identity import Identity
from tests.support.task_graph import WordEncoder, rows_about, task_graph

ENCODERS = [{"name": "small", "source": "words"}, {"name": "large", "source": "more words"}]


def reactions(each, seed):
    draw, faces = np.random.default_rng(seed), {"glad": "😀🎉👍💚", "cross": "😡👎💢🤬"}
    return [
        ("".join(draw.choice([*own, *"🐈🚗🍎🌍"], 9)) + own[0] + "-", label)
        for label, own in faces.items()
        for _ in range(each)
    ]


def codes(each, seed):
    """Every code is a word that no other text has."""
    draw, series = np.random.default_rng(seed), {"fridge": "KX", "oven": "QW"}
    return [
        (f"my {letters}-{draw.integers(10**6)} is broken", label)
        for label, letters in series.items()
        for _ in range(each)
    ]


@pytest.mark.parametrize("rows", [reactions, codes])
async def test_what_the_encoder_cannot_tell_apart_is_learnt_and_certified(graph, rows):
    client = graph.client
    await client.put_task("t", question="Which?")
    await client.add_rows("t", rows(40, 0))
    version = await client.fit("t", features="encoder", promote=True)
    assert (version.ngrams, version.unreadable_rows, version.calibrated) == (True, 0, True)
    assert (await client.certify("t", 1, rows(100, 1), max_error=0.1)).coverage > 0.8
    texts, labels = zip(*rows(25, 2), strict=True)
    replies = await client.decide_batch(texts, task="t")
    assert np.mean([r.choice == label for r, label in zip(replies, labels, strict=True)]) > 0.9
    unseen = await client.decide("🛸🛸-", task="t")
    assert (unseen.out_of_scope, unseen.not_accepted) == (1, "out_of_scope")

    document, weights = await client.download("t", 1)
    assert document["version"] == 4  # So that an older server cannot answer without the n-grams.
    await client.upload("copy", document, weights, promote=True)
    assert (await client.decide(texts[0], task="copy")).probabilities == replies[0].probabilities


async def test_ngrams_are_left_out_where_they_add_nothing(graph):
    draw = np.random.default_rng(0)
    rows = [(draw.bytes(8).hex(), label) for label in "ab" for _ in range(30)]
    labels, encode = dict(rows), graph.words.encode
    meanings = {"a": "invoice", "b": "parcel"}
    graph.words.encode = lambda texts, *_: encode(
        [f"{meanings.get(labels.get(t))} {t}" for t in texts]
    )
    await graph.client.put_task("t", question="Which?")
    await graph.client.add_rows("t", rows)
    assert (await graph.client.fit("t", features="encoder")).ngrams is False
    assert (await graph.client.download("t", 1))[0]["version"] == 3


async def test_a_version_keeps_the_encoder_that_its_task_named(tmp_path):
    async with task_graph(tmp_path, encoder=None, encoders=ENCODERS) as graph:
        graph.other_encoders["more words"] = large = WordEncoder()
        large.identity, client = Identity("large"), graph.client
        with pytest.raises(NotFound, match="this server has small, large"):
            await client.put_task("t", question="Which?", encoder="huge")
        assert (await graph.fitted("t", "billing", "login", encoder="large")).model == "more words"
        assert graph.words.calls == []

        await client.put_task("t", encoder=None)
        assert (await client.fit("t", features="encoder")).model == "words"
        traffic = rows_about("billing", "login", each=30, seed=1)
        assert (await client.certify("t", 1, traffic, max_error=0.1)).status == "passed"
        items = [{"state": "invoice refund", "task_version": number} for number in (1, 2)]
        replies = await client.decide_batch(items, task="t")
        assert [(r.encoder, r.task_warning) for r in replies] == [
            ("more words", None),
            ("words", None),
        ]
        assert large.calls[-1] == graph.words.calls[-1] == ["invoice refund"]

        await client.put_task("copy", question="Which team?")
        await client.upload("copy", *await client.download("t", 1))
        assert (await client.task("copy")).encoder == "large"


@pytest.mark.parametrize(
    ("args", "problem"),
    [
        ({"encoder": {"source": "a"}, "encoders": ENCODERS}, "either encoder or encoders"),
        ({"encoder": {"name": "a"}}, "needs a source"),
        ({"encoder": {"combine": ["a", "b"]}}, "no encoder before it is named 'a'"),
        ({"encoders": [*ENCODERS, {"name": "small", "source": "b"}]}, "'small' is used twice"),
        ({"encoders": [*ENCODERS, {"name": "b", "source": "words"}]}, "words is listed twice"),
        (
            {"encoders": [*ENCODERS, {"combine": ["small", "large"], "prompt": "a"}]},
            "prompt cannot",
        ),
        ({"encoders": [*ENCODERS, {"source": "b", "autoscaling": {}}]}, "only the first"),
        ({"encoders": [one | {"gpus_per_replica": 0.6} for one in ENCODERS]}, "at most 1"),
    ],
)
def test_encoders_that_cannot_be_served_are_refused(args, problem):
    with pytest.raises(ConfigError, match=problem):
        parse_config(args)


async def test_ngram_tensors_that_do_not_fit_are_refused(graph):
    from safetensors.numpy import load, save

    await graph.client.put_task("t", question="Which?")
    await graph.client.add_rows("t", codes(20, 0))
    await graph.client.fit("t", features="encoder")
    document, weights = await graph.client.download("t", 1)
    tensors = load(weights)
    damaged = save(tensors | {"ngram_idf": tensors["ngram_idf"][1:]})
    with pytest.raises(BadRequest, match="its n-grams need"):
        await graph.client.upload("copy", document | {"weights_sha256": None}, damaged)
