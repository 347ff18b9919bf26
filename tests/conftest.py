import importlib
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from hypothesis import settings

from bicameral.config.environment import set_local_environment

set_local_environment()
pytest.register_assert_rewrite("tests.support")
importlib.import_module("tests.support.server")  # It notes the environment while that is clean.
importlib.import_module("bicameral.backend")  # It sets what vLLM reads as a test imports that.
# As in a replica, where Ray limits them. Idle BLAS threads spin, and starve a fit at low priority.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def tiny_models(tmp_path_factory):
    """Builds the tiny models and adapters, each once."""
    from tests.support.tiny_models import TinyModels

    return TinyModels(tmp_path_factory.mktemp("models"))


@pytest.fixture
def host():
    """A picture server of our own, as 127.0.0.1 and as localhost, and the paths asked of it."""
    from tests.support.pictures import png

    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            elsewhere = f"http://localhost:{server.server_port}/red"
            target = {"/near": "/red", "/far": elsewhere}.get(self.path)
            self.send_response(302 if target else 200)
            self.send_header("location", target)
            self.end_headers()
            self.wfile.write(png("red"))

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}", asked
        server.shutdown()
