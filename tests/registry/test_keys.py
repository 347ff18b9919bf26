"""What a caller's key decides, besides access to the task routes."""

from unittest.mock import patch

import pytest
from starlette.requests import Request

from bicameral.api.auth import is_admin
from bicameral.chat.http import ResponseStart
from tests.support.task_graph import task_graph

KEYS, ADMIN = {"BICAMERAL_API_KEYS": "user, second"}, {"BICAMERAL_ADMIN_KEYS": "admin"}


def bearer(key):
    return {"authorization": f"Bearer {key}"} if key else {}


@pytest.mark.parametrize(
    ("env", "headers", "status"),
    [
        ({}, {}, 400),
        ({}, {"origin": "https://site.example"}, 403),
        (ADMIN, {"origin": "https://site.example"}, 401),
        (ADMIN, {}, 401),
        (ADMIN, bearer("guess"), 401),
        (ADMIN, bearer("admin"), 400),
        (KEYS | ADMIN, {}, 401),
        (KEYS | ADMIN, bearer("user"), 400),
    ],
)
async def test_who_may_give_feedback(tmp_path, env, headers, status):
    """400 is the route's own answer to an empty body."""
    async with task_graph(tmp_path, env, cors_origins=["*"]) as graph:
        await graph.refusal("POST", "/v1/feedback", status, json={}, headers=headers)


@pytest.mark.parametrize(
    ("env", "headers", "expected"),
    [
        ({}, {}, True),
        ({}, bearer("any"), True),
        (KEYS, bearer("user"), False),
        (KEYS | ADMIN, bearer("user"), False),
        (KEYS | ADMIN, bearer("admin"), True),
        (ADMIN, {"x-api-key": "admin"}, True),
        (ADMIN, bearer("guess"), False),
        (ADMIN, {}, False),
    ],
)
async def test_who_counts_as_an_admin(tmp_path, env, headers, expected):
    async def route(request: Request):
        return is_admin(request)

    async with task_graph(tmp_path, env) as graph:
        graph.http._transport.app.add_api_route("/who", route)
        assert (await graph.http.get("/who", headers=headers)).json() is expected


async def test_a_task_chat_thinks_under_its_callers_salt_which_no_other_can_have(tmp_path):
    async with task_graph(tmp_path, ADMIN) as graph:
        graph.http.headers.update(bearer("admin"))
        await graph.fitted("team", "billing", "login")
        del graph.http.headers["authorization"]
        router = graph.routers[0]

        async def salt(key, **more):
            messages = [{"role": "user", "content": "refund"}]
            body = {"model": "task/team", "messages": messages, "thinking": "on", **more}
            with patch.object(router, "system2", wraps=router.system2) as think:
                await graph.http.post("/v1/chat/completions", json=body, headers=bearer(key))
            return think.call_args.args[1].cache_key

        admin = await salt("admin")
        assert await salt("admin") == admin
        assert len({None, admin, await salt(None), await salt(None, cache_salt=admin)}) == 4


async def test_only_an_admins_feedback_changes_an_admins_label(tmp_path):
    async with task_graph(tmp_path, KEYS | ADMIN) as graph:
        graph.http.headers.update(bearer("admin"))
        await graph.fitted("team", "billing", "login", log={"days": 1})

        async def label_after(key, text, label):
            body = {"id": (await graph.client.decide(text, task="team")).id, "label": label}
            reply = await graph.http.post("/v1/feedback", json=body, headers=bearer(key))
            stored = {row.state: row.label for row in await graph.client.rows("team")}[text]
            assert reply.json()["row_label"] == stored
            return stored

        await graph.client.add_rows("team", [("uploaded", "billing")])
        assert await label_after("user", "uploaded", "billing") == "billing"
        assert await label_after("user", "uploaded", "login") == "billing"
        assert await label_after("admin", "uploaded", "login") == "login"
        assert await label_after("user", "uploaded", "billing") == "login"
        assert await label_after("user", "new", "billing") == "billing"
        assert await label_after("second", "new", "login") == "login"
        await graph.client.add_rows("team", [("new", "login")])
        assert await label_after("user", "new", "billing") == "login"


async def test_an_images_uuid_reaches_the_engine_as_its_keys_own(tmp_path):
    async def echo(model, request):
        yield ResponseStart(200, {})
        yield request.body

    async with task_graph(tmp_path, KEYS) as graph:
        graph.routers[0].relay = echo
        part = {"type": "image_url", "image_url": None, "uuid": "logo"}
        body, sent = {"messages": [{"role": "user", "content": [part]}]}, []
        for key in ("user", "user", "second"):
            reply = await graph.http.post("/v1/chat/completions", json=body, headers=bearer(key))
            sent.append(reply.json()["messages"][0]["content"][0]["uuid"])
        assert sent[0] == sent[1] != sent[2] != "logo"
