"""A server with an encoder and no language model, and one whose model is still loading."""

from pathlib import Path
from unittest.mock import AsyncMock, Mock, patch

import httpx
import pytest
from ray.serve._private.build_app import build_app

from bicameral.api.app import create_app
from bicameral.api.graph import ReplicaCounts, ReplicaStatus, Service
from bicameral.config.serve_config import application_args, choose_config, read_config
from bicameral.config.server import parse_config
from bicameral.errors import ConfigError, Unavailable
from bicameral.tasks.catalog import Catalog
from deployments.app import bind, build
from deployments.serve.options import graph_options
from tests.support.server import bicameral

ENCODER = {"encoder": {"source": "e"}}
MODEL = {"models": [{"source": "m"}]}


def client_of(args, down=(), catalog=None):
    def counts(name, model=None):
        return ReplicaCounts(name, model, int(name not in down), 0, 0, name in down)

    config = parse_config(args)
    engines = {model.name: counts("Engine", model.name) for model in config.models}
    services = {one: counts(one.value) for one in Service if config.encoder}
    status = ReplicaStatus(counts("Router"), (), engines, None, {}, services)
    graph = Mock(replica_status=AsyncMock(return_value=status))
    graph.tasks.catalog = AsyncMock(side_effect=catalog, return_value=Catalog())
    transport = httpx.ASGITransport(create_app(config, graph))
    return httpx.AsyncClient(transport=transport, base_url="http://localhost")


def test_init_writes_a_config_that_starts_only_what_tasks_need(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bicameral("init", "--no-model")
    document = read_config(Path("serve_config.yaml"))
    assert document == choose_config(None, no_model=True)
    graph = build_app(bind(parse_config(application_args(document)[0]), []), name="app")
    assert {one.name for one in graph.deployments} == {"Router", "Encoder", "TaskRegistry"}


@pytest.mark.parametrize(("path", "source"), [(Path("a.yaml"), None), (None, "m")])
def test_no_model_beside_a_config_or_a_model_is_refused(path, source):
    with pytest.raises(ConfigError, match="--no-model"):
        choose_config(path, source, no_model=True)


def test_the_builder_refuses_a_model_without_vllm():
    with (
        patch("bicameral.config.environment.find_spec", return_value=None),
        patch("deployments.app.watch_serve_run"),
        pytest.raises(ConfigError, match=r"models: .*bicameral\[cpu\]"),
    ):
        build(MODEL)


def test_the_encoder_may_take_every_gpu_and_the_routers_follow_it():
    encoder = {"source": "e", "gpus_per_replica": 1, "autoscaling": {"max_replicas": 3}}
    found = graph_options(parse_config({"encoder": encoder}), [1])
    assert found.router["autoscaling_config"]["max_replicas"] == 3
    assert found.router["max_ongoing_requests"] > found.encoder["max_ongoing_requests"]
    with pytest.raises(ConfigError, match="needs 1 GPUs, and the cluster has 0"):
        graph_options(parse_config({"encoder": encoder}), [0])


async def test_the_routes_that_describe_the_server_name_no_model():
    client = client_of(ENCODER)
    root, version, models, document = [
        (await client.get(path)).raise_for_status().json()
        for path in ("/", "/version", "/v1/models", "/openapi.json")
    ]
    assert (root["status"], root["model"], version["version"]) == ("ok", None, None)
    assert ([one["id"] for one in models["data"]], models["models"]) == (["e"], [])
    reply = document["paths"]["/v1/status"]["get"]["responses"]["200"]
    name = reply["content"]["application/json"]["schema"]["$ref"].rpartition("/")[2]
    assert "deployments" in document["components"]["schemas"][name]["properties"]


async def test_a_route_that_needs_a_model_says_that_there_is_none():
    client, said = client_of(ENCODER), [{"role": "user", "content": "Hi"}]
    for reply in (
        await client.post("/v1/chat/completions", json={"messages": said}),
        await client.post("/v1/completions", json={"prompt": "a"}),
        await client.get("/v1/steering"),
    ):
        assert (reply.status_code, "has no language model" in reply.text) == (404, True)


@pytest.mark.parametrize(
    ("args", "down", "whole", "for_tasks"),
    [
        (ENCODER, [], 200, 200),
        (ENCODER, ["Encoder"], 503, 503),
        (ENCODER, ["TaskRegistry"], 200, 200),
        (ENCODER | MODEL, ["Engine"], 503, 200),
        (ENCODER | MODEL, ["Encoder"], 503, 503),
        (MODEL, ["Engine"], 503, 503),
    ],
)
async def test_tasks_are_ready_apart_from_the_models(args, down, whole, for_tasks):
    client = client_of(args, down)
    replies = [await client.get(path) for path in ("/health", "/health?for=tasks")]
    assert [reply.status_code for reply in replies] == [whole, for_tasks]


async def test_tasks_are_not_ready_before_the_router_knows_them():
    client = client_of(ENCODER, catalog=Unavailable("the task registry has not answered yet"))
    assert (await client.get("/health?for=tasks")).status_code == 503


async def test_an_unknown_purpose_is_refused():
    reply = await client_of(ENCODER).get("/health?for=task")
    assert (reply.status_code, reply.json()["error"]["param"]) == (400, "for")
