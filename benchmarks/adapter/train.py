"""Trains a LoRA in the JEV format, with PEFT. docs/decision-models.md has the recipe."""

import json
import random
from collections.abc import Sequence
from pathlib import Path
from string import ascii_uppercase
from typing import Annotated, Any

import numpy as np
import torch
import typer
from peft import LoraConfig, get_peft_model
from scipy.optimize import minimize_scalar
from transformers import AutoModelForCausalLM, AutoTokenizer, get_linear_schedule_with_warmup

from benchmarks.adapter.data import CHOICE_SLOTS, Labelled, training
from bicameral.decision.types import Question
from bicameral.tasks.fitting.calibration import mean_loss

BASE = "HuggingFaceTB/SmolLM2-360M-Instruct"
VERBALIZERS = ["false", "true", *"012345", *ascii_uppercase[:CHOICE_SLOTS]]
RANGES = {"noul": (0, 2), "score": (2, 8), "choice": (8, len(VERBALIZERS))}

_BATCH = 8
_LEARNING_RATE = 5e-4
_CALIBRATION_ROWS = 240
_NO_OPTION = -1e4


def prompt(question: Question) -> str:
    """Written apart from the server's prompt, so that their agreement proves something."""
    lines: Sequence[str] = question.options
    if question.kind == "choice":
        lines = [f"{ascii_uppercase[index]}) {option}" for index, option in enumerate(lines)]
    head = f"[kind] {question.kind}\n[state] {question.state[0]}\n[question] {question.text}"
    return "\n".join([head, "[options]", *lines, "[decision]:"])


class Head(torch.nn.Module):
    """A language model's scores for a question's options, each with a bias."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.bias = torch.nn.Parameter(torch.zeros(len(VERBALIZERS)))
        self.tokenizer = AutoTokenizer.from_pretrained(BASE, padding_side="left")
        self.ids = [self.tokenizer.convert_tokens_to_ids(word) for word in VERBALIZERS]

    def forward(self, questions: Sequence[Question]) -> torch.Tensor:
        batch = self.tokenizer(list(map(prompt, questions)), padding=True, return_tensors="pt")
        slots = self.model(**batch, logits_to_keep=1).logits[:, -1, self.ids].float() + self.bias
        scores = torch.full((len(questions), CHOICE_SLOTS), _NO_OPTION)
        for row, question in enumerate(questions):
            first, count = RANGES[question.kind][0], len(question.options)
            scores[row, :count] = slots[row, first : first + count]
        return scores


def _learn(head: Head, rows: Labelled, bfloat16: bool) -> None:
    # A batch of like lengths wastes little on padding.
    rows = sorted(rows, key=lambda row: len(prompt(row[0])))
    batches = [rows[start : start + _BATCH] for start in range(0, len(rows), _BATCH)]
    random.Random(0).shuffle(batches)
    optimizer = torch.optim.AdamW([p for p in head.parameters() if p.requires_grad], _LEARNING_RATE)
    schedule = get_linear_schedule_with_warmup(optimizer, len(batches) // 20, len(batches))
    for step, batch in enumerate(batches, 1):
        questions, answers = zip(*batch, strict=True)
        with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
            loss = torch.nn.functional.cross_entropy(head(questions), torch.tensor(answers))
        loss.backward()  # type: ignore[no-untyped-call]
        torch.nn.utils.clip_grad_norm_(head.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        print(f"Step {step} of {len(batches)}: loss {loss.item():.2f}", flush=True)


@torch.no_grad()
def _temperature(head: Head, rows: Labelled) -> float:
    scores = np.vstack([head([question]).numpy() for question, _ in rows])
    answers = np.array([answer for _, answer in rows])
    return float(minimize_scalar(lambda t: mean_loss(scores / t, answers), bounds=(0.2, 5)).x)


def main(
    data: Annotated[Path, typer.Argument(help="A folder with a subfolder for each data set.")],
    out: Annotated[Path, typer.Argument(help="The folder to write.")],
    bfloat16: Annotated[bool, typer.Option(help="Faster, where the CPU has it.")] = False,
) -> None:
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_pretrained(BASE, dtype=torch.float32)
    lora = LoraConfig(r=16, lora_alpha=32, target_modules="all-linear")
    head, rows = Head(get_peft_model(model, lora)), training(data)
    held_out = rows[:_CALIBRATION_ROWS]
    seen = {question.state for question, _ in held_out}
    _learn(head, [row for row in rows if row[0].state not in seen], bfloat16)

    head.model.save_pretrained(folder := out / "adapter_vllm")
    slots = {"verbalizers": VERBALIZERS, "ranges": RANGES}
    described = {"verbalizer_ids": head.ids, "bias": head.bias.tolist(), "slots": slots}
    (folder / "decision_head.json").write_text(json.dumps(described))
    per_kind = {k: _temperature(head, [r for r in held_out if r[0].kind == k]) for k in RANGES}
    (out / "calibration.json").write_text(json.dumps({"per_kind": per_kind}))


if __name__ == "__main__":
    typer.run(main)
