"""The script that Ray runs in place of HAProxy."""

import subprocess

import httpx
import psutil

from bicameral.config.environment import free_port
from deployments.serve.haproxy import _wrapper
from deployments.serve.haproxy_exec import LAST_RULE
from tests.support.server import lives, until


def test_haproxy_ends_when_the_process_that_started_it_is_killed(tmp_path):
    config = tmp_path / "haproxy.cfg"
    config.write_text(f"frontend api\n  bind 127.0.0.1:{free_port()}\n  timeout client 1s\n")
    command = ["sh", "-c", '"$0" -db -f "$1" & echo $!; wait', _wrapper(tmp_path), config]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as parent:
        haproxy = psutil.Process(int(parent.stdout.readline()))
        try:
            until(lambda: haproxy.name() == "haproxy" and haproxy.net_connections(), "its port")
            parent.kill()
            until(lambda: not lives(haproxy), "HAProxy to end", 10)
        finally:
            if lives(haproxy):
                haproxy.kill()


def test_with_no_server_to_call_haproxy_says_that_the_server_is_starting(tmp_path):
    config, port = tmp_path / "haproxy.cfg", free_port()
    config.write_text(
        f"defaults\n  mode http\nfrontend api\n  bind 127.0.0.1:{port}\n{LAST_RULE}"
        "backend default_backend\n  http-request return status 404\n"
    )
    with psutil.Popen([_wrapper(tmp_path), "-db", "-f", config]) as haproxy:
        try:
            until(lambda: haproxy.net_connections(), "its port", step=0.02)
            reply = httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False)
        finally:
            haproxy.kill()
    assert (reply.status_code, reply.headers["retry-after"]) == (503, "5")
    assert reply.json()["error"]["message"] == "the server is starting; try again"
