import os
from unittest.mock import patch

import pytest

from bicameral.decision.reader import Read, Tokens
from bicameral.errors import ConfigError
from tests.support.engine import prepare_engine, running_engine
from tests.support.reference import Reference

NGRAM = {"method": "ngram", "num_speculative_tokens": 2}


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ({"max_model_length": 10}, "engine.max_model_length"),
        ({"max_model": 10}, "engine.max_model"),
        ({"dtype": "float7"}, "--dtype"),
        ({"speculative_config": NGRAM}, "engine.speculative_config"),
        ({"max_loras": 1}, "engine.max_loras"),
    ],
)
def test_a_bad_flag_is_named_before_the_weights_load(workshop, flags, named):
    base = workshop.untrained("llama")
    with patch.dict(os.environ), pytest.raises(ConfigError, match=named):
        prepare_engine(base, flags, decide={"head": {"adapter": workshop.adapter(base)}})


def test_a_head_for_another_tokenizer_is_refused_before_the_weights_load(workshop):
    head = {"adapter": workshop.adapter(workshop.untrained("llama"))}
    with patch.dict(os.environ), pytest.raises(ConfigError, match="not this tokenizer's labels"):
        prepare_engine("HuggingFaceTB/SmolLM2-135M-Instruct", decide={"head": head})


async def test_an_adapter_that_changes_nothing_is_refused(workshop):
    base = workshop.untrained("llama")
    head = {"adapter": workshop.adapter(base, "zero", scale=0)}
    with pytest.raises(ConfigError, match="changes nothing"):
        async with running_engine(base, decide={"head": head}):
            pass


async def test_routed_experts_can_be_kept_off_the_lora_kernel(workshop):
    base = workshop.untrained(
        "qwen3_moe", num_experts=4, num_experts_per_tok=2, moe_intermediate_size=64
    )
    adapter = workshop.adapter(base, targets=("q_proj", "o_proj"))
    prompt, labels = list(range(300, 320)), list(range(400, 416))
    head = {"adapter": adapter, "no_moe_lora": True}
    async with running_engine(base, decide={"head": head}) as engine:
        assert engine.llm.vllm_config.lora_config.target_modules == ["o_proj", "q_proj"]
        result = await engine.reader.read(Read(Tokens(prompt), labels, "jev-decision"))
    expected = Reference(base, adapter).logprobs(prompt)[labels]
    assert result.values == pytest.approx(expected, abs=1e-3)
