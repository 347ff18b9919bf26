"""A model in this process, through `transformers`, for the jobs that need its hidden states."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, get_args

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from bicameral.config.model import ProfileConfig
from bicameral.config.types import Component
from bicameral.errors import BadFile
from bicameral.model.profile import resolve_profile
from bicameral.model.spec import Site
from bicameral.model.template import FIXED_CLOCK


@dataclass(frozen=True)
class Sampling:
    max_tokens: int = 8192
    temperature: float = 0.6
    top_p: float = 0.95
    seed: int = 0
    batch_size: int = 8


@dataclass(frozen=True)
class Trace:
    prompt: list[int]
    reply: list[int]
    """Without the token or the marker that ended it."""
    finished: bool


class LocalModel:
    def __init__(self, source: str) -> None:
        self.source = source
        on_gpu = torch.cuda.is_available()
        dtype = "auto" if on_gpu else torch.float32
        try:
            self.tokenizer: Any = AutoTokenizer.from_pretrained(source, mistral_format=False)
            model = AutoModelForCausalLM.from_pretrained(source, dtype=dtype)
        except (OSError, ValueError) as error:
            raise BadFile(f"cannot load the model {source}: {error}") from None
        self._model: Any = model.to("cuda" if on_gpu else "cpu").eval()
        self.name = str(Path(source).resolve()) if Path(source).is_dir() else source
        self.vocabulary_size: int = self._model.get_output_embeddings().out_features
        template = self.tokenizer.chat_template
        profile = resolve_profile(ProfileConfig(), model.config.model_type, template, (), None)
        self.markers, self._family = profile.markers, profile.family

    def encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False))

    def decode(self, ids: Sequence[int]) -> str:
        return str(self.tokenizer.decode(list(ids)))

    def prompt(self, question: str, *, thinking: bool = True) -> list[int]:
        if self.tokenizer.chat_template is None:
            return list(self.tokenizer.encode(f"{question}\n"))
        messages = [{"role": "user", "content": question}]
        variables = {"add_generation_prompt": True, "enable_thinking": thinking, **FIXED_CLOCK}
        return self.encode(
            self.tokenizer.apply_chat_template(messages, tokenize=False, **variables)
        )

    def sample(
        self, questions: Sequence[str], sampling: Sampling, *, thought_only: bool
    ) -> Iterator[Trace]:
        torch.manual_seed(sampling.seed)
        ends = self._model.generation_config.eos_token_id or self.tokenizer.eos_token_id
        ends = [ends] if isinstance(ends, int) else list(ends)
        if thought_only and self.markers and len(marker := self.encode(self.markers.end)) == 1:
            ends += marker
        for start in range(0, len(questions), sampling.batch_size):
            prompts = [self.prompt(text) for text in questions[start : start + sampling.batch_size]]
            for prompt, reply in zip(prompts, self._generate(prompts, sampling, ends), strict=True):
                end = next((i for i, token in enumerate(reply) if token in ends), None)
                yield Trace(prompt, reply[:end], finished=end is not None)

    @torch.no_grad()
    def activations(self, ids: Sequence[int], positions: Sequence[int]) -> dict[Site, torch.Tensor]:
        """Every site's output at these positions, as [position, width]."""
        found: dict[Site, torch.Tensor] = {}
        decoder = self._model.get_decoder()

        def keep(site: Site, _: object, __: object, output: Any) -> None:
            y = output[0] if isinstance(output, tuple) else output
            found[site] = y[0, list(positions)].float().cpu()

        with ExitStack() as hooks:
            for site in product(range(len(decoder.layers)), get_args(Component)):
                if (block := self._family.block(decoder.layers[site[0]], site[1])) is not None:
                    hooks.enter_context(block.register_forward_hook(partial(keep, site)))
            decoder(input_ids=torch.tensor([list(ids)], device=self._model.device), use_cache=False)
        return found

    def _generate(
        self, prompts: list[list[int]], sampling: Sampling, ends: list[int]
    ) -> list[list[int]]:
        width = max(map(len, prompts))
        room = self._model.config.get_text_config().max_position_embeddings - width
        if room < 1:
            raise BadFile(f"a question has {width} tokens, more than the model's context holds")
        padding = [width - len(prompt) for prompt in prompts]
        ids = [[ends[0]] * pad + prompt for pad, prompt in zip(padding, prompts, strict=True)]
        mask = [[0] * pad + [1] * (width - pad) for pad in padding]
        drawing = {"temperature": sampling.temperature, "top_p": sampling.top_p, "top_k": 0}
        output = self._model.generate(
            input_ids=torch.tensor(ids, device=self._model.device),
            attention_mask=torch.tensor(mask, device=self._model.device),
            max_new_tokens=min(sampling.max_tokens, room),
            do_sample=sampling.temperature > 0,
            repetition_penalty=1.0,
            eos_token_id=ends,
            pad_token_id=ends[0],
            **(drawing if sampling.temperature > 0 else {}),
        )
        replies: list[list[int]] = output[:, width:].tolist()
        return replies
