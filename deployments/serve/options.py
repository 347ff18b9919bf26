"""Each deployment's Serve options, computed from the config: placement, replicas and queues."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from bicameral.api.admission import TEXTS_PER_ENCODER, queue_sizes
from bicameral.config.autoscaling import Autoscaling
from bicameral.config.encoder import EncoderConfig
from bicameral.config.environment import REPLICA_VARIABLES
from bicameral.config.model import ModelConfig
from bicameral.config.server import Config
from deployments.serve.gpus import Room, plan

Options = dict[str, Any]

_HEAD_NODE = {"node:__internal_head__": 0.001}
_HEADROOM = 1024
"""Serve lets this many more requests through than we admit, so that the 429 is ours."""
_ONE_LOOP = {
    "RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD": "0",
    "RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP": "0",
}
"""Serve's three loops hand each call from thread to thread, and each waits for the GIL."""
_ONE_MORE_REPLICA = {"max_surge_percent": 1}
"""Serve rounds that up. A replica is then stopped only once its replacement runs."""
_DEFAULT_METRICS_SECONDS = 10
_REGISTRY_DRAIN_SECONDS = 5
_ENCODER_TARGET_LOAD = 4
_REQUESTS_PER_CALL = 8
"""About how many a busy Router gathers into one call to the Encoder."""


@dataclass(frozen=True)
class GraphOptions:
    """None for a deployment that the config does not need."""

    router: Options
    system1: Options | None
    system2: Options | None
    engines: dict[str, Options]
    registry: Options
    encoder: Options | None
    without_gpu: set[str]
    """The models that are given none."""


def graph_options(config: Config, node_gpus: Sequence[int]) -> GraphOptions:
    encoder_room, rooms = plan(config, node_gpus)
    engines = {}
    for index, (model, room) in enumerate(zip(config.models, rooms, strict=True)):
        engines[model.name] = {
            "name": _engine_name(config, index),
            **_placement(model, room.gpus),
            **_scaling(config, model.autoscaling, room.fitting or 1, _target_load(model)),
            **_surge(room, model.autoscaling),
            # Twice the admission limit, because the `names` read-out's reads are only estimated.
            "max_ongoing_requests": 2 * _admitted(model),
            "health_check_period_s": 1,
            "health_check_timeout_s": min(config.timeouts.stall_s, 30),
            # A model that is loaded at start-up shows a bad flag at once.
            "max_constructor_retry_count": 1 if model.autoscaling.min_replicas else 3,
        }
    counts = [engine["autoscaling_config"]["max_replicas"] for engine in engines.values()]
    admitted = sum(n * _admitted(model) for model, n in zip(config.models, counts, strict=True))
    encoder_options = _encoder(config, config.encoder, encoder_room) if config.encoder else None
    target_load = sum(map(_target_load, config.models))
    if encoder_options and not config.models:
        # The Routers then follow the Encoder, as they otherwise follow the models.
        encoders = encoder_options["autoscaling_config"]
        counts = [encoders["max_replicas"]]
        target_load = _REQUESTS_PER_CALL * encoders["target_ongoing_requests"]
        admitted = TEXTS_PER_ENCODER * encoders["max_replicas"]

    def cpu_options(scaling: Autoscaling, **actor: Any) -> Options:
        return {
            **_scaling(config, scaling, max(counts), target_load),
            "ray_actor_options": {**_actor(), **actor},
            "max_ongoing_requests": admitted + _HEADROOM,
            **_ONE_MORE_REPLICA,
            "health_check_period_s": 2,
        }

    on_head = _HEAD_NODE if config.router_on_head else {}
    router = cpu_options(config.autoscaling.router, resources=on_head, **_actor(_ONE_LOOP))
    del router["request_router_config"]  # Serve's proxy picks it.
    router |= {"max_queued_requests": _HEADROOM, "backpressure_config": {"retry_after_s": 1}}
    system1 = system2 = None
    if config.models:
        system1 = cpu_options(config.autoscaling.system1, **_actor(_ONE_LOOP))
        system2 = cpu_options(config.autoscaling.system2)
    registry = {
        "num_replicas": 1,
        **_ONE_MORE_REPLICA,
        # An SQLite file and the task folders must be found again after a restart.
        "ray_actor_options": {**_actor(), "resources": _HEAD_NODE},
        "max_ongoing_requests": _HEADROOM,
        "health_check_period_s": 2,
        "graceful_shutdown_timeout_s": _REGISTRY_DRAIN_SECONDS,
        "max_constructor_retry_count": 1,
        # Each Router calls it every few seconds.
        "logging_config": {"enable_access_log": False},
    }
    without_gpu = {
        one.name for one, room in zip(config.models, rooms, strict=True) if not room.gpus
    }
    return GraphOptions(router, system1, system2, engines, registry, encoder_options, without_gpu)


def _encoder(config: Config, encoder: EncoderConfig, room: Room) -> Options:
    return {
        **_scaling(config, encoder.autoscaling, 1, _ENCODER_TARGET_LOAD),
        "ray_actor_options": {**_actor(_ONE_LOOP), "num_gpus": room.gpus},
        "logging_config": {"enable_access_log": False},  # The Router logs the same requests.
        **_surge(room, encoder.autoscaling),
        "max_ongoing_requests": TEXTS_PER_ENCODER + _HEADROOM,
        "health_check_period_s": 2,
        "max_constructor_retry_count": 1,
    }


def _surge(room: Room, scaling: Autoscaling) -> Options:
    """With no GPU to spare, a replacement that had to start first would wait for ever."""
    has_room = room.fitting is None or room.fitting > max(1, scaling.min_replicas)
    return _ONE_MORE_REPLICA if has_room else {}


def _actor(own: Mapping[str, str] | None = None) -> Options:
    """No cores are reserved, so that the whole graph fits on a small machine."""
    # A replica that needs no variable of its own can reuse one of Ray's idle workers.
    wanted = {**REPLICA_VARIABLES, **(own or {})}
    missing = {name: value for name, value in wanted.items() if name not in os.environ}
    return {"num_cpus": 0, **({"runtime_env": {"env_vars": missing}} if missing else {})}


def _admitted(model: ModelConfig) -> int:
    """The most that the Router may admit for one replica. The device is not known yet."""
    return sum(queue_sizes(model, model.max_batch_size).values())


def _target_load(model: ModelConfig) -> float:
    """A quarter of the batch: reads are all prefill, and saturate a device well before it fills."""
    return model.autoscaling.target_ongoing_requests or max(1, model.batch_size / 4)


def _placement(model: ModelConfig, gpus: float) -> Options:
    if model.ranks == 1 or not gpus:
        return {"ray_actor_options": {**_actor(), "num_gpus": gpus}}
    if model.spans_nodes:
        # vLLM starts an actor in each bundle. The replica shares the first, and takes no GPU.
        bundles, strategy, own = [{"GPU": 1} for _ in range(model.ranks)], "PACK", 0
    else:
        bundles, strategy, own = [{"GPU": model.ranks}], "STRICT_PACK", model.ranks
    return {
        "ray_actor_options": {**_actor(), "num_gpus": own},
        "placement_group_bundles": bundles,
        "placement_group_strategy": strategy,
    }


def _scaling(config: Config, given: Autoscaling, max_replicas: int, target_load: float) -> Options:
    autoscaling = given.model_dump()
    autoscaling["target_ongoing_requests"] = target_load = (
        given.target_ongoing_requests or target_load
    )
    if given.max_replicas == "auto":
        autoscaling["max_replicas"] = max(max_replicas, given.min_replicas, 1)
    if (interval := given.look_back_period_s / 3) < _DEFAULT_METRICS_SECONDS:
        autoscaling["metrics_interval_s"] = interval
    return {
        "autoscaling_config": autoscaling,
        "graceful_shutdown_timeout_s": config.timeouts.drain_s,
        "request_router_config": {
            "request_router_class": "deployments.serve.prefix_router.PrefixRouter",
            "request_router_kwargs": {"target_load": target_load},
        },
    }


def _engine_name(config: Config, index: int) -> str:
    if len(config.models) == 1:
        return "Engine"
    spelled = re.sub(r"[^\w.-]+", "-", config.models[index].name, flags=re.ASCII)
    return f"Engine{index}-{spelled[-40:]}"
