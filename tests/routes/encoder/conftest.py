"""A server with the real encoder and no language model."""

import pytest

from tests.support.local_graph import local_server
from tests.support.models import EMBEDDER


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    state = tmp_path_factory.mktemp("encoder") / "state"
    with local_server({"encoder": {"source": EMBEDDER}, "state_dir": state}) as graph:
        yield graph
