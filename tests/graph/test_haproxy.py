"""The script that Ray runs in place of HAProxy."""

import subprocess

import psutil

from bicameral.config.environment import free_port
from deployments.serve.haproxy import _wrapper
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
