import json
import os
import shutil
from unittest.mock import Mock, patch

import pytest
import transformers

from bicameral.config.environment import free_port
from bicameral.decision.reader import Read
from bicameral.decision.system1 import Scorer
from bicameral.decision.types import Question
from bicameral.errors import ConfigError
from bicameral.model.prompt import Tokens
from tests.support.engine import prepare_engine, running_engine
from tests.support.models import SMOLVLM
from tests.support.pure import RecordingReader
from tests.support.reference import Reference
from tests.support.server import bicameral, write_config
from tests.support.tiny_models import write_adapter_file
from tests.support.tokenizer import build_hf_tokenizer


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ({"max_model_length": 10}, "engine.max_model_length"),
        ({"max_model": 10}, "engine.max_model"),
        ({"dtype": "float7"}, "engine.dtype: invalid choice"),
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


@pytest.mark.parametrize("as_id", [False, True])
@pytest.mark.parametrize(("profile", "prefix"), [({}, "<|im_start|>"), ({"prefix": "a"}, "a")])
async def test_an_adapters_prefix_token_starts_its_prompt(
    tiny_models, tmp_path, profile, prefix, as_id
):
    base, reader = tiny_models.untrained("llama"), RecordingReader()
    token = reader.tokenizer.token_to_id("<|im_start|>") if as_id else "<|im_start|>"
    file = write_adapter_file(tmp_path / "m", build_hf_tokenizer("qwen"), 16, prefix_token=token)
    with patch.dict(os.environ):
        engine = prepare_engine(base, decide={"head": {"merged_head": file}}, profile=profile)
    question = Question("noul", "So?", ("false", "true"))
    await Scorer(engine._model, engine.spec).decide(reader, question)
    assert reader.text(reader.reads[0]).startswith(f"{prefix}[kind] noul")


@pytest.mark.parametrize("quantised", [False, True])
def test_float32_logits_are_given_up_only_for_a_quantised_lm_head(quantised):
    from vllm.model_executor.layers import vocab_parallel_embedding as layers
    from vllm.model_executor.layers.logits_processor import LogitsProcessor

    from bicameral.backend.worker.vllm_fixes import set_head_dtype

    method = object() if quantised else layers.UnquantizedEmbeddingMethod()
    processor = Mock(spec=LogitsProcessor, head_dtype="bfloat16")
    modules = [Mock(spec=layers.ParallelLMHead, quant_method=method), processor]
    set_head_dtype(Mock(modules=lambda: modules), "float32", is_default=True)
    assert processor.head_dtype == (None if quantised else "float32")


def test_a_jev_repository_is_not_served_as_a_stock_model_or_from_its_peft_folder(
    tiny_models, tmp_path
):
    source = shutil.copytree(tiny_models.untrained("llama"), tmp_path / "jev")
    for name in ("adapter", "adapter_vllm"):
        shutil.copytree(tiny_models.adapter(tiny_models.untrained("llama")), source / name)
    for decide in ({}, {"head": {"adapter": source / "adapter"}}):
        with (
            patch.dict(os.environ),
            pytest.raises(ConfigError, match=r"decide\.head.*adapter_vllm"),
        ):
            prepare_engine(source, decide=decide)


@pytest.mark.parametrize(("flags", "size"), [({}, 8), ({"max_num_seqs": 16}, 16)])
def test_an_adapter_on_a_multimodal_model_gets_a_batch_of_eight(tiny_models, tmp_path, flags, size):
    write_adapter_file(tmp_path / "a", transformers.AutoTokenizer.from_pretrained(SMOLVLM), 16)
    (tmp_path / "a/adapter_config.json").write_text('{"r": 4}')
    with patch.dict(os.environ):
        engine = prepare_engine(SMOLVLM, flags, decide={"head": {"adapter": tmp_path / "a"}})
    assert engine.batch_size == size


async def test_a_default_batch_that_exceeds_the_mamba_cache_is_made_to_fit(tiny_models):
    from vllm.config import CompilationConfig

    async def load(engine, _):
        """vLLM's own check, as it runs on a GPU with 100 blocks."""
        cache = Mock(has_mamba_layers=True, num_blocks=100)
        resolve = CompilationConfig(
            cudagraph_mode="FULL_DECODE_ONLY"
        ).resolve_cudagraph_mode_and_sizes
        support = AttentionCGSupport.ALWAYS
        resolve(support, None, kv_cache_config=cache, max_num_reqs=engine.batch_size)

    from vllm.v1.attention.backend import AttentionCGSupport

    base = tiny_models.untrained("llama")
    with patch("bicameral.backend.engine.VllmEngine._start", load):
        async with running_engine(base) as engine:
            assert engine.batch_size == engine.spec.batch_size == 50
        with pytest.raises(ConfigError, match="lower max_num_seqs to at most 100"):
            async with running_engine(base, engine={"max_num_seqs": 101}):
                pass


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
