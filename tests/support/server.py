"""Runs the real graph the way that users do, on a free loopback port."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import psutil
import yaml
from prometheus_client.parser import text_string_to_metric_families

from bicameral.config.environment import free_port
from tests.support.replies import added_up, chunks_of, essence

BICAMERAL = str(Path(sys.executable).with_name("bicameral"))
START_SECONDS = 900
# Taken before any test imports vLLM, which changes the environment. A test never joins a running
# cluster, and counts log lines that Ray would fold together.
_ENVIRONMENT = {**os.environ, "RAY_ADDRESS": "local", "RAY_DEDUP_LOGS": "0"}


def clean_environment(changes=None):
    """A change to None removes the variable."""
    changed = {**_ENVIRONMENT, **(changes or {})}
    return {name: value for name, value in changed.items() if value is not None}


def until(holds, what, seconds=60, step=0.5):
    """Returns how long it took. The limit only ends a test that would hang."""
    began = time.monotonic()
    while not holds():
        assert time.monotonic() < began + seconds, f"waited in vain for: {what}"
        time.sleep(step)
    return time.monotonic() - began


def write_config(folder, args, port):
    path = folder / "serve_config.yaml"
    application = {"name": "bicameral", "import_path": "deployments.app:build", "args": args}
    document = {"http_options": {"host": "127.0.0.1", "port": port}, "applications": [application]}
    document["proxy_location"] = "HeadOnly"  # The nodes of a test's cluster share their ports.
    path.write_text(yaml.safe_dump(document))
    return path


def serve_command(config):
    return [BICAMERAL, "serve", str(config), "--verbose"]


def bicameral(*arguments, cwd=None, status=0):
    command = [BICAMERAL, *map(str, arguments)]
    run = subprocess.run(command, cwd=cwd, env=_ENVIRONMENT, capture_output=True, text=True)
    assert run.returncode == status, run.stdout[-3000:] + run.stderr[-6000:]
    return run


class Server(httpx.Client):
    def __init__(self, url, process, log):
        super().__init__(base_url=url, timeout=300, trust_env=False)
        self.url, self.process, self.log = url, process, log

    def ok(self, path, **body):
        reply = self.post(path, json=body)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def decide(self, **body):
        return self.ok("/v1/decide", **body)

    def stream_of(self, path, **body):
        reply = self.post(path, json={**body, "stream": True})
        assert reply.status_code == 200, reply.text
        return chunks_of(reply.text)

    def both_ways(self, path, **body):
        """The choices of a reply, checked to be what its stream adds up to."""
        whole = self.ok(path, **body)
        chunks = self.stream_of(path, **body, stream_options={"include_usage": True})
        choices = [essence(choice) for choice in whole["choices"]]
        assert added_up(chunks) == choices
        for count in ("prompt_tokens", "completion_tokens", "completion_tokens_details"):
            assert chunks[-1]["usage"][count] == whole["usage"][count]
        return choices

    def await_log(self, text, count):
        """Waits until the log has `text` that often."""
        until(lambda: self.logged(text) >= count, f"{text!r} logged {count} times", step=0.05)

    def logged(self, text):
        return self.log.read_text().count(text)

    def watched_at(self, what):
        """The address of the `dashboard` or the `metrics`, as the server announced it."""
        return re.search(rf"is ready on .*{what}: ([^ ,)]+)", self.log.read_text())[1]

    def from_ray(self, url):
        token = (Path.home() / ".ray/auth_token").read_text().strip()
        return self.get(url, headers={"authorization": f"Bearer {token}"}).raise_for_status()

    def details(self):
        """The deployments, as the Ray dashboard has them."""
        reply = self.from_ray(f"{self.watched_at('dashboard')}/api/serve/applications/")
        return reply.json()["applications"]["bicameral"]["deployments"]

    def family(self):
        return [own := psutil.Process(self.process.pid), *own.children(recursive=True)]

    def controller(self):
        serve = self.from_ray(f"{self.watched_at('dashboard')}/api/serve/applications/").json()
        # Its log is named for its process.
        pid = re.search(r"(\d+)\.log", serve["controller_info"]["log_file_path"])[1]
        return psutil.Process(int(pid))

    def replicas(self, deployment, state="RUNNING"):
        return [one for one in self.details()[deployment]["replicas"] if one["state"] == state]

    def samples(self):
        families = text_string_to_metric_families(self.from_ray(self.watched_at("metrics")).text)
        return [sample for family in families for sample in family.samples]

    @contextmanager
    def impatient_client(self, path, **body):
        """Sends a request, and hangs up on the way out."""
        payload = json.dumps(body).encode()
        head = f"POST {path} HTTP/1.1\r\nhost: x\r\ncontent-type: application/json\r\n"
        head += f"authorization: {self.headers.get('authorization', 'none')}\r\n"
        with socket.create_connection(("127.0.0.1", self.base_url.port)) as connection:
            connection.sendall(f"{head}content-length: {len(payload)}\r\n\r\n".encode() + payload)
            yield

    def refusal(self, path, status, **body):
        reply = self.post(path, json=body)
        assert reply.status_code == status, reply.text
        error = reply.json()["error"]
        assert error["code"] == status
        return error


@contextmanager
def running(command, url, log, is_ready, env=None, cwd=None):
    """On the way out, sends Ctrl-C and checks that it ended every process."""
    with log.open("w") as output:
        process = subprocess.Popen(
            command, stdout=output, stderr=subprocess.STDOUT, env=clean_environment(env), cwd=cwd
        )
    try:
        deadline = time.monotonic() + START_SECONDS
        while not is_ready():
            assert process.poll() is None, log.read_text()[-6000:]
            assert time.monotonic() < deadline, log.read_text()[-6000:]
            time.sleep(0.5)
        with Server(url, process, log) as server:
            yield server
    finally:
        if process.poll() is None:
            family = [parent := psutil.Process(process.pid), *parent.children(recursive=True)]
            # Under make, the server is a child that a terminal's Ctrl-C would reach too.
            (family[1] if parent.name() == "make" else parent).send_signal(signal.SIGINT)
            assert _end(family) == []


def _end(family):
    """Waits for the processes, then kills and names those that stayed."""
    deadline = time.monotonic() + 90
    while (left := list(filter(lives, family))) and time.monotonic() < deadline:
        time.sleep(0.2)
    names = [member.name() for member in left]
    for member in left:
        member.kill()
    return names


def lives(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def running_graph(folder, args, env=None, cwd=None, port=None):
    port, log = port or free_port(), folder / "server.log"
    command = serve_command(
        write_config(folder, {"state_dir": str(folder / "state"), **args}, port)
    )
    url = f"http://127.0.0.1:{port}"
    return running(command, url, log, lambda: "Bicameral is ready" in log.read_text(), env, cwd)
