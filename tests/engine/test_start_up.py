import json
import os
from unittest.mock import patch

import pytest

from bicameral.config.environment import free_port
from bicameral.decision.reader import Read
from bicameral.errors import ConfigError
from bicameral.model.prompt import Tokens
from tests.support.engine import prepare_engine, running_engine
from tests.support.reference import Reference
from tests.support.server import bicameral, write_config

NGRAM = {"method": "ngram", "num_speculative_tokens": 2}


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ({"max_model_length": 10}, "engine.max_model_length"),
        ({"max_model": 10}, "engine.max_model"),
        ({"dtype": "float7"}, "engine.dtype: invalid choice"),
        ({"speculative_config": NGRAM}, "engine.speculative_config"),
        ({"max_loras": 1}, "engine.max_loras"),
    ],
)
def test_a_bad_flag_is_named_before_the_weights_load(tiny_models, flags, named):
    base = tiny_models.untrained("llama")
    with patch.dict(os.environ), pytest.raises(ConfigError, match=named):
        prepare_engine(base, flags, decide={"head": {"adapter": tiny_models.adapter(base)}})


def test_a_head_for_another_tokenizer_is_refused_before_the_weights_load(tiny_models):
    head = {"adapter": tiny_models.adapter(tiny_models.untrained("llama"))}
    with patch.dict(os.environ), pytest.raises(ConfigError, match="not this tokenizer's labels"):
        prepare_engine("HuggingFaceTB/SmolLM2-135M-Instruct", decide={"head": head})


async def test_an_adapter_that_changes_nothing_is_refused(tiny_models):
    base = tiny_models.untrained("llama")
    head = {"adapter": tiny_models.adapter(base, "zero", scale=0)}
    with pytest.raises(ConfigError, match="changes nothing"):
        async with running_engine(base, decide={"head": head}):
            pass


async def test_routed_experts_can_be_kept_off_the_lora_kernel(tiny_models):
    base = tiny_models.untrained(
        "qwen3_moe", num_experts=4, num_experts_per_tok=2, moe_intermediate_size=64
    )
    adapter = tiny_models.adapter(base, targets=("q_proj", "o_proj"))
    prompt, labels = list(range(300, 320)), list(range(400, 416))
    head = {"adapter": adapter, "no_moe_lora": True}
    async with running_engine(base, decide={"head": head}) as engine:
        assert engine.llm.vllm_config.lora_config.target_modules == ["o_proj", "q_proj"]
        result = await engine.reader.read(Read(Tokens(prompt), labels, "jev-decision"))
    expected = Reference(base, adapter).logprobs(prompt)[labels]
    assert result.values == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"gpu_memory_utilization": 2}, "^engine.gpu_memory_utilization: "),
        ({"enable_auto_tool_choice": True}, "engine.enable_auto_tool_choice requires engine.tool_"),
        ({"max_model_len": 1 << 20}, "greater than the derived"),
    ],
)
def test_vllms_own_refusals_name_our_keys(tiny_models, flags, message):
    with patch.dict(os.environ), pytest.raises(ConfigError, match=message):
        prepare_engine(tiny_models.untrained("llama"), flags)


async def test_a_failure_in_the_engines_process_is_raised_with_its_cause(tiny_models):
    small = {"kv_cache_memory_bytes": 1 << 16}
    with pytest.raises(ConfigError, match=r"KV cache is needed.* engine\.max_model_len"):
        async with running_engine(tiny_models.untrained("llama"), engine=small):
            pass


def test_doctor_checks_a_config_without_a_server(tiny_models, tmp_path):
    good = {"source": str(tiny_models.untrained("llama"))}
    bad = {**good, "name": "bad", "engine": {"dtype": "float7"}}
    config = write_config(tmp_path, {"models": [good, bad]}, free_port())
    checks = json.loads(bicameral("doctor", config, "--json", status=1).stdout)["checks"]
    statuses = [(one["check"], one["status"]) for one in checks if one["check"] != "dashboard port"]
    assert statuses[2:] == [
        *[("config", "ok"), ("compiler", "skip"), ("api port", "ok")],
        *[("model access", "ok"), ("engine", "ok"), ("model access", "ok"), ("engine", "fail")],
        ("memory", "ok"),
    ]
    assert (checks[-2]["model"], checks[-2]["detail"][:13]) == ("bad", "engine.dtype:")


async def test_qwen3_5_is_refused_in_float32_on_a_cpu_by_name_or_else_by_its_first_pass(
    tiny_models,
):
    layers = ("linear_attention", "full_attention")
    source = tiny_models.untrained("qwen3_5_text", layer_types=layers)
    with patch.dict(os.environ), pytest.raises(ConfigError, match=r"engine.dtype: .* qwen3.5 "):
        prepare_engine(source)
    with pytest.raises(ConfigError, match="GDN attention requires BF16"):
        async with running_engine(source, profile={"family": "qwen"}):
            pass
