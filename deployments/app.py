"""Checks the config and binds the graph. serve_config.yaml names `build`."""

from collections.abc import Sequence
from typing import Any

import ray
from ray import serve

from bicameral.api.check_config import checked_config
from bicameral.config.environment import check_vllm_installed
from bicameral.config.server import Config
from deployments.decide import System1, System2
from deployments.encoder import Encoder
from deployments.engine import Engine
from deployments.router import Router
from deployments.serve import rollout
from deployments.serve.options import Options, graph_options
from deployments.serve.start_watcher import watch_serve_run
from deployments.tasks import TaskRegistry


def build(args: dict[str, Any]) -> serve.Application:
    watch_serve_run()  # First, so that it reports a bad config too.
    config = checked_config(args)
    if config.models:
        check_vllm_installed()
    # The builder runs in a task that has no GPU of its own, so torch would see none.
    nodes = (node["Resources"] for node in ray.nodes() if node["Alive"])
    return bind(config, [int(resources.get("GPU", 0)) for resources in nodes])


def bind(config: Config, node_gpus: Sequence[int], engine: type = Engine) -> serve.Application:
    options, engines = graph_options(config, node_gpus), {}
    for index, model in enumerate(config.models):
        if model.name in options.without_gpu:
            model = model.model_copy(update={"gpus_per_replica": 0.0})
        own = _node(engine, options.engines[model.name], rollout.engine_version(model, config))
        engines[model.name] = own.bind(model, f"models[{index}]", config)
    system1 = system2 = encoder = None
    if options.system1 and options.system2:
        version = rollout.systems_version(config)
        system1 = _node(System1, options.system1, version).bind(config, engines)
        system2 = _node(System2, options.system2, version).bind(config, engines)
    if options.encoder:
        encoder = _node(Encoder, options.encoder, rollout.encoder_version(config)).bind(config)
    registry = _node(TaskRegistry, options.registry, rollout.registry_version(config))
    router = _node(serve.ingress()(Router), options.router, rollout.router_version(config))
    application: serve.Application = router.bind(
        config, system1, system2, engines, registry.bind(config, engines, encoder), encoder
    )
    return application


def _node(logic: type, options: Options, version: str) -> Any:
    return rollout.with_version(serve.deployment(logic, **options), version)
