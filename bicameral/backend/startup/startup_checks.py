"""Test requests at start-up, for faults that vLLM would show at the first request, or never."""

import time
import uuid
from dataclasses import replace

from bicameral.config.model import ModelConfig
from bicameral.config.types import MAX_OPTIONS
from bicameral.decision.reader import Read, Reader
from bicameral.errors import ConfigError
from bicameral.model.prompt import Tokens
from bicameral.model.spec import ModelSpec
from bicameral.model.tokenizer import PromptTokenizer
from bicameral.steering.settings import Steering

_MIN_CHANGE = 1e-6
_TIMED_LENGTHS = (64, 256, 1024, 4096)
_TIMED_SECONDS = 0.2
_TEXT = "[kind] noul\n[state] A test.\n[decision]:"


async def check_forward(reader: Reader, last_token: int) -> None:
    """Runs the model once, which an eager engine on a CPU does not do by itself at start-up."""
    await reader.read(Read(Tokens([last_token]), [0]))


async def time_prefill(reader: Reader, context: int, last_token: int) -> float:
    """Tokens a second, from ever longer prompts until one keeps the device busy."""
    speeds = []
    for length in sorted({min(length, context - 1) for length in _TIMED_LENGTHS}):
        began, ids = time.perf_counter(), [0] * (length - 1) + [last_token]
        await reader.read(Read(Tokens(ids, cache_key=uuid.uuid4().hex), [0]))
        speeds.append(length / (seconds := time.perf_counter() - began))
        if seconds > _TIMED_SECONDS:
            break
    return max(speeds)


async def check_adapter(reader: Reader, model: ModelConfig, spec: ModelSpec) -> None:
    """vLLM silently serves the base model for an adapter that matches none of its modules."""
    config = model.decide.head
    if spec.adapter is None or config is None or config.adapter is None:
        return
    base = Read(PromptTokenizer(spec).encode([_TEXT]), spec.adapter.verbalizer_ids[:MAX_OPTIONS])
    if not await _differ(reader, base, replace(base, adapter=config.name)):
        problem = (
            "the adapter changes nothing: its weights are zero or match no module of the model"
        )
        raise ConfigError(problem, "decide.head.adapter")


async def check_steering(reader: Reader, spec: ModelSpec) -> None:
    """torch silently skips a steering hook that is not part of the compiled graph."""
    for name, info in spec.steering.directions.items():
        prompt = PromptTokenizer(spec).encode([_TEXT])
        base = Read(prompt, sorted(set(prompt.ids)))
        for component in {component for _, component in info.sites}:
            steering = Steering(name, 10.0, component=component, normalize=True)
            if not await _differ(reader, base, replace(base, steering=steering)):
                problem = f"steering the {component} sites does not change this model's output"
                raise ConfigError(problem, f"steering.directions.{name}")


async def _differ(reader: Reader, first: Read, second: Read) -> bool:
    # One after the other, since two rows of one batch may differ by rounding alone.
    one, other = await reader.read(first), await reader.read(second)
    return max(abs(a - b) for a, b in zip(one.values, other.values, strict=True)) > _MIN_CHANGE
