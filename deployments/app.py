"""Checks the config and binds the graph. serve_config.yaml names `build`."""

import re
from typing import Any

import ray
from ray import serve

from bicameral.config import Config, ModelConfig
from bicameral.errors import ConfigError
from bicameral.preflight import checked_config
from deployments.decide import System1, System2
from deployments.engine import Engine
from deployments.router import Router

_USUAL_BATCH = 256
# No cores are reserved, so that the whole graph fits on a small machine.
_LIGHT = {"num_cpus": 0}


def build(args: dict[str, Any]) -> serve.Application:
    config = checked_config(args)
    # The builder runs in a task that has no GPU of its own, so torch would see none.
    gpus = ray.cluster_resources().get("GPU", 0)
    return bind(config, gpus)


def bind(config: Config, cluster_gpus: float) -> serve.Application:
    placements = gpus_per_replica(config, cluster_gpus)
    engines = {
        model.name: serve.deployment(
            Engine,
            name=name,
            max_ongoing_requests=_concurrency(model),
            ray_actor_options={**_LIGHT, "num_gpus": gpus},
            health_check_period_s=1,
            max_constructor_retry_count=1,
        ).bind(model, config.media)
        for model, name, gpus in zip(config.models, _engine_names(config), placements, strict=True)
    }
    options: dict[str, Any] = {
        "max_ongoing_requests": sum(map(_concurrency, config.models)),
        "ray_actor_options": _LIGHT,
    }
    system1 = serve.deployment(System1, **options).bind(config, engines)
    system2 = serve.deployment(System2, **options).bind(config, engines)
    router = serve.deployment(serve.ingress()(Router), **options)
    application: serve.Application = router.bind(config, system1, system2, engines)
    return application


def gpus_per_replica(config: Config, cluster_gpus: float) -> list[float]:
    """`auto` is one GPU for each rank, on a cluster that has any."""
    automatic = [model.ranks if cluster_gpus else 0 for model in config.models]
    given = [model.gpus_per_replica for model in config.models]
    shares = [auto if own == "auto" else own for own, auto in zip(given, automatic, strict=True)]
    if "auto" in given and cluster_gpus and sum(shares) > cluster_gpus:
        raise ConfigError(
            f"the models need {sum(shares):g} GPUs and the cluster has {cluster_gpus:g}; "
            "give each model a fraction",
            f"models[{given.index('auto')}].gpus_per_replica",
        )
    return shares


def _concurrency(model: ModelConfig) -> int:
    """A full batch and one waiting. Serve's default of 5 would defeat batching."""
    return 2 * int(model.engine.get("max_num_seqs", _USUAL_BATCH))


def _engine_names(config: Config) -> list[str]:
    if len(config.models) == 1:
        return ["Engine"]
    spelled = (re.sub(r"[^\w.-]+", "-", model.name, flags=re.ASCII) for model in config.models)
    return [f"Engine{index}-{name[-40:]}" for index, name in enumerate(spelled)]
