"""16-bit weights with float32 arithmetic, against float32 `transformers`."""

import os
from unittest.mock import Mock, patch

import pytest
import torch
from safetensors.torch import load_file, save_file
from vllm.config import VllmConfig, set_current_vllm_config
from vllm.model_executor.layers.linear import ReplicatedLinear

from bicameral.backend.worker import half_weights
from bicameral.backend.worker.half_weights import _linear, _packed, fits_half
from bicameral.backend.worker.settings import WorkerSettings
from bicameral.decision.reader import Read
from bicameral.errors import ConfigError
from bicameral.model.prompt import Tokens
from tests.support.engine import prepare_engine, running_engine
from tests.support.models import INSPECTED
from tests.support.reference import Reference

PROMPT, LABELS = list(range(300, 340)), list(range(400, 420))


@pytest.fixture(autouse=True)
def own_environment():
    with patch.dict(os.environ):
        yield


@pytest.mark.parametrize(
    ("stored", "settings", "expected"),
    [
        (torch.bfloat16, {}, "bfloat16"),
        (torch.float16, {}, "float16"),
        (torch.float32, {}, None),
        (torch.bfloat16, {"cpu_weights": "float32"}, None),
        (torch.bfloat16, {"engine": {"dtype": "bfloat16"}}, None),
    ],
)
def test_they_are_the_default_for_a_16_bit_checkpoint(tiny_models, stored, settings, expected):
    engine = prepare_engine(tiny_models.untrained("llama", stored=stored), **settings)
    assert WorkerSettings.read(engine._config).half_weights == expected


def test_float32_weights_in_bfloat16_are_refused(tiny_models):
    with pytest.raises(ConfigError, match="cpu_weights"):
        prepare_engine(tiny_models.untrained("llama"), {"dtype": "bfloat16"}, cpu_weights="float32")


@pytest.mark.parametrize(("scale", "fits"), [(1, True), (1e5, False), (1e-6, False)])
def test_a_matrix_that_float16_would_change_is_not_packed(scale, fits):
    weight = torch.randn(8, 64, generator=torch.Generator().manual_seed(0)) * scale
    assert fits_half(weight.bfloat16().float()) == fits
    assert not fits_half(weight)


def test_a_matrix_that_is_packed_in_blocks_multiplies_as_a_whole():
    draw = torch.Generator().manual_seed(0)
    weight = torch.randn(2100, 2560, generator=draw).half().float()
    x, bias = torch.randn(3, 2560, generator=draw), torch.randn(2100, generator=draw)
    assert torch.allclose(_linear(weight)(x, weight, bias), x @ weight.T + bias, atol=1e-3)
    assert len(_packed.pop()) == 2


@pytest.mark.parametrize(
    ("slowdown", "free", "in_16_bits"),
    [(1.3, 1 << 30, [1]), (1.0, 1 << 30, [1, 256]), (1.3, 1 << 15, [1, 256])],
)
def test_a_prefill_gets_float32_where_that_is_faster_and_fits(
    monkeypatch, slowdown, free, in_16_bits
):
    assert 0 < half_weights.prefill_slowdown() < 100
    monkeypatch.setattr(half_weights, "prefill_slowdown", lambda: slowdown)
    monkeypatch.setattr(half_weights, "get_memory_node_info", lambda: Mock(available_memory=free))
    monkeypatch.setattr(half_weights, "_multiply", seen := Mock(wraps=half_weights._multiply))
    weight = torch.randn(64, 64, generator=torch.Generator().manual_seed(0)).bfloat16()
    with (
        patch("vllm.model_executor.parameter.get_tensor_model_parallel_rank", lambda: 0),
        patch("vllm.model_executor.parameter.get_tensor_model_parallel_world_size", lambda: 1),
        set_current_vllm_config(VllmConfig()),
        half_weights.half_weights(torch.bfloat16),
    ):
        layer = ReplicatedLinear(64, 64, bias=False, disable_tp=True)
        layer.weight.weight_loader(layer.weight, weight)
        layer.quant_method.process_weights_after_loading(layer)
    for x in (torch.ones(1, 64), torch.ones(256, 64)):
        assert torch.allclose(layer(x)[0], x @ weight.float().T, atol=1e-4)
    assert [len(call.args[0]) for call in seen.call_args_list] == in_16_bits


async def test_a_float32_tensor_in_a_16_bit_checkpoint_is_not_rounded(tiny_models):
    """Its layers have biases, and its norms are fused and have weights other than 1."""
    source = tiny_models.untrained("llama", intermediate_size=1100, mlp_bias=True)
    tensors, draw = load_file(source / "model.safetensors"), torch.Generator().manual_seed(0)
    tensors["model.layers.0.mlp.gate_proj.bias"] += 0.5
    tensors["model.layers.1.self_attn.v_proj.weight"] = 0.2 * torch.randn(64, 64, generator=draw)
    for name in [name for name in tensors if "norm" in name]:
        tensors[name] = (0.5 + torch.rand(64, generator=draw)).bfloat16()
    save_file(tensors, source / "model.safetensors", {"format": "pt"})
    async with running_engine(source, engine=INSPECTED) as engine:
        assert [*(await engine.llm.collective_rpc("float32_matrices"))[0]] == [1, 8]
        assert await engine.llm.collective_rpc("fused_norms") == [5]
        found = await engine.reader.read(Read(Tokens(PROMPT), LABELS))
    assert found.values == pytest.approx(Reference(source).logprobs(PROMPT)[LABELS], abs=2e-5)
