"""Each format of decision model on real vLLM, from `source` alone, against `transformers`."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import transformers

from bicameral.cli.checks.run import check_server
from bicameral.client import Client
from tests.support.decision_models import PlainReadout, build
from tests.support.local_graph import local_server
from tests.support.models import EMBEDDER, TINY_ENGINE
from tests.support.walkthrough import follow

TOLERANCE = {"d3": 0.02, "decider": 0.02, "d1": 1e-3}
"""Of a probability. On a CPU, vLLM runs Qwen3.5 only in bfloat16."""
STATES = ["the sky is blue", "so check the sum " * 40, {"city": "Paris", "steps": [1, 2]}, ""]
QUESTIONS = {
    "a": {"type": "noul", "instructions": "Is it blue?"},
    "b": {"type": "noul", "instructions": "Done?", "criteria": {"true": "it is done"}},
    "c": {"type": "choice", "instructions": "Which?", "criteria": {"red": "a", "dark_blue": None}},
    "d": {"type": "choice", "instructions": "Which?", "criteria": {"b": "one", "a": "the last"}},
    "e": {"type": "score", "instructions": "How long?", "criteria": ["short", "so so", "long"]},
}
LINES = {
    "a": ["No / false", "Yes / true"],
    "b": ["No / false", "it is done"],
    "c": ["red: a", "dark_blue"],
    "d": ["b: one", "a: the last"],
    "e": ["short", "so so", "long"],
}


class Readout:
    def __init__(self, name, folder):
        self._plain = PlainReadout(name, folder)

    def answer(self, state, key, **how):
        text = state if isinstance(state, str) else json.dumps(state)
        ids = self._plain.ids(text, QUESTIONS[key]["instructions"], LINES[key])
        return ids, self._plain.probabilities(ids, len(LINES[key]), **how)


class Liquid:
    """The prompt and the labels come from vLLM's own strategy for d1."""

    def __init__(self, _, folder):
        from vllm.entrypoints.generate.structured_decisions.strategies import LiquidStrategy

        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        self.model = transformers.Lfm2VlForConditionalGeneration.from_pretrained(folder).float()
        self.strategy = object.__new__(LiquidStrategy)
        self.strategy._tokenizer = lambda: self.tokenizer

    @torch.no_grad()
    def answer(self, state, key):
        from vllm.entrypoints.generate.structured_decisions.question_types import build_question

        own = QUESTIONS[key]
        question = build_question(key, own["type"], own["instructions"], own.get("criteria"), 26)
        content = self.strategy._content(self.strategy.render_state(state), question)
        ids = self.tokenizer.apply_chat_template(
            [{"role": "user", "content": content}], add_generation_prompt=True, return_dict=False
        )
        logits = self.model(torch.tensor([ids]), use_cache=False).logits[0, -1]
        scores = torch.stack([logits[one].max() for one in self.strategy._label_groups(question)])
        return ids, scores.softmax(0).tolist()[:: -1 if own["type"] == "noul" else 1]


@pytest.fixture(scope="module", params=TOLERANCE)
def rig(request, tmp_path_factory):
    name, folder = request.param, tmp_path_factory.mktemp(request.param)
    source = build(name, tmp_path_factory.mktemp("model"))
    engine = TINY_ENGINE | ({} if name == "d1" else {"dtype": "bfloat16"})
    model = {"name": "m", "source": str(source), "engine": engine, "cpu_threads": 1}
    args = {"version": 3, "models": [model], "encoder": {"source": EMBEDDER}, "state_dir": folder}
    with local_server(args) as server:
        yield name, server, (Liquid if name == "d1" else Readout)(name, source)


def answers(server, state, keys):
    asked = {key: QUESTIONS[key] for key in keys}
    found = server.ok("/v1/systemone", state=state, questions=asked)["answers"].values()
    return [
        [1 - one["noul"], one["noul"]] if "noul" in one else list(one["probabilities"].values())
        for one in found
    ]


def gap(found, expected):
    pairs = zip(found, expected, strict=True)
    return max(abs(a - b) for one, other in pairs for a, b in zip(one, other, strict=True))


def test_answers_match_transformers_alone_and_in_a_mixed_batch(rig):
    name, server, reference = rig
    cases = [(state, key) for state in STATES for key in QUESTIONS]
    expected = [reference.answer(state, key)[1] for state, key in cases]
    alone = [answers(server, state, key)[0] for state, key in cases]
    with ThreadPoolExecutor() as pool:
        replies = pool.map(lambda state: answers(server, state, QUESTIONS), STATES)
        together = [one for reply in replies for one in reply]
    print(f"{name}: alone {gap(alone, expected):.1e}, together {gap(together, expected):.1e}")
    assert max(gap(alone, expected), gap(together, expected)) < TOLERANCE[name]
    if name != "d1":
        causal = [reference.answer(state, key, causal=True)[1] for state, key in cases]
        assert gap(alone, causal) > 5 * TOLERANCE[name]


def test_the_engine_gets_the_references_token_ids(rig):
    _, server, reference = rig
    reply = server.decide(kind="noul", question="Is it blue?", state=STATES[2], debug_info=True)
    (read,) = reply["debug_info"]["reads"]
    assert read["input_ids"] == reference.answer(STATES[2], "a")[0]


def test_it_can_be_a_tasks_model_and_its_stage(rig):
    _, server, _ = rig
    rows = [(f"{word} item {number}", word) for word in ("red", "blue") for number in range(10)]
    with Client(server.url) as client:
        client.put_task("colour", question="Which?")
        client.add_rows("colour", rows)
        plain = client.fit("colour", features="model", promote=True)
        staged = client.fit("colour", stages=["model"], promote=True)
        assert (plain.status, staged.status) == ("ready", "ready")
        assert client.decide("red", task="colour").stage == "model"


def test_it_can_teach(rig):
    _, server, _ = rig
    asked = {"question": "What colour?", "options": ["red", "blue"]}  # No live task asks it.
    with Client(server.url) as client:
        client.put_task("taught", **asked)
        # A random model may give only one answer, from which nothing can be fitted.
        client.add_rows("taught", [("a rose", "red"), ("the sea", "blue")])
        client.add_texts("taught", [f"the sky is {word}" for word in ("red", "blue", "so long")])
        client.fit("taught", features="encoder", teacher={})
        texts = client.texts("taught")
    assert len(texts) == 3
    for text in texts:
        reply = server.decide(kind="choice", state=text.state, **asked)
        given = reply["probabilities"][asked["options"].index(text.suggestion)]
        assert text.suggestion_probability == pytest.approx(given, abs=0.02)


def test_what_it_cannot_do_is_refused(rig):
    _, server, _ = rig
    asked = {"kind": "noul", "question": "So?"}
    for field, value in {"thinking": "on", "examples": [{"state": "a", "answer": True}]}.items():
        assert server.refusal("/v1/decide", 400, **asked, **{field: value})["param"] == field


def test_the_doctor_passes_it_and_compares_it_with_transformers(rig):
    _, server, _ = rig
    found = []
    asyncio.run(check_server(server.url, None, True, None, 8, found.append))
    assert [one for one in found if one.status == "fail"] == []
    assert {"full batch", "reference"} <= {one.check for one in found if one.status == "ok"}


def test_a_multimodal_wrapper_computes_its_logits_in_the_type_that_is_asked_for(tmp_path):
    """On a GPU that is float32 by default. d1 is such a wrapper."""
    engine = TINY_ENGINE | {"dtype": "bfloat16", "hf_overrides": {"head_dtype": "float32"}}
    engine["worker_extension_cls"] = "tests.support.worker_extension.Inspection"
    model = {"name": "m", "source": str(build("d1", tmp_path)), "engine": engine, "cpu_threads": 1}
    with local_server({"version": 3, "models": [model]}) as server:
        assert server.in_worker("m", "logits_dtype") == "torch.float32"


def test_the_guide_ends_with_a_certified_stage(rig, tmp_path):
    _, server, _ = rig
    follow("docs/guides/decision-model.md", server.url, tmp_path)
    certificate = server.get("/v1/tasks/theft/versions/1").json()["certificate"]
    assert [one["stage"] for one in certificate["stages"] if one["answered"]] == [
        "encoder",
        "model",
    ]
