"""Steering on real vLLM, against `transformers`, on three architectures."""

import asyncio
from dataclasses import dataclass

import pytest
import torch

from bicameral.decision.reader import Read
from bicameral.model.prompt import Tokens
from bicameral.steering.settings import Steering
from tests.support.engine import post, running_engine
from tests.support.models import INSPECTED
from tests.support.steering import (
    SteeredReference,
    random_components,
    write_gguf,
    write_reflctrl,
    write_reflctrl_probe,
)

LAYERS, WIDTH, STEPS = 3, 128, 20
HEADS = [(0, 1), (2, 0), (2, 3)]
PROMPT = "the first step\n\nso check the sum\n\n" * 4 + "then wait\n"
STATIC = [
    {"strength": -0.8},
    {"strength": 2.0, "normalize": True, "component": "attention"},
    {"strength": -1.0, "type": "multiplicative"},
    {"strength": 0.7, "type": "activate", "layers": "1-3"},
    {"strength": 1.0, "type": "suppress", "component": "mlp"},
    {"strength": 1.5, "step_begin_only": True, "layers": "0-2"},
    {"strength": 0.9, "direction": "vector"},
]
ADAPTIVE = [
    {"strength": 2.0, "type": "probe_last_token"},
    {"strength": 1.0, "type": "probe_last_token_temp_2.5_bias_-1", "step_begin_only": True},
    {"strength": 0.5, "type": "probe_last_token_mid_reflect", "normalize": True},
    {"strength": 1.0, "type": "step_confidence"},
    {"strength": -1.0, "type": "step_confidence_k_7"},
]
# Each architecture also brings a head mode, and a way of running.
SETUPS = {
    "llama": {"head_mode": None, "split": False, "flags": {}},
    "llama-async": {
        "head_mode": None,
        "split": True,
        "flags": {"worker_extension_cls": "tests.support.async_scheduling.Inspection"},
    },
    "qwen2": {"head_mode": "disable", "split": True, "flags": {}},
    # On vLLM's Transformers backend, whose modules pass tuples and a batch dimension.
    "smollm3": {"head_mode": "modify", "split": True, "flags": {}},
    "llama-modify-2-ranks": {
        "head_mode": "modify",
        "split": False,
        "flags": {"tensor_parallel_size": 2},
    },
    "qwen3-disable-compiled": {
        "head_mode": "disable",
        "split": True,
        "flags": {"enforce_eager": False},
    },
}


@dataclass
class Rig:
    engine: object
    reference: SteeredReference
    prompt: list

    async def complete(self, steering, prompt=None, **fields):
        """Sampled, with newlines made likely so that delimiters fall in the reply too."""
        newlines = {str(self.reference.ids(text)[0]): 1.35 for text in ("\n", "\n\n")}
        asked = {
            "max_tokens": STEPS,
            "ignore_eos": True,
            "seed": 1,
            "temperature": 0.2,
            "logit_bias": newlines,
        }
        reply = await post(
            self.engine,
            "/v1/completions",
            prompt=prompt or self.prompt,
            steering=steering,
            logprobs=3,
            return_token_ids=True,
            return_tokens_as_token_ids=True,
            **asked | fields,
        )
        return reply["choices"][0] | {
            "cached": reply["usage"]["prompt_tokens_details"]["cached_tokens"]
        }

    def check(self, steering, choice):
        """Returns the reference's strength at each pass."""
        steering = steering or {"strength": 0}
        expected, strengths = self.reference.run(
            choice["prompt_token_ids"], choice["token_ids"][:-1], **steering
        )
        for row, top in zip(expected, choice["logprobs"]["top_logprobs"], strict=True):
            ids = [int(name.removeprefix("token_id:")) for name in top]
            assert list(top.values()) == pytest.approx(row[ids].tolist(), abs=1e-3), steering
        return strengths


@pytest.fixture(scope="module", params=SETUPS)
async def rig(request, tiny_models, tmp_path_factory):
    setup, folder = SETUPS[request.param], tmp_path_factory.mktemp("steering")
    source = tiny_models.untrained(
        request.param.partition("-")[0],
        num_hidden_layers=LAYERS,
        hidden_size=WIDTH,
        head_scale=0.21,
    )
    reflect, other = random_components(LAYERS, WIDTH, 0), random_components(LAYERS, WIDTH, 1)
    vector = {f"model.layers[{layer}].mlp": other[f"model.layers[{layer}].mlp"] for layer in (0, 2)}
    probe = (torch.randn(WIDTH, generator=torch.Generator().manual_seed(2)) * 0.3, 2.0)
    vectors = {
        layer: fields["mean_diff"] for layer, fields in zip((0, 2), vector.values(), strict=True)
    }
    steering = {
        "directions": {
            "reflect": write_reflctrl(folder / "reflect_dir.pt", reflect),
            "vector": write_gguf(folder / "vector.gguf", vectors),
        },
        "probe": write_reflctrl_probe(folder / "probe", *probe),
        "split_delimiters": setup["split"],
    }
    heads = HEADS if setup["head_mode"] else []
    if heads:
        rows = "".join(f"{layer},{head}\n" for layer, head in heads)
        (folder / "heads.csv").write_text(f"layer_idx,head_idx\n{rows}")
        steering |= {"heads": folder / "heads.csv", "head_mode": setup["head_mode"]}
    directions = {"reflect": reflect, "vector": vector}
    reference = SteeredReference(
        source, directions, probe, heads, setup["head_mode"], setup["split"]
    )
    # So few tokens a step that every prompt is prefilled in chunks.
    flags = {"max_num_batched_tokens": 24, "max_num_seqs": 16, **INSPECTED, **setup["flags"]}
    async with running_engine(source, engine=flags, steering=steering) as engine:
        newline = reference.ids("\n")
        # A pair of newlines lies across the end of the first chunk.
        prompt = reference.ids(PROMPT)
        paragraph = reference.ids("\n\n")
        yield Rig(
            engine, reference, [*prompt[:23], *newline * 2, *prompt[23:], *paragraph, 300, *newline]
        )


async def test_static_types_match(rig):
    plain = await rig.complete(None)
    rig.check(None, plain)
    for steering in STATIC:
        choice = await rig.complete(steering)
        rig.check(steering, choice)
        assert choice["cached"] == 0
        found, unsteered = (one["logprobs"]["token_logprobs"] for one in (choice, plain))
        assert found != pytest.approx(unsteered, abs=1e-2)
    assert any(rig.reference.delimiters(plain["token_ids"]))


async def test_adaptive_types_match(rig):
    changed = []
    for steering in ADAPTIVE:
        strengths = rig.check(steering, await rig.complete(steering, max_tokens=40))
        assert strengths[0] == 0
        assert any(strengths)
        changed.append(len(set(strengths[1:])) > 1)
    assert all(changed[:3]), "a probe rule never changed its mind, so nothing was shown"
    assert any(changed[3:]), "neither confidence rule changed its mind"


MIXED = [None, *STATIC[:3], STATIC[5], STATIC[6], ADAPTIVE[1], ADAPTIVE[3]]


async def test_requests_are_the_same_together_as_alone_with_a_cold_cache_or_a_warm_one(rig):
    alone = [
        await rig.complete(steering, cache_salt=f"alone {i}") for i, steering in enumerate(MIXED)
    ]
    assert len({tuple(choice["token_ids"]) for choice in alone}) > 4
    for warm in (False, True):
        together = await asyncio.gather(
            *(rig.complete(steering, cache_salt="both") for steering in MIXED)
        )
        assert [c["token_ids"] for c in together] == [c["token_ids"] for c in alone]
        assert [choice["cached"] > 0 for choice in together] == [warm] * 6 + [False] * 2
        for steering, choice in zip(MIXED, together, strict=True):
            rig.check(steering, choice)


async def test_a_second_turn_that_quotes_the_first(rig):
    async def two_turns(steering):
        first = await rig.complete(steering, max_tokens=40, cache_salt="turns")
        return await rig.complete(
            steering, [*rig.prompt, *first["token_ids"], 300], cache_salt="turns"
        )

    seconds = await asyncio.gather(*map(two_turns, MIXED))
    assert seconds[1]["cached"] > len(rig.prompt)
    for steering, choice in zip(MIXED, seconds, strict=True):
        rig.check(steering, choice)


async def test_a_preempted_request_is_steered_the_same_when_it_is_recomputed(rig):
    unbroken = await asyncio.gather(*(rig.complete(steering, max_tokens=80) for steering in MIXED))
    running = asyncio.gather(*(rig.complete(steering, max_tokens=80) for steering in MIXED))
    states = rig.engine.llm.output_processor.request_states
    while not any(state.detokenizer.num_output_tokens() > 20 for state in states.values()):
        await asyncio.sleep(0.001)
    assert await rig.engine.llm.reset_prefix_cache(reset_running_requests=True)
    assert not running.done()
    together = await running
    # Asynchronously, vLLM drops the sample that was under way, and a seeded reply loses a draw.
    if "async" not in rig.engine._model.engine["worker_extension_cls"]:
        assert [c["token_ids"] for c in together] == [c["token_ids"] for c in unbroken]
    for steering, choice in zip(MIXED, together, strict=True):
        rig.check(steering, choice)


@pytest.mark.parametrize("steering", [STATIC[5], ADAPTIVE[0]])
async def test_a_thought_is_read_under_its_own_steering(rig, steering):
    reply, labels = list(range(300, 310)), list(range(400, 410))
    read = Read(
        Tokens(rig.prompt + reply), labels, None, Steering("reflect", **steering), len(reply)
    )
    expected, _ = rig.reference.run(rig.prompt, reply, **steering)
    assert (await rig.engine.reader.read(read)).values == pytest.approx(
        expected[-1, labels], abs=1e-3
    )


@pytest.mark.parametrize("rig", ["qwen3-disable-compiled"], indirect=True)
async def test_a_change_of_steering_compiles_nothing(rig):
    await rig.complete(STATIC[0])
    (before,) = await rig.engine.llm.collective_rpc("compiled_frames")
    await asyncio.gather(*(rig.complete({**steering, "strength": 0.123}) for steering in STATIC))
    assert await rig.engine.llm.collective_rpc("compiled_frames") == [before]
    assert before > 0


@pytest.mark.parametrize("rig", ["llama-async"], indirect=True)
async def test_the_asynchronous_engine_keeps_sampled_ids_from_the_host(rig):
    await rig.complete(None)
    assert await rig.engine.llm.collective_rpc("hides_sampled_ids") == [True]
