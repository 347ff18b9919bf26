"""For each family: a tiny random model of its architecture, and what its replies look like."""

import base64
import json
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import mistral_common
import openai_harmony
import torch
from safetensors.torch import save_file
from transformers import PreTrainedTokenizerFast
from transformers.convert_slow_tokenizer import TikTokenConverter

from tests.support.templates import TOKENIZERS
from tests.support.tiny_models import random_model
from tests.support.tokenizer import build_hf_tokenizer

HERMES_CALL = '<tool_call>\n{"name": "weather", "arguments": {"city": "Paris"}}\n</tool_call>'
FINAL = "<|channel|>final<|message|>"


@dataclass(frozen=True)
class Case:
    family: str
    model_type: str
    parser: str
    call: str
    """A call of `weather` for Paris."""
    thought: tuple[str, str] | None = None
    """What the model writes ahead of its thought, and between that and its answer."""
    call_ends_thought: bool = False
    header: str = ""
    """What a decision prompt has between the template's text and its cue."""
    shape: dict = field(default_factory=dict)
    engine: dict = field(default_factory=dict)
    tolerance: float = 1e-3


_SLIDING = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 32}
CASES = {
    "qwen3": Case("qwen3", "qwen3", "hermes", HERMES_CALL, ("<think>", "</think>\n\n"), True),
    "qwen3_5": Case(
        "qwen3.5",
        "qwen3_5_text",
        "qwen3_coder",
        "<tool_call>\n<function=weather>\n<parameter=city>\nParis\n</parameter>\n</function>\n"
        "</tool_call>",
        ("", "</think>\n\n"),
        True,
        shape={
            "layer_types": ["linear_attention", "full_attention"],
            "linear_num_key_heads": 2,
            "linear_num_value_heads": 4,
            "linear_key_head_dim": 128,
            "linear_value_head_dim": 128,
        },
        engine={"dtype": "bfloat16"},
        tolerance=0.05,
    ),
    "gemma4": Case(
        "gemma",
        "gemma4_text",
        "gemma4",
        '<|tool_call>call:weather{city:<|"|>Paris<|"|>}<tool_call|>',
        ("<|channel>thought", "<channel|>"),
        True,
        shape={
            **_SLIDING,
            "global_head_dim": 64,
            "hidden_size_per_layer_input": 0,
            "tie_word_embeddings": True,
            "final_logit_softcapping": 30.0,
        },
    ),
    "gpt_oss": Case(
        "gpt-oss",
        "gpt_oss",
        "openai",
        "<|channel|>commentary to=functions.weather <|constrain|>json<|message|>"
        '{"city": "Paris"}<|call|>',
        ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant"),
        header=FINAL,
        shape={**_SLIDING, "num_local_experts": 4, "num_experts_per_tok": 2, "head_dim": 64},
    ),
    "llama": Case(
        "llama", "llama", "llama3_json", '{"name": "weather", "parameters": {"city": "Paris"}}'
    ),
    "mistral": Case(
        "mistral",
        "mistral",
        "mistral",
        '[TOOL_CALLS]weather[ARGS]{"city": "Paris"}',
        ("[THINK]", "[/THINK]"),
        True,
        header="[THINK][/THINK]",
        shape={"sliding_window": None},
    ),
    "smollm3": Case(
        "smollm3",
        "smollm3",
        "hermes",
        HERMES_CALL,
        ("<think>", "</think>\n"),
        shape={"no_rope_layer_interval": 2},
    ),
}


def build(name, folder):
    """Saved in bfloat16, as real checkpoints are."""
    case = CASES[name]
    tokenizer = harmony_tokenizer(folder) if name == "gpt_oss" else build_hf_tokenizer(name)
    model = random_model(case.model_type, tokenizer, initializer_range=0.1, **case.shape)
    if name == "gpt_oss":
        model.generation_config.eos_token_id = tokenizer.encode("<|return|><|call|>")
    model.to(torch.bfloat16).save_pretrained(
        folder, max_shard_size="200KB" if name == "mistral" else "1GB"
    )
    tokenizer.save_pretrained(folder)
    if name == "mistral":
        add_mistral_format(folder)
    return folder


def harmony_tokenizer(folder):
    """gpt-oss's real vocabulary, because vLLM renders its chat with Harmony's token ids."""
    harmony = openai_harmony.load_harmony_encoding(
        openai_harmony.HarmonyEncodingName.HARMONY_GPT_OSS
    )
    ids = {
        harmony.encode(text, allowed_special="all")[0]: text
        for text in TOKENIZERS["gpt_oss"]["special"]
    }
    pieces = (bytes(harmony._inner.decode_bytes([token])) for token in range(min(ids)))
    lines = (f"{base64.b64encode(piece).decode()} {rank}\n" for rank, piece in enumerate(pieces))
    (ranks := folder / "ranks.txt").write_text("".join(lines))
    special = [ids.get(token, f"<|reserved_{token}|>") for token in range(min(ids), 201_088)]
    converted = TikTokenConverter(str(ranks), extra_special_tokens=special).converted()
    spec = TOKENIZERS["gpt_oss"]
    return PreTrainedTokenizerFast(
        tokenizer_object=converted, chat_template=spec["template"], **spec["names"]
    )


def add_mistral_format(folder):
    """The files by which vLLM prefers Mistral's own format. Loading these weights would fail."""
    shutil.copy(
        Path(mistral_common.__file__).with_name("data") / "tekken_240911.json",
        folder / "tekken.json",
    )
    shape = {"dim": 64, "n_layers": 2, "n_heads": 4, "n_kv_heads": 2, "head_dim": 32}
    sizes = {"hidden_dim": 128, "vocab_size": 131072, "norm_eps": 1e-5, "rope_theta": 1e4}
    (folder / "params.json").write_text(
        json.dumps({**shape, **sizes, "max_position_embeddings": 4096})
    )
    save_file({"unused": torch.zeros(1)}, folder / "consolidated.safetensors")
