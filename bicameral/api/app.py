"""The Router's ASGI app."""

import asyncio
from importlib.metadata import version

from fastapi import FastAPI
from starlette.middleware.cors import CORSMiddleware

from bicameral.api.auth import AuthMiddleware
from bicameral.api.body_guard import BodyGuard
from bicameral.api.bursts import BurstMiddleware
from bicameral.api.context import Contexts
from bicameral.api.dialects import DIALECTS
from bicameral.api.error_handlers import handle_errors
from bicameral.api.graph import Graph
from bicameral.api.routes.console import Console
from bicameral.api.routes.decide import decide_routes
from bicameral.api.routes.dialects import dialect_routes
from bicameral.api.routes.learning import learning_routes
from bicameral.api.routes.openai import openai_routes
from bicameral.api.routes.openapi import documentation_routes
from bicameral.api.routes.status import EngineDocuments, status_routes
from bicameral.api.routes.task_data import data_routes
from bicameral.api.routes.task_rows import row_routes
from bicameral.api.routes.tasks import task_routes
from bicameral.api.uploads import FILES_AT_ONCE
from bicameral.config.environment import admin_keys, api_keys
from bicameral.config.server import Config


def create_app(config: Config, graph: Graph) -> FastAPI:
    app = FastAPI(title="Bicameral", version=version("bicameral"), openapi_url=None)
    app.state.file_readers = asyncio.Semaphore(FILES_AT_ONCE)
    handle_errors(app)
    contexts = Contexts(config, graph)
    app.include_router(decide_routes(config, contexts))
    app.include_router(task_routes(config, graph))
    app.include_router(row_routes(config, graph))
    app.include_router(data_routes(config, graph))
    app.include_router(learning_routes(config, graph))
    for dialect in DIALECTS:
        app.include_router(dialect_routes(dialect, config, contexts))
    app.include_router(openai_routes(config, contexts))
    documents = EngineDocuments(graph)
    app.include_router(status_routes(config, graph, documents, contexts.loads))
    app.include_router(documentation_routes(app, config, documents))
    keys = api_keys(config.require_api_key), admin_keys()
    app.add_middleware(BodyGuard, config.max_body_bytes)
    app.add_middleware(BurstMiddleware)
    app.add_middleware(AuthMiddleware, *keys, config.cors_origins)
    app.add_middleware(Console)
    if config.cors_origins:
        # Outside AuthMiddleware, because a browser's preflight carries no key.
        app.add_middleware(
            CORSMiddleware,
            allow_origins=config.cors_origins,
            allow_methods=["GET", "POST", "PUT", "PATCH", "DELETE"],
            allow_headers=["*"],
            expose_headers=["x-request-id", "x-typesafe-request-id", "retry-after"],
        )
    return app
