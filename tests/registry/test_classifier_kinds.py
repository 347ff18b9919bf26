"""A kind of classifier is one class and one line, and no other module knows one from another."""

import ast
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import bicameral
import deployments
from bicameral.tasks import classifiers
from bicameral.tasks.classifiers.protocol import Classifier, Fitted, Prediction
from bicameral.tasks.fitting.folds import held_out
from bicameral.tasks.fitting.held_out import HeldOut


@dataclass(frozen=True)
class NearestRow(Classifier):
    method = "nearest"
    features = "encoder"

    tensors: dict

    @classmethod
    async def fit(cls, data, resources):
        vectors, options = await resources.embeddings(data.texts), len(data.options)
        votes = 0.02 / options + 0.98 * np.eye(options)[data.answers]

        def predict(held):
            return votes[~held][(vectors[held] @ vectors[~held].T).argmax(1)]

        probabilities = held_out(data.answers, options, predict)
        fitted = cls({"vectors": vectors, "votes": votes})
        return Fitted(fitted, HeldOut(np.arange(len(vectors)), probabilities))

    async def predict_proba(self, given, /):
        similarities = self.tensors["vectors"] @ given.vector
        probabilities = self.tensors["votes"][similarities.argmax()].tolist()
        return Prediction(probabilities, 1 - float(similarities.max()))

    def save(self):
        return {}, self.tensors

    @classmethod
    def load(cls, task, tensors):
        return cls(tensors)


def agreeing(seed, count):
    """Whether two words agree, which no linear classifier of their sum can tell."""
    pairs = [
        ("up", "high", "same"),
        ("down", "low", "same"),
        ("up", "low", "mixed"),
        ("down", "high", "mixed"),
    ]
    draw = np.random.default_rng(seed)
    return [(f"{a} {b} " * 3 + draw.bytes(16).hex(), y) for _ in range(count) for a, b, y in pairs]


async def test_a_new_kind_is_chosen_certified_served_and_moved(graph, monkeypatch):
    monkeypatch.setattr(classifiers, "CLASSIFIERS", [*classifiers.CLASSIFIERS, NearestRow])
    client = graph.client
    await client.put_task("pairs", question="Do they agree?", max_error=0.1)
    await client.add_rows("pairs", agreeing(0, 10))
    version = await client.fit("pairs", features="encoder", promote=True)
    assert (version.method, list(version.compared)) == ("nearest", ["encoder", "nearest"])
    assert (await client.certify("pairs", 1, agreeing(1, 20))).coverage == 1
    await client.upload("copy", *await client.download("pairs", 1), promote=True)
    answers = [await client.decide("up low", task=name) for name in ("pairs", "copy")]
    assert [(one.choice, one.accepted) for one in answers] == [("mixed", True), ("mixed", None)]


def test_no_module_outside_the_package_asks_for_the_kind():
    """import-linter keeps them from importing a kind. This looks for comparisons of its name."""
    # Two of the names are also a kind of features, and a field of a request.
    names, asking = {kind.method for kind in classifiers.CLASSIFIERS} - {"encoder", "examples"}, []
    roots = Path(bicameral.__file__).parent, Path(deployments.__file__).parent
    for file in (file for root in roots for file in root.rglob("*.py")):
        if "classifiers" in file.parts:
            continue
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Compare | ast.Match):
                compared = node.subject if isinstance(node, ast.Match) else node
                text = ast.unparse(compared)
                is_http = "GET" in text or "POST" in text or "_SLOW_CALLS" in text
                literals = {
                    one.value for one in ast.walk(compared) if isinstance(one, ast.Constant)
                }
                if ("method" in text and not is_http) or literals & names:
                    asking.append(f"{file.name}: {text}")
    assert asking == []
