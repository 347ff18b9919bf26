"""`bicameral directions extract` and `probe`, and what their files do when served."""

import os
from unittest.mock import patch

import pytest
import torch
from typer.testing import CliRunner

from bicameral.cli.main import app
from bicameral.errors import BadFile, ConfigError
from bicameral.steering.directions import load_direction
from bicameral.steering.probe import load_probe
from tests.support.engine import post, prepare_engine, running_engine
from tests.support.models import SMOLLM
from tests.support.reference import Reference
from tests.support.scripts import STEPS
from tests.support.steering import write_gguf

QUESTIONS = ["the step", "a long step", "the hello"]


def directions(*arguments):
    return CliRunner().invoke(app, ["directions", *map(str, arguments)], catch_exceptions=False)


def as_written(reference, question, thought):
    """The tokens of a thought that goes on. At the end of a text, two newlines would be one."""
    return reference.ids(reference.chat(question)) + reference.ids(f"{thought}a")[:-1]


@pytest.fixture(scope="module")
def extracted(tiny_models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("directions")
    (folder / "q.csv").write_text("\n".join(["question", *QUESTIONS]))
    options = ["--model", tiny_models.qwen, "--out", folder, "--temperature", 0, "--max-tokens", 40]
    # This model writes each break as two newline tokens.
    with pytest.raises(BadFile, match="no direction was found"):
        directions("extract", folder / "q.csv", *options)
    assert directions("extract", folder / "q.csv", *options, "--split-delimiters").exit_code == 0
    return folder


def test_a_direction_is_the_mean_ahead_of_its_steps_less_the_mean_ahead_of_plain_ones(
    tiny_models, extracted
):
    reference, outputs = Reference(tiny_models.qwen), []
    reference.model.model.layers[1].mlp.register_forward_hook(
        lambda m, i, y: outputs.append(y[0, -1])
    )

    def ahead(questions, thought):
        for question in questions:
            reference.logprobs(as_written(reference, question, thought))
        return torch.stack(outputs[-len(questions) :]).mean(0)

    first, second, _ = STEPS.split("\n\n")
    plain = ahead(QUESTIONS, "")
    thoughts = {"reflect": f"<think>{first}\n\n", "endthink": f"<think>{first}\n\n{second}\n\n"}
    for name, thought in thoughts.items():
        direction = load_direction(extracted / f"{name}.safetensors")
        site = direction.sites[1, "mlp"]
        assert site.vector.numpy() == pytest.approx(
            (ahead(QUESTIONS[:2], thought) - plain).numpy(), abs=1e-4
        )
        assert site.class_means[0] - site.class_means[1] == pytest.approx(
            site.vector.norm().item(), rel=1e-4
        )
        assert len(direction.sites) == 4


async def test_the_extracted_direction_lowers_and_raises_reflection_when_served(
    tiny_models, extracted
):
    reference = Reference(tiny_models.qwen)
    (wait,) = reference.ids("Wait")
    steering = {
        "directions": {"reflect": extracted / "reflect.safetensors"},
        "defaults": {"step_begin_only": True},
        "split_delimiters": True,
    }

    async def wait_logprob(thought, strength):
        prompt = as_written(reference, "the step", thought)
        asked = {"max_tokens": 1, "logprobs": 1, "logprob_token_ids": [wait], "temperature": 0}
        reply = await post(
            engine, "/v1/completions", model=f"tiny_intv={strength}", prompt=prompt, **asked
        )
        return reply["choices"][0]["logprobs"]["top_logprobs"][0]["Wait"]

    reflecting, ending = "<think>\nfirst step\n\n", "<think>\nfirst step\n\nWait check it\n\n"
    async with running_engine(tiny_models.qwen, steering=steering) as engine:
        assert await wait_logprob(reflecting, -1) < await wait_logprob(reflecting, 0) - 1
        assert await wait_logprob(ending, 1) > await wait_logprob(ending, 0) + 1


def test_a_file_for_another_model_fails_start_up(tiny_models, extracted, tmp_path):
    wide = write_gguf(tmp_path / "wide.gguf", {0: torch.ones(1536)})
    ours = extracted / "reflect.safetensors"
    for source, path, cause in [
        (SMOLLM, wide, "1536 wide, and the model is 576 wide"),
        (tiny_models.untrained("llama"), ours, "it was made for"),
    ]:
        with patch.dict(os.environ), pytest.raises(ConfigError, match=cause):
            prepare_engine(source, steering={"directions": {"reflect": path}})


def test_pairs_give_opposite_directions_when_swapped(tiny_models, tmp_path):
    for name, header in {"up": "positive,negative", "down": "negative,positive"}.items():
        (tmp_path / "p.csv").write_text(f"{header}\nyes it is,no\nred,blue item\n")
        directions(
            "extract",
            tmp_path / "p.csv",
            "--model",
            tiny_models.qwen,
            "--out",
            tmp_path,
            "--pairs",
            name,
        )
    up, down = (
        load_direction(tmp_path / f"{name}.safetensors").sites[0, "mlp"] for name in ("up", "down")
    )
    assert up.vector.norm() > 0
    assert torch.equal(up.vector, -down.vector)


def test_a_probe_tells_right_answers_from_wrong(tiny_models, tmp_path):
    fillers = "a the it is so red blue long first second".split()
    rows = [
        f"{word} {key},{answer}"
        for word in fillers
        for key, answer in [("hello", "done"), ("end", "7")]
    ]
    (tmp_path / "q.csv").write_text("\n".join(["question,answer", *rows]))
    arguments = [
        "probe",
        tmp_path / "q.csv",
        "--model",
        tiny_models.qwen,
        "--out",
        tmp_path / "p.safetensors",
    ]
    result = directions(*arguments, "--max-tokens", 40, "--temperature", 0, "--balance")
    assert "20 of 20 replies finished, 10 correctly" in result.stdout
    assert "held-out replies: 1.00" in result.stdout
    assert load_probe(tmp_path / "p.safetensors").weights.shape == (64,)
    with pytest.raises(BadFile, match="at least 3 right and 3 wrong"):
        directions(*arguments, "--max-tokens", 40, "--limit", 2)
