"""How a start looks and ends, under `bicameral serve` and under a bare `serve run`."""

import json
import re
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import psutil
import pytest
import yaml

from bicameral.config.environment import NODE_VARIABLES, free_port
from tests.support.models import EMBEDDER, TINY_ENGINE
from tests.support.server import (
    BICAMERAL,
    bicameral,
    clean_environment,
    lives,
    running,
    until,
    write_config,
)
from tests.support.tasks import TEAM_QUESTION, TICKETS

SERVE = str(Path(sys.executable).with_name("serve"))
STARTER = yaml.safe_load((Path(__file__).parents[2] / "serve_config.yaml").read_text())
QUESTION = {"kind": "noul", "question": "Is it?", "state": "red"}
# Ray stays on loopback and sends no report, and nothing else is set for it.
UNSET = dict.fromkeys(NODE_VARIABLES.keys() - {"RAY_USAGE_STATS_ENABLED"})


def config_for(tiny_models, folder, port, beside=None, **engine):
    model = {
        "name": "tiny",
        "source": str(tiny_models.untrained("llama")),
        "engine": TINY_ENGINE | engine,
    }
    return write_config(folder, {"models": [model], **(beside or {})}, port)


def test_a_quiet_start_prints_its_stages_and_its_true_addresses(tiny_models, tmp_path):
    port, said = free_port(), tmp_path / "said.txt"
    command = [BICAMERAL, "serve", config_for(tiny_models, tmp_path, port)]
    with ExitStack() as stack:
        with suppress(OSError):  # Or something else has Ray's usual port already.
            stack.enter_context(socket.create_server(("127.0.0.1", 8265)))
        state = {"XDG_STATE_HOME": str(tmp_path)}
        server = stack.enter_context(
            running(
                command,
                f"http://127.0.0.1:{port}",
                said,
                lambda: "is ready" in said.read_text(),
                state,
            )
        )
        server.decide(**QUESTION)
        dashboard = server.get("/v1/status").json()["dashboard"]
        assert dashboard == server.watched_at("dashboard") != "http://127.0.0.1:8265"
        assert server.details()["Engine"]["status"] == "HEALTHY"
    first, *stages, last = said.read_text().splitlines()
    assert first == f"The full log is in {tmp_path}/bicameral/serve-{port}.log"
    assert [found[1] for line in stages if (found := re.fullmatch(r" *\d+ s  (\S.*)", line))] == [
        "starting Ray",
        "starting the deployments",
        "tiny: reading its config and tokenizer",
        "tiny: loading its weights",
        "tiny: loaded",
    ]
    assert all(re.match(r" *\d+ s  ", line) for line in stages)
    assert last.startswith(f"Bicameral is ready on http://127.0.0.1:{port} ")
    assert "Initializing a V1 LLM engine" in Path(first.split()[-1]).read_text()


def fit_and_ask(server):
    bicameral(
        "fit", TICKETS, "--question", TEAM_QUESTION, "--features=encoder", "--url", server.url
    )
    return server.decide(task="tickets", state="Where is my package?")["choice"]


@pytest.mark.parametrize(
    ("command", "haproxy"),
    [([BICAMERAL, "serve"], "1"), ([BICAMERAL, "serve"], "0"), ([SERVE, "run"], "0")],
    ids=["HAProxy", "the Python proxy", "serve run"],
)
def test_a_start_gives_503_and_then_tasks_before_the_model(tiny_models, tmp_path, command, haproxy):
    port, log = free_port(), tmp_path / "server.log"
    beside = {"encoder": {"source": EMBEDDER}, "state_dir": str(tmp_path / "state")}
    command = [*command, config_for(tiny_models, tmp_path, port, beside)]
    url, replies, held = f"http://127.0.0.1:{port}", [], set()

    def tasks_are_announced():
        """Meanwhile it notes the replies, and freezes the Engine before that has loaded."""
        with suppress(httpx.ConnectError):
            replies.append(httpx.get(f"{url}/health", timeout=60, trust_env=False))
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if "ServeReplica:bicameral:Engine" in "".join(process.cmdline()):
                    held.add(process)
                    process.suspend()
        return f"tasks can be asked on {url}" in log.read_text()

    with running(
        command, url, log, tasks_are_announced, {"RAY_SERVE_ENABLE_HA_PROXY": haproxy}
    ) as server:
        try:
            assert {(one.status_code, one.headers["retry-after"]) for one in replies} == {
                (503, "5")
            }
            assert replies[0].json()["error"]["message"] == "the server is starting; try again"
            assert server.get("/health?for=tasks").status_code == 200
            assert fit_and_ask(server) == "delivery"
            assert server.get("/health").status_code == 503
            server.refusal("/v1/decide", 503, **QUESTION)
        finally:
            for process in held:
                process.resume()
        until(lambda: server.logged("is ready"), "the model", seconds=300)
        assert server.get("/health").status_code == 200
        server.decide(**QUESTION)


def test_with_no_model_only_what_tasks_need_is_started(tmp_path):
    port, log = free_port(), tmp_path / "server.log"
    command, url = [BICAMERAL, "serve", "--no-model", f"--port={port}"], f"http://127.0.0.1:{port}"
    with running(command, url, log, lambda: "is ready" in log.read_text(), cwd=tmp_path) as server:
        assert server.details().keys() == {"Router", "Encoder", "TaskRegistry"}
        assert fit_and_ask(server) == "delivery"
        assert "no language model" in server.refusal("/v1/decide", 400, **QUESTION)["message"]
        assert server.get("/metrics").status_code == server.get("/health").status_code == 200
        lines = bicameral("doctor", "--url", url).stdout.splitlines()
        assert [line.split()[:2] for line in lines] == [["OK", "server:"], ["SKIP", "decisions:"]]


def test_the_doctor_checks_a_config_with_no_model_without_vllm(tmp_path):
    def checked(source, status):
        config = write_config(tmp_path, {"encoder": {"source": source}}, free_port())
        report = json.loads(bicameral("doctor", config, "--json", status=status).stdout)
        return {one["check"]: one["status"] for one in report["checks"]}

    assert checked(EMBEDDER, 0).keys() == {
        "config",
        "api port",
        "dashboard port",
        "encoder",
        "memory",
    }
    assert checked(str(tmp_path / "absent"), 1)["encoder"] == "fail"


@pytest.mark.parametrize("copied", [True, False])
def test_a_bare_serve_run_says_when_it_is_ready_and_what_it_lacks(tiny_models, tmp_path, copied):
    port, log = free_port(), tmp_path / "server.log"
    config = config_for(tiny_models, tmp_path, port)
    if copied:
        config.write_text(
            config.read_text()
            + yaml.safe_dump({"controller_options": STARTER["controller_options"]})
        )
    with running(
        [SERVE, "run", config],
        f"http://127.0.0.1:{port}",
        log,
        lambda: "is ready" in log.read_text(),
        UNSET,
    ) as server:
        server.decide(**QUESTION)
        assert server.logged("Warning: a frozen replica will keep its GPU") == (not copied)
        variables = psutil.Process(server.replicas("Engine")[0]["pid"]).environ()
        assert (variables["VLLM_NO_USAGE_STATS"], variables["MALLOC_ARENA_MAX"]) == ("1", "2")


@pytest.mark.parametrize(
    ("command", "engine", "cause"),
    [
        ([SERVE, "run"], {"max_num_seqs": 0}, "models[0].engine: max_num_seqs must be a whole"),
        (
            [SERVE, "run"],
            {"kv_cache_memory_bytes": 1 << 16},
            "models[0]: To serve at least one request",
        ),
        ([BICAMERAL, "serve"], {"kv_cache_memory_bytes": 1 << 16}, "engine.max_model_len"),
    ],
    ids=["serve run, config", "serve run, engine", "bicameral serve, engine"],
)
def test_a_start_that_fails_ends_with_its_cause(tiny_models, tmp_path, command, engine, cause):
    config, log = config_for(tiny_models, tmp_path, free_port(), **engine), tmp_path / "server.log"
    with log.open("w") as output:
        process = psutil.Popen(
            [*command, config],
            stdout=output,
            stderr=subprocess.STDOUT,
            env=clean_environment(UNSET),
        )
    family = set()

    def ended():
        with suppress(psutil.NoSuchProcess):
            family.update(process.children(recursive=True))
        return process.poll() is not None

    try:
        until(ended, "the command to end", seconds=300)
    finally:
        if process.poll() is None:
            process.send_signal(signal.SIGTERM)
    assert process.returncode != 0
    assert cause in log.read_text().rpartition("Bicameral could not start.")[2][:1000]
    until(lambda: not any(map(lives, family)), "its processes to end")
