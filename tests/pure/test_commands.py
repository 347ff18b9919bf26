from importlib.metadata import version
from pathlib import Path

import pytest

from bicameral.client import AsyncClient
from bicameral.config.serve_config import application_args, choose_config
from bicameral.config.server import parse_config
from bicameral.errors import BadRequest
from tests.support.pure_graph import PureGraph
from tests.support.server import bicameral

ROOT = Path(__file__).parents[2]


def source_of(document):
    return parse_config(application_args(document)[0]).models[0].source


def test_version():
    assert bicameral("--version").stdout == f"bicameral {version('bicameral')}\n"


def test_init_writes_the_starter_config_and_never_over_a_file(tmp_path):
    bicameral("init", cwd=tmp_path)
    assert "exists" in bicameral("init", "--model", "other", cwd=tmp_path, status=1).stderr
    assert (tmp_path / "serve_config.yaml").read_text() == (ROOT / "serve_config.yaml").read_text()


@pytest.mark.parametrize("source", ["Qwen/Qwen3-8B", "yes", "my: {models}/é #1 😀"])
def test_a_model_or_else_the_usual_file_or_else_the_starter(tmp_path, monkeypatch, source):
    monkeypatch.chdir(tmp_path)
    assert source_of(choose_config(None)) == "HuggingFaceTB/SmolLM2-360M-Instruct"
    bicameral("init", "--model", source)
    assert source_of(choose_config(None)) == source
    assert source_of(choose_config(None, "other")) == "other"


def test_on_a_gpu_the_starter_is_a_model_that_thinks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("bicameral.config.hardware.find_gpus", lambda: ["a GPU"])
    for cpu_build, source in ((True, "SmolLM2-360M-Instruct"), (False, "SmolLM3-3B")):
        monkeypatch.setattr("bicameral.config.hardware.is_cpu_build", lambda is_=cpu_build: is_)
        assert source_of(choose_config(None)) == f"HuggingFaceTB/{source}"


def test_the_variables_for_a_cluster_turn_reports_off_and_leave_loopback_out():
    alone, joined = (
        set(bicameral("env", *more).stdout.splitlines()) for more in ([], ["--cluster"])
    )
    assert {"export RAY_USAGE_STATS_ENABLED=0", "export RAY_USAGE_STATS_REPORT_URL=''"} < joined
    assert "export VLLM_HOST_IP=127.0.0.1" in alone - joined


def test_a_model_beside_a_config_is_refused():
    assert "--model" in bicameral("serve", ROOT / "serve_config.yaml", "--model=m", status=1).stderr


@pytest.mark.parametrize(
    "arguments",
    [
        ["decide", "a.csv", "--question", "One?", "--question", "Two?"],
        ["fit", "a.csv", "--sheet=a", "--sheet=b"],
        ["tasks", "list", "--url", "http://127.0.0.1:1", "--url", "http://127.0.0.1:2"],
        ["directions", "extract", "a.csv", "--out", "a", "--out", "b"],
    ],
)
def test_no_repeated_flag_is_dropped(arguments):
    assert "takes one value" in bicameral(*arguments, status=2).stderr


@pytest.mark.parametrize("route", ["/v1/decide", "/v1/chat/completions/", "/console"])
async def test_a_url_that_ends_in_a_route_says_which_to_give(route):
    async with AsyncClient(f"http://pure:8000{route}") as client:
        client._http._http._transport = PureGraph().client._transport
        with pytest.raises(BadRequest, match=r"address alone, such as http://pure:8000$"):
            await client.decide("a", kind="noul", question="Is it?")


async def test_under_a_route_prefix_the_console_and_the_error_shapes_follow():
    client = PureGraph(prefix="/judge").client
    page = await client.get("/judge/", headers={"accept": "text/html"}, follow_redirects=True)
    assert (page.url.path, "<h1>" in page.text) == ("/judge/console", True)
    assert (await client.post("/judge/v1/systemone", json={})).status_code == 422


async def test_the_console_serves_its_own_files_and_no_others():
    client = PureGraph().client
    script = await client.get("/console/main.js")
    assert (script.status_code, "javascript" in script.headers["content-type"]) == (200, True)
    assert "default-src 'self'" in script.headers["content-security-policy"]
    for name in ("absent.js", "%2e%2e/errors.py", "%2Fetc/hostname", "a%00.js"):
        assert (await client.get(f"/console/{name}")).status_code == 404
