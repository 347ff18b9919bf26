"""A model through `transformers`, computing in float32 without holding float32 weights."""

from typing import Any

import torch
import transformers
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText

from bicameral.errors import BadFile


class TransformersReference:
    """It has to fit beside the server, so each module is widened only while it runs."""

    def __init__(self, source: str) -> None:
        transformers.logging.disable_progress_bar()
        try:
            config = transformers.AutoConfig.from_pretrained(source)
            text_only = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
            loader = AutoModelForCausalLM if text_only else AutoModelForImageTextToText
            self._model: Any = loader.from_pretrained(source, dtype="auto")
        except (OSError, ValueError, ImportError) as error:
            raise BadFile(f"transformers cannot load {source}: {error}") from None
        self._stored: dict[torch.nn.Module, list[torch.Tensor]] = {}
        for module in self._model.modules():
            module.register_forward_pre_hook(self._widen)
            module.register_forward_hook(self._narrow)
            for name, buffer in module.named_buffers(recurse=False):
                # Gemma's embedding scale is rounded to the type of the weights that it multiplies.
                exact = getattr(module, f"scalar_{name}", None)
                if buffer.is_floating_point():
                    setattr(module, name, buffer.float() if exact is None else torch.tensor(exact))

    @torch.no_grad()
    def __call__(self, prompt: list[int], tokens: list[int]) -> list[float]:
        logits = self._model(input_ids=torch.tensor([prompt]), use_cache=False).logits[0, -1]
        values: list[float] = logits.log_softmax(-1)[tokens].tolist()
        return values

    def _widen(self, module: torch.nn.Module, _: object) -> None:
        parameters = list(module.parameters(recurse=False))
        self._stored[module] = [parameter.data for parameter in parameters]
        for parameter in parameters:
            parameter.data = parameter.data.float()

    def _narrow(self, module: torch.nn.Module, *_: object) -> None:
        stored = self._stored.pop(module)
        for parameter, data in zip(module.parameters(recurse=False), stored, strict=True):
            parameter.data = data
