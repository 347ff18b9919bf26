"""The documented computations, done again with `transformers` and none of Bicameral's code."""

import itertools
import json
import math
import random
import string
import zlib
from functools import cached_property

import numpy as np
import torch
import transformers

INSTRUCTION = (
    "Think it through carefully. Then end with one last line of the form Answer: (X), "
    "where X is the label of your choice."
)
COMPARE = (
    "Read the text, compare it with every option, and choose the one that matches it most closely."
)
FIXED = {"noul": ["false", "true"], "score": list("012345")}


def one_token_labels(is_one_token):
    spellings = (
        "".join(letters)
        for size in (1, 2, 3)
        for letters in itertools.product(string.ascii_uppercase, repeat=size)
    )
    return list(itertools.islice(filter(is_one_token, spellings), 256))


def line_labels(tokenizer):
    return one_token_labels(lambda label: len(tokenizer.tokenize(label)) == 1)


def softmax(scores):
    return torch.tensor(np.array(scores, dtype=np.float64)).softmax(0).numpy()


def by_strategy(ask, options, question, strategy, merge):
    """`ask` takes a list of options and gives their probabilities."""
    count = len(options)
    if strategy == "single":
        return ask(options)
    if strategy == "permute":
        draw = random.Random(zlib.crc32(question.encode()))
        total = np.array(ask(options))
        for order in [draw.sample(range(count), count) for _ in range(3)]:
            total[order] += ask([options[i] for i in order])
        return total / 4

    groups = np.array_split(np.arange(count), math.ceil(count / 16))
    q = np.concatenate([ask([options[i] for i in group]) for group in groups])
    final = [group[q[group].argmax()] for group in groups]
    final += [i for i in np.argsort(-q, kind="stable") if i not in final][: 16 - len(final)]
    final.sort()
    f, is_final = np.zeros(count), np.isin(np.arange(count), final)
    f[final] = ask([options[i] for i in final])
    merged, covered = np.zeros(count), 0
    for group in groups:
        s, c = f[group].sum(), q[group][is_final[group]].sum()
        merged[group] = q[group] * (s / c if merge == "odds" else s)
        covered += s * c
    merged[final] = f[final] * (1 if merge == "odds" else covered)
    return merged / merged.sum()


class Reference:
    def __init__(self, source, adapter=None):
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(source, mistral_format=False)
        self.model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
        if adapter:
            from peft import PeftModel

            self.model = PeftModel.from_pretrained(self.model, adapter)

    def ids(self, text):
        return self.tokenizer.encode(text, add_special_tokens=False)

    def chat(self, content, **variables):
        return self.tokenizer.apply_chat_template(
            [{"role": "user", "content": content}],
            add_generation_prompt=True,
            tokenize=False,
            **variables,
        )

    @torch.no_grad()
    def logprobs(self, ids, cache=None):
        output = self.model(torch.tensor([ids]), past_key_values=cache, logits_to_keep=1)
        return output.logits[0, -1].log_softmax(-1).numpy()

    def trained(self, head_file, temperature, kind, state, question, options, prefix=""):
        head = json.loads(head_file.read_text())
        start, end = head["slots"]["ranges"][kind]
        labels = line_labels(self.tokenizer)[: len(options)] if kind == "choice" else options
        lines = [f"{a}) {b}" for a, b in zip(labels, options, strict=True)]
        listed = "\n".join(lines if kind == "choice" else options)
        text = f"[kind] {kind}\n[state] {state}\n[question] {question}\n[options]\n{listed}\n"
        logprobs = self.logprobs(self.ids(f"{prefix}{text}[decision]:"))
        bias = (head["bias"][start:end] + [0] * 256)[: len(options)]
        return softmax((logprobs[[self.ids(label)[0] for label in labels]] + bias) / temperature)

    @cached_property
    def spaced_labels(self):
        return one_token_labels(lambda label: len(self.ids(f" {label}")) == 1)

    def stock(self, form, readout, layout, state, question, options, examples=(), cue="Answer:"):
        lettered = readout == "letters"
        answers = self.spaced_labels[: len(options)] if lettered else options
        marks = [f"{label})" if lettered else "-" for label in answers]
        listing = "Options:\n" + "".join(f"{a} {b}\n" for a, b in zip(marks, options, strict=True))
        asked = f"Question: {question}\n"
        solved = [
            (text, answers[options.index(name)]) for text, name in examples if name in options
        ]
        by_pattern = form == "plain" and not lettered and len(listing) <= 2500
        if layout == "state_first":
            text = "".join(f"Text: {a}\n{asked}{cue} {b}\n\n" for a, b in solved)
            text += f"Text: {state}\n{listing}{asked}"
        else:
            shows_own = by_pattern or (cue == "Answer: Option" and len(listing) < 1000)
            solved = list(zip(options, answers, strict=True)) * shows_own + solved
            text = asked + ("" if by_pattern else listing) + "\n"
            text += "".join(f"Text: {a}\n{cue} {b}\n\n" for a, b in solved) + f"Text: {state}\n"
        text = f"{COMPARE}\n\n{text}" if cue == "Answer: Option" else text
        prompt = (text if form == "plain" else self.chat(text, enable_thinking=False)) + cue
        end = self.ids("\n" if form == "plain" else self.tokenizer.eos_token)
        return self.whole_answers(self.ids(prompt), [self.ids(f" {a}") + end for a in answers])

    def whole_answers(self, prompt, paths):
        """Every branch is read: nothing is pruned."""
        cache = transformers.DynamicCache()
        self.logprobs(prompt[:-1], cache)
        read, result = {}, []
        for path in paths:
            probability = 1 / paths.count(path)
            for depth, token in enumerate(path):
                rivals = sorted({other[depth] for other in paths if other[:depth] == path[:depth]})
                if len(rivals) > 1:
                    if (node := tuple(path[:depth])) not in read:
                        read[node] = self.logprobs([prompt[-1], *node], cache)
                        cache.crop(-1 - depth)
                    probability *= softmax(read[node][rivals])[rivals.index(token)]
            result.append(probability)
        return np.array(result)

    def thinking_prompt(self, state, question, lines):
        listed = "\n".join(
            f"({a}) {b}" for a, b in zip(string.ascii_uppercase, lines, strict=False)
        )
        content = f"{state}\n\nQuestion: {question}\n\nOptions:\n{listed}\n\n{INSTRUCTION}"
        return self.chat(content, enable_thinking=True)

    def after_thought(self, prompt, thought, count):
        logprobs = self.logprobs(self.ids(prompt) + self.ids(thought + "Answer: ("))
        return softmax(logprobs[[self.ids(label)[0] for label in string.ascii_uppercase[:count]]])
