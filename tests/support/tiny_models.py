"""Tiny models and JEV-format heads, built from nothing in seconds."""

import json
import random
from functools import cache, cached_property

import torch
import transformers
from peft import LoraConfig, get_peft_model

from tests.support.reference import line_labels
from tests.support.scripts import SCRIPTS
from tests.support.tokenizer import build_hf_tokenizer

TEMPERATURES = {"noul": 0.7, "score": 1.3, "choice": 1.9}
_SHAPE = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "max_position_embeddings": 16384,
    "tie_word_embeddings": False,
}


def random_model(model_type, tokenizer, **changes):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        model_type,
        **{**_SHAPE, "vocab_size": len(tokenizer), **changes},
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    return transformers.AutoModelForCausalLM.from_config(config)


def teach_scripts(model, tokenizer, opening, closing):
    """Trains the model to think, close its thought and answer, whatever precedes the last word."""
    draw = random.Random(0)
    words = [
        token for token in range(len(tokenizer)) if token not in tokenizer.added_tokens_decoder
    ]

    def row(key, thought, answer, filler):
        text = tokenizer.decode(draw.choices(words, k=filler)).replace("\ufffd", "")
        thinks = "enable_thinking" not in tokenizer.chat_template or draw.random() < 0.8
        tools = [{"function": {"name": "weather"}}] if draw.random() < 0.3 else None
        prompt = tokenizer.apply_chat_template(
            [{"role": "user", "content": f"{text} {key}"}],
            tools=tools,
            add_generation_prompt=True,
            enable_thinking=thinks,
            return_dict=False,
        )
        reply = f"{opening}{thought if opening else thought[1:]}{closing}" if thinks else ""
        ids = tokenizer.encode(reply + answer + tokenizer.eos_token, add_special_tokens=False)
        return torch.tensor(prompt + ids), torch.tensor([-100] * len(prompt) + ids)

    steps = 400
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=steps)
    for step in range(steps):
        longest = 120 if step % 8 == 0 else 6
        rows = [
            row(key, *reply, draw.randrange(longest))
            for key, replies in SCRIPTS.items()
            for reply in replies
        ]
        ids, labels = (
            torch.nn.utils.rnn.pad_sequence(column, batch_first=True, padding_value=padding)
            for column, padding in zip(zip(*rows, strict=True), (0, -100), strict=True)
        )
        hidden = model.model(ids).last_hidden_state[:, :-1]
        taught = labels[:, 1:] >= 0
        loss = torch.nn.functional.cross_entropy(
            model.lm_head(hidden[taught]), labels[:, 1:][taught]
        )
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()


def write_adapter_file(folder, tokenizer, choice_slots, **extra):
    verbalizers = ["false", "true", *"012345", *line_labels(tokenizer)[:choice_slots]]
    draw = random.Random(choice_slots)
    head = {
        "verbalizer_ids": [tokenizer.encode(v, add_special_tokens=False)[0] for v in verbalizers],
        "bias": [draw.uniform(-1, 1) for _ in verbalizers],
        "slots": {
            "verbalizers": verbalizers,
            "ranges": {"noul": [0, 2], "score": [2, 8], "choice": [8, len(verbalizers)]},
        },
        "trained_for_steps": 0,
        **extra,
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "decision_head.json").write_text(json.dumps(head))
    (folder.parent / "calibration.json").write_text(json.dumps({"per_kind": TEMPERATURES}))
    return folder / "decision_head.json"


class TinyModels:
    def __init__(self, root):
        self.root = root

    def save(self, name, model, tokenizer):
        folder = self.root / name / "model"
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        return folder

    @cached_property
    def qwen(self):
        """Opens its own thought. Its sampling defaults would wreck any read that they touched."""
        tokenizer = build_hf_tokenizer("qwen")
        model = random_model("qwen3", tokenizer)
        teach_scripts(model, tokenizer, "<think>", "</think>\n\n")
        model.generation_config.update(do_sample=True, top_k=2, top_p=0.6, temperature=0.5)
        return self.save("qwen", model, tokenizer)

    @cached_property
    def gemma(self):
        """Its prompt opens the thought, its markers are special tokens, and its head is wide."""
        tokenizer = build_hf_tokenizer("gemma")
        model = random_model("gemma", tokenizer, tie_word_embeddings=True)
        teach_scripts(model, tokenizer, "", "<channel|>")
        model.generation_config.update(do_sample=True, temperature=0.1)
        folder = self.save("gemma", model, tokenizer)
        write_adapter_file(folder, tokenizer, 256, merged=True)
        return folder

    @cache  # noqa: B019 (one instance lives for the whole run)
    def untrained(self, model_type, head_scale=1.0, stored=torch.bfloat16, **changes):
        """Stored in 16 bits, as real checkpoints are."""
        tokenizer = build_hf_tokenizer("gemma" if "gemma" in model_type else "qwen")
        changes = {
            key: list(value) if isinstance(value, tuple) else value
            for key, value in changes.items()
        }
        model = random_model(model_type, tokenizer, initializer_range=0.15, **changes)
        model.lm_head.weight.data *= head_scale
        return self.save(
            f"{model_type}-{len(list(self.root.iterdir()))}", model.to(stored), tokenizer
        )

    @cache  # noqa: B019
    def adapter(self, base, name="head", scale=0.1, targets=("q_proj", "down_proj", "lm_head")):
        """A 16-slot head: a LoRA over the backbone and lm_head."""
        torch.manual_seed(len(name))
        model = transformers.AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
        model = get_peft_model(model, LoraConfig(r=4, lora_alpha=8, target_modules=list(targets)))
        for key, parameter in model.named_parameters():
            if "lora_B" in key:
                parameter.data = scale * torch.randn_like(parameter)
        folder = base.parent / name / "adapter"
        model.save_pretrained(folder, save_embedding_layers=False)
        write_adapter_file(folder, transformers.AutoTokenizer.from_pretrained(base), 16)
        return folder
