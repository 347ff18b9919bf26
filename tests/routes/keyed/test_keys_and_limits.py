import gzip

import httpx
import openai
import pytest
import typesafe_sdk
from backports import zstd

from tests.support.jevcompat_run import unmet_requirements
from tests.support.models import KEYS

ASKED = b'{"state": "a", "questions": {"q": {"type": "noul"}}}'


def test_jevcompat_passes_with_a_key(server, tmp_path):
    assert unmet_requirements(server.url, tmp_path, "--key", KEYS[1]).keys() == {
        "auth.ignored-when-off"
    }


@pytest.mark.parametrize("header", [None, "Bearer", "Bearer first-ke", "Basic first-key"])
def test_every_route_but_health_needs_a_key(server, header):
    headers = {"authorization": header} if header else {}
    paths = server.get("/openapi.json").json()["paths"] | {
        "/docs": {"get": 1},
        "/absent": {"get": 1},
    }
    with httpx.Client(base_url=server.url, headers=headers, trust_env=False) as stranger:
        statuses = {
            path: stranger.request(method, path).status_code
            for path in paths
            for method in paths[path]
        }
    assert len(statuses) > 25
    assert {path: status for path, status in statuses.items() if status != 401} == {
        "/health": 200,
        "/ping": 200,
    }


def test_each_client_gets_its_own_typed_error(server):
    with pytest.raises(openai.AuthenticationError, match="not one of"):
        openai.OpenAI(base_url=f"{server.url}/v1", api_key="wrong").models.list()
    client = typesafe_sdk.TypeSafeClient(base_url=server.url, api_key="wrong")
    with pytest.raises(typesafe_sdk.TypeSafeAuthenticationError) as caught:
        client.system_one("a", {"q": typesafe_sdk.Noul(instructions="b")})
    assert caught.value.body["detail"]["error_type"] == "authentication_error"
    assert caught.value.request_id
    refusal = httpx.post(
        f"{server.url}/v1/messages", headers={"x-api-key": "wrong"}, trust_env=False
    ).json()
    assert (refusal["type"], refusal["error"]["type"]) == ("error", "authentication_error")
    assert httpx.get(
        f"{server.url}/v1/models", headers={"x-api-key": KEYS[0]}, trust_env=False
    ).is_success


@pytest.mark.parametrize(
    ("encoding", "compress"), [("gzip", gzip.compress), ("zstd", zstd.compress)]
)
def test_compressed_bodies_are_inflated_up_to_the_limit(server, encoding, compress):
    def send(body):
        return server.post("/v1/systemone", content=body, headers={"content-encoding": encoding})

    server.post("/v1/systemone", content=ASKED)  # A cached prompt rounds otherwise than a new one.
    assert send(compress(ASKED)).json() == server.post("/v1/systemone", content=ASKED).json()
    assert send(compress(ASKED)[:-5]).status_code == 422
    bomb = send(compress(b" " * (100 << 20)))
    assert (bomb.status_code, bomb.json()["detail"]["error_type"]) == (413, "request_too_large")


def test_a_large_body_and_an_unknown_encoding_are_refused(server):
    assert server.post("/v1/decide", content=b" " * ((1 << 20) + 1)).status_code == 413
    assert (
        server.post("/v1/decide", content=ASKED, headers={"content-encoding": "br"}).status_code
        == 415
    )


def test_a_listed_origin_alone_may_call_from_a_browser(server):
    def allowed(origin):
        asks = {"origin": origin, "access-control-request-method": "POST"}
        reply = httpx.options(f"{server.url}/v1/decide", headers=asks, trust_env=False)
        return reply.headers.get("access-control-allow-origin")

    assert allowed("https://app.example") == "https://app.example"
    assert allowed("https://other.example") is None
