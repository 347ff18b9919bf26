"""Checks the config and binds the graph. serve_config.yaml names `build`."""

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
from deployments.serve.options import graph_options
from deployments.serve.start_watcher import watch_serve_run
from deployments.tasks import TaskRegistry


def build(args: dict[str, Any]) -> serve.Application:
    watch_serve_run()  # First, so that it reports a bad config too.
    config = checked_config(args)
    if config.models:
        check_vllm_installed()
    # The builder runs in a task that has no GPU of its own, so torch would see none.
    gpus = ray.cluster_resources().get("GPU", 0)
    return bind(config, gpus)


def bind(config: Config, cluster_gpus: float, engine: type = Engine) -> serve.Application:
    options = graph_options(config, cluster_gpus)
    engines = {
        model.name: serve.deployment(engine, **options.engines[model.name]).bind(model, config)
        for model in config.models
    }
    system1 = system2 = encoder = None
    if options.system1 and options.system2:
        system1 = serve.deployment(System1, **options.system1).bind(config, engines)
        system2 = serve.deployment(System2, **options.system2).bind(config, engines)
    if options.encoder:
        encoder = serve.deployment(Encoder, **options.encoder).bind(config)
    registry = serve.deployment(TaskRegistry, **options.registry).bind(config, engines, encoder)
    router = serve.deployment(serve.ingress()(Router), **options.router)
    application: serve.Application = router.bind(
        config, system1, system2, engines, registry, encoder
    )
    return application
