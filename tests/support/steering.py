"""Steering done again with `transformers` hooks, one sequence at a time."""

import math
import re
from contextlib import ExitStack

import gguf
import numpy as np
import torch

from tests.support.reference import Reference

BLOCKS = {"attention": "self_attn", "mlp": "mlp"}


def random_components(layers, width, seed):
    """The `components` of a ReflCtrl direction file."""
    draw = torch.Generator().manual_seed(seed)
    components = {}
    for layer in range(layers):
        for block in BLOCKS.values():
            vector = torch.randn(width, generator=draw) * (0.3 + 0.1 * layer)
            components[f"model.layers[{layer}].{block}"] = {
                "mean_diff": vector,
                "mean_pos": 1.0 + vector.norm().item(),
                "mean_neg": 1.0,
                "mean_all": 1.5,
                "std_pos": torch.tensor(1.0),
                "std_neg": 1.0,
                "pos_ratio": 0.2,
                "normalized_scale": 0.0,
            }
    return components


def write_reflctrl(path, components):
    torch.save({"handles": [], "components": components}, path)
    return path


def write_gguf(path, vectors):
    writer = gguf.GGUFWriter(path, "controlvector")
    for layer, vector in vectors.items():
        writer.add_tensor(f"direction.{layer}", np.asarray(vector, dtype=np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_reflctrl_probe(folder, weights, bias):
    folder.mkdir(exist_ok=True)
    torch.save(np.asarray(weights, dtype=np.float64)[None], folder / "clf_weights.pt")
    torch.save(np.array([bias]), folder / "clf_bias.pt")
    return folder


def first(output):
    return output[0] if isinstance(output, tuple) else output


def sigmoid(x):
    return torch.sigmoid(torch.tensor(float(x), dtype=torch.float64)).item()


class SteeredReference(Reference):
    def __init__(self, source, directions, probe=None, heads=(), head_mode="disable", split=False):
        super().__init__(source)
        self.directions, self.probe, self.split = directions, probe, split
        for layer, head in heads:
            self._edit_head(layer, head, head_mode)

    def _edit_head(self, layer, head, mode):
        """In the weights, where the server does it on activations."""
        size = self.model.model.layers[layer].self_attn.head_dim
        weight = self.model.model.layers[layer].self_attn.o_proj.weight.data
        columns = weight[:, head * size : (head + 1) * size]
        if mode == "disable":
            columns.zero_()
        else:
            d = self.directions["reflect"][f"model.layers[{layer}].self_attn"]["mean_diff"]
            columns -= torch.outer(d, d @ columns) / (d @ d)

    def delimiters(self, ids):
        texts = [self.tokenizer.decode([token]) for token in ids]
        pairs = zip(["", *texts], texts, strict=False)
        return [
            "\n\n" in text or (self.split and before[-1:] == text[:1] == "\n")
            for before, text in pairs
        ]

    @torch.no_grad()
    def run(self, prompt, reply, strength, direction="reflect", type="additive", **selection):
        """The log-probabilities after the prompt and after each token of `reply`, and each λ."""
        at_delimiter = self.delimiters(prompt + reply)
        gates = torch.tensor(
            at_delimiter if selection.get("step_begin_only") else [True] * len(at_delimiter)
        )
        adaptive = type.startswith(("probe", "step"))
        now = {"w": 0.0 if adaptive else strength}
        cache, rows, strengths, confidences = None, [], [], []
        spans = [(0, len(prompt))] + [(i, i + 1) for i in range(len(prompt), len(at_delimiter))]
        with ExitStack() as hooks:
            last_mlp = self.model.model.layers[-1].mlp
            hooks.enter_context(
                last_mlp.register_forward_hook(lambda m, i, y: now.update(f=first(y)[0, -1]))
            )
            for key, fields in self.directions[direction].items():
                self._hook(hooks, key, fields, type, selection, now)
            for start, end in spans:
                now["gate"] = gates[start:end, None]
                strengths.append(now["w"])
                output = self.model(
                    torch.tensor([(prompt + reply)[start:end]]), past_key_values=cache
                )
                cache, logprobs = output.past_key_values, output.logits[0, -1].log_softmax(-1)
                rows.append(logprobs)
                if type.startswith("probe"):
                    now["w"] = strength * self._probe_factor(type, now["f"])
                elif adaptive:
                    k = int(type.partition("_k_")[2] or 5)
                    confidences.append(-(logprobs.exp().topk(k).values + 1e-6).log().mean().item())
                    now["w"] = strength if np.mean(confidences) > 6 else 0.0
                    confidences = [] if at_delimiter[end - 1] else confidences
        return torch.stack(rows), strengths

    def _probe_factor(self, type, features):
        score = (features @ self.probe[0]).item() + self.probe[1]
        if type.endswith("mid_reflect"):
            return 3 - 4 * sigmoid(abs(score - 2.5))
        t, b = map(float, re.findall(r"-?[\d.]+", type) or (20, 6))
        return 1 - 2 * sigmoid((score - b) / t)

    def _hook(self, hooks, key, fields, type, selection, now):
        layer, name = int(re.search(r"\d+", key)[0]), key.rpartition(".")[2]
        low, high = (
            map(int, selection["layers"].split("-")) if "layers" in selection else (0, math.inf)
        )
        if not low <= layer < high or BLOCKS.get(selection.get("component"), name) != name:
            return
        d = fields["mean_diff"]
        u = d / d.norm()

        def edit(module, inputs, output):
            y = first(output)
            along = (y @ u)[..., None]
            if type == "multiplicative":
                change = along * u
            elif type in ("activate", "suppress"):
                change = (fields["mean_pos" if type == "activate" else "mean_neg"] - along) * u
            else:
                change = u if selection.get("normalize") else d
            y = y + now["w"] * now["gate"] * change
            return (y, *output[1:]) if isinstance(output, tuple) else y

        blocks = self.model.model.layers[layer]
        block = getattr(blocks, name, None) or blocks.linear_attn
        hooks.enter_context(block.register_forward_hook(edit))
