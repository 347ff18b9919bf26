"""The `encoder` section, which is also an entry of `encoders`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from bicameral.config.autoscaling import Autoscaling
from bicameral.config.types import Name, Section


class EncoderConfig(Section):
    source: str = ""
    """For one that combines others, their sources with a plus between them."""
    name: str = ""
    """By default, its source."""
    combine: Annotated[tuple[Name, ...], Field(min_length=2)] | None = None
    revision: Name | None = None
    prompt: str | None = None
    """None is the model's own default."""
    trust_remote_code: bool = False
    gpus_per_replica: Annotated[float, Field(ge=0, le=1)] = 0
    cpu_threads: Annotated[int, Field(ge=1)] | None = None
    autoscaling: Autoscaling = Autoscaling()

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if not (self.source or self.combine):
            raise ValueError("needs a source")
        if self.combine and (unused := self.model_fields_set - {"name", "combine"}):
            raise ValueError(f"{min(unused)} cannot be given with combine")
        return self

    @property
    def own_names(self) -> set[str]:
        """The names by which a version may refer to this encoder."""
        return {self.source, str(Path(self.source).resolve())}


def linked(encoders: Sequence[EncoderConfig]) -> tuple[EncoderConfig, ...]:
    """Fills in their names and sources. Raises ValueError if they cannot be served together."""
    found: dict[str, EncoderConfig] = {}
    for encoder in encoders:
        if unknown := [name for name in encoder.combine or () if name not in found]:
            raise ValueError(f"combine: no encoder before it is named {unknown[0]!r}")
        source = encoder.source or " + ".join(found[name].source for name in encoder.combine or ())
        encoder = encoder.model_copy(update={"source": source, "name": encoder.name or source})
        if encoder.name in found:
            raise ValueError(f"the name {encoder.name!r} is used twice")
        if any(encoder.own_names & other.own_names for other in found.values()):
            raise ValueError(f"{encoder.source} is listed twice, and a version knows it by that")
        if found and "autoscaling" in encoder.model_fields_set:
            raise ValueError("they share their replicas, so only the first takes autoscaling")
        found[encoder.name] = encoder
    if sum(encoder.gpus_per_replica for encoder in encoders) > 1:
        raise ValueError("they share one GPU, so their gpus_per_replica must add up to at most 1")
    return tuple(found.values())
