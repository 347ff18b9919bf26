"""A model through `transformers`, computing in float32 without holding float32 weights."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file
from transformers import (
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoTokenizer,
    Qwen3_5Model,
)
from transformers.utils import cached_file

from bicameral.decision.formats import recognise
from bicameral.errors import BadFile
from bicameral.model.decision_model import READOUT_FILE, CodeReadout


class TransformersReference:
    """It has to fit beside the server, so each module is widened only while it runs."""

    def __init__(self, source: str) -> None:
        transformers.logging.disable_progress_bar()
        try:
            found = recognise(partial(_json_file, source))
            self._readout = found.readout if found else None
            if self._readout:
                self._model: Any = Qwen3_5Model.from_pretrained(source, dtype="auto").language_model
                self._weight = load_file(str(cached_file(source, READOUT_FILE)))["weight"].float()
                self._tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
            else:
                config = transformers.AutoConfig.from_pretrained(source)
                text_only = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
                loader = AutoModelForCausalLM if text_only else AutoModelForImageTextToText
                self._model = loader.from_pretrained(source, dtype="auto")
        except (OSError, ValueError, ImportError) as error:
            raise BadFile(f"transformers cannot load {source}: {error}") from None
        self._stored: dict[torch.nn.Module, list[torch.Tensor]] = {}
        for module in self._model.modules():
            if isinstance(module, torch.nn.Conv1d):  # Its owner uses its weight without calling it.
                module.float()
            module.register_forward_pre_hook(self._widen)
            module.register_forward_hook(self._narrow)
            for name, buffer in module.named_buffers(recurse=False):
                # Gemma's embedding scale is rounded to the type of the weights that it multiplies.
                exact = getattr(module, f"scalar_{name}", None)
                if buffer.is_floating_point():
                    setattr(module, name, buffer.float() if exact is None else torch.tensor(exact))

    @torch.no_grad()
    def __call__(self, prompt: list[int], tokens: list[int]) -> list[float]:
        if self._readout:
            logits = self._weight @ self._hidden_state(prompt, self._readout)
        else:
            logits = self._model(input_ids=torch.tensor([prompt]), use_cache=False).logits[0, -1]
        values: list[float] = logits.log_softmax(-1)[tokens].tolist()
        return values

    def _hidden_state(self, prompt: list[int], readout: CodeReadout) -> torch.Tensor:
        sees_all = {"full_attention": torch.zeros(1, 1, len(prompt), len(prompt))}
        masks = None if readout.causal else {**sees_all, "linear_attention": None}
        output = self._model(torch.tensor([prompt]), attention_mask=masks, use_cache=False)
        marker = readout.marker and self._tokenizer.convert_tokens_to_ids(readout.marker)
        state: torch.Tensor = output.last_hidden_state[0, prompt.index(marker) if marker else -1]
        return state

    def _widen(self, module: torch.nn.Module, _: object) -> None:
        parameters = list(module.parameters(recurse=False))
        self._stored[module] = [parameter.data for parameter in parameters]
        for parameter in parameters:
            parameter.data = parameter.data.float()

    def _narrow(self, module: torch.nn.Module, *_: object) -> None:
        stored = self._stored.pop(module)
        for parameter, data in zip(module.parameters(recurse=False), stored, strict=True):
            parameter.data = data


def _json_file(source: str, name: str) -> dict[str, Any] | None:
    file = cached_file(source, name, _raise_exceptions_for_missing_entries=False)
    return dict(json.loads(Path(file).read_bytes())) if file else None
