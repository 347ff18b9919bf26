"""The Router's ASGI app."""

from importlib.metadata import version

from fastapi import FastAPI
from starlette.middleware.cors import CORSMiddleware

from bicameral.api.admission import Admission
from bicameral.api.console import Console
from bicameral.api.decide import decide_routes
from bicameral.api.error_shapes import handle_errors
from bicameral.api.gate import Gate
from bicameral.api.graph import Graph
from bicameral.api.openai import openai_routes
from bicameral.api.openai_decisions import openai_decision_routes
from bicameral.api.openapi import documentation_routes
from bicameral.api.status import EngineDocuments, status_routes
from bicameral.api.typesafe import typesafe_routes
from bicameral.config import Config
from bicameral.environment import api_keys


def create_app(config: Config, graph: Graph) -> FastAPI:
    app = FastAPI(title="Bicameral", version=version("bicameral"), openapi_url=None)
    handle_errors(app)
    admission = Admission(config, graph)
    for routes in (decide_routes, typesafe_routes, openai_decision_routes, openai_routes):
        app.include_router(routes(config, admission))
    documents = EngineDocuments(graph)
    app.include_router(status_routes(config, graph, documents))
    app.include_router(documentation_routes(app, config, documents))
    app.add_middleware(Gate, keys=api_keys(config.require_api_key))
    app.add_middleware(Console)
    if config.cors_origins:
        # Outside the gate, because a browser's preflight carries no key.
        app.add_middleware(
            CORSMiddleware,
            allow_origins=config.cors_origins,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            expose_headers=["x-request-id", "x-typesafe-request-id", "retry-after"],
        )
    return app
