"""The `encoder` section."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from bicameral.config.autoscaling import Autoscaling
from bicameral.config.types import Name, Section


class EncoderConfig(Section):
    source: Name
    revision: Name | None = None
    gpus_per_replica: Annotated[float, Field(ge=0, le=1)] = 0
    cpu_threads: Annotated[int, Field(ge=1)] | None = None
    autoscaling: Autoscaling = Autoscaling()

    @property
    def own_names(self) -> set[str]:
        """The names by which a task may refer to this encoder."""
        return {self.source, str(Path(self.source).resolve())}
