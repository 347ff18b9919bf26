"""Real replies have only the fields, and the types, that `/openapi.json` declares."""

import json
from dataclasses import asdict
from unittest.mock import Mock

import pytest
from pydantic import TypeAdapter

from bicameral.api.app import create_app
from bicameral.api.dialects import DIALECTS
from bicameral.api.dialects.decision_fields import task_fields
from bicameral.config.server import parse_config
from bicameral.schemas.dialects import AppliedSteering, OpenAIDecisionsReply, TypeSafeReply
from bicameral.schemas.info import BriefInfo, DecideInfo
from bicameral.steering.settings import Steering
from tests.support.pure import spec_of
from tests.support.pure_graph import PureGraph
from tests.support.task_graph import rows_about

TEAMS = ("billing", "login")


def typesafe_body(*teams):
    choice = {"type": "choice", "instructions": "Which team?", "criteria": dict.fromkeys(teams)}
    score = {"type": "score", "criteria": ["low", {"level": "high"}]}
    return {"state": "refund", "questions": {"a": choice, "b": score, "c": {"type": "noul"}}}


def openai_body(*teams):
    choices = [{"value": team} for team in teams]
    questions = [
        {"type": "choice", "instructions": "Which team?", "choices": choices, "name": "team"},
        {"type": "choice", "instructions": "So?", "choices": [{"value": True}, {"value": "no"}]},
        {"type": "score", "instructions": "How?", "levels": [{"label": "a"}, {"label": "b"}]},
        {"type": "predicate", "instructions": "Is it?"},
    ]
    return {"input": "refund", "questions": questions}


each_dialect = pytest.mark.parametrize(
    ("path", "body", "schema"),
    [
        ("/v1/systemone", typesafe_body, TypeSafeReply),
        ("/v1/decisions", openai_body, OpenAIDecisionsReply),
    ],
)


def declared(schema, reply):
    assert reply.status_code == 200, reply.text
    parsed = schema.model_validate_json(reply.content, strict=True, extra="forbid")
    assert json.loads(parsed.model_dump_json(exclude_unset=True)) == reply.json()
    return parsed


@each_dialect
async def test_a_dialects_reply_with_a_thought(path, body, schema):
    client = PureGraph(others=[{"source": "big"}]).client
    assert declared(schema, await client.post(path, json=body(*TEAMS))).x_thinking is None
    controls = {
        "thinking": "on",
        "system2_model": "big",
        "debug": True,
        "return_reasoning": True,
        "chat_template_kwargs": {"enable_thinking": True},
        "truncate_state": 3,
    }
    reply = declared(schema, await client.post(path, json=body(*TEAMS) | controls))
    assert {"x_thinking", "x_usage_by_model", "x_truncated"} <= reply.model_fields_set


@each_dialect
async def test_a_dialects_reply_from_a_task(graph, path, body, schema):
    await graph.fitted("team", *TEAMS)
    await graph.client.put_task("team", max_error=0.05)
    reply = declared(schema, await graph.http.post(path, json=body(*TEAMS)))
    assert {"x_task", "x_not_accepted", "x_out_of_scope"} <= reply.model_fields_set
    assert declared(schema, await graph.http.post(path, json=body(*TEAMS, "sales"))).x_task_skipped


@pytest.mark.parametrize("dialect", DIALECTS, ids=lambda dialect: dialect.name)
def test_every_field_about_a_task_is_declared(dialect):
    fields = task_fields(Mock(skipped=None))
    assert {f"x_{name}" for name in fields} <= dialect.reply.model_fields.keys()


def test_the_echo_of_steering_is_declared():
    echo = asdict(Steering("reflect", 0.5))
    assert AppliedSteering.model_validate(echo, strict=True, extra="forbid").model_dump() == echo


async def test_the_info_of_a_calibrated_model():
    graph = PureGraph(spec=spec_of(temperatures={"noul": 2.0}), decide={"early_exit": True})
    info = declared(DecideInfo, await graph.client.get("/v1/decide/info"))
    assert info.calibrated_for == {"noul": info.conditions}
    assert info.defaults.early_exit.reads == 3


async def test_the_brief_info_with_a_task(graph):
    await graph.fitted("team", *TEAMS)
    await graph.client.put_task("team", max_error={"billing": 0.05})
    info = declared(BriefInfo, await graph.http.get("/v1/decide/info?brief=true"))
    assert info.tasks["team"].max_error == {"billing": 0.05}


def test_the_document_names_each_schema():
    paths = create_app(parse_config({"models": [{"source": "m"}]}), None).openapi()["paths"]

    def schema_at(path, method):
        return paths[path][method]["responses"]["200"]["content"]["application/json"]["schema"]

    for dialect in DIALECTS:
        for path in dialect.paths:
            assert schema_at(path, "post")["$ref"].endswith(f"/{dialect.reply.__name__}")
    either = [one["$ref"].split("/")[-1] for one in schema_at("/v1/decide/info", "get")["anyOf"]]
    assert either == ["DecideInfo", "BriefInfo"]


async def test_no_reply_of_a_task_route_has_a_field_that_its_schema_lacks(graph):
    app = create_app(graph.config, None)
    declared_at = {
        (method, route.path): route.response_model
        for route in app.routes
        for method in route.methods
        if route.path.startswith(("/v1/tasks", "/v1/feedback", "/v1/decide", "/v1/erase"))
    }
    await graph.fitted("team", *TEAMS, max_error=0.1, log={"days": 1})
    values = {"name": "team", "version": 1, "id": 1}

    async def check(method, path, body=None):
        reply = await graph.http.request(method, path.format(**values), json=body)
        assert reply.is_success, reply.text
        TypeAdapter(declared_at.pop((method, path))).validate_json(reply.content, extra="forbid")
        return reply.json()

    task, version = "/v1/tasks/{name}", "/v1/tasks/{name}/versions/{version}"
    rows = {"rows": [{"state": t, "label": y} for t, y in rows_about(*TEAMS, each=30, seed=1)]}
    asked = {"task": "team", "state": "weather", "debug": True, "thinking": "on", "think_budget": 1}
    await check("POST", f"{version}/certify", rows)
    decision = await check(
        "POST", "/v1/decide", asked | {"truncate_state": 99, "debug_info": True, "explain": True}
    )
    await check("POST", "/v1/decide/batch", {"items": [asked, {}]})
    for method, path in [key for key in declared_at if key[0] == "GET"]:
        await check(method, path)
    await check("POST", "/v1/feedback", {"id": decision["id"], "label": "login"})
    await check(
        "POST", f"{task}/files", (await graph.http.get(f"{version}/files".format(**values))).json()
    )
    await check("PUT", f"{task}/live", {"version": 2})
    await check("PUT", task, {"audit_rate": 0.5})
    await check("DELETE", version)
    await check("PATCH", f"{task}/rows/{{id}}", {"label": "login"})
    await check("POST", f"{task}/labels/rename", {"from": "billing", "to": "bills"})
    await check("POST", "/v1/erase", {"contains": "weather"})
    for part, body in {"rows": rows, "test_rows": rows, "texts": {"texts": ["a", "b"]}}.items():
        await check("POST", f"{task}/{part}", body)
        await check("DELETE", f"{task}/{part}/{{id}}")
    await check("DELETE", f"{task}/test_rows")
    await check("DELETE", f"{task}/texts")
    await check("DELETE", f"{task}/imports/{{id}}")
    graph.words.open.clear()
    values["id"] = (await check("POST", f"{task}/versions", {}))["job"]
    await check("DELETE", f"{task}/jobs/{{id}}")
    await check("DELETE", task)
    assert list(declared_at) == [("POST", "/v1/tasks/preview"), ("POST", "/v1/tasks/read")]
