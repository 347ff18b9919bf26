"""The `autoscaling` sections."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from bicameral.config.types import Seconds, Section


class Autoscaling(Section):
    """Ray Serve's keys of the same names."""

    min_replicas: Annotated[int, Field(ge=1)] = 1
    max_replicas: Annotated[int, Field(ge=1)] | Literal["auto"] = "auto"
    target_ongoing_requests: Annotated[float, Field(gt=0)] | None = None
    upscale_delay_s: Annotated[float, Field(ge=0)] = 30
    downscale_delay_s: Annotated[float, Field(ge=0)] = 600
    look_back_period_s: Seconds = 30

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.max_replicas != "auto" and self.max_replicas < self.min_replicas:
            raise ValueError("max_replicas is below min_replicas")
        return self


class EngineAutoscaling(Autoscaling):
    min_replicas: Annotated[int, Field(ge=0)] = 1


class GraphAutoscaling(Section):
    router: Autoscaling = Autoscaling()
    system1: Autoscaling = Autoscaling()
    system2: Autoscaling = Autoscaling()
