"""What a caller's key decides, besides access to the task routes."""

from unittest.mock import patch

import pytest
from starlette.requests import Request

from bicameral.api.auth import is_admin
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
