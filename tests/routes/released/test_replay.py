"""Release 5fe0b77's config, database and folder open whole, and give its recorded replies."""

import shutil
import sqlite3
from contextlib import chdir, closing

import pytest

from bicameral.client import Client
from bicameral.config.serve_config import application_args, read_config
from bicameral.errors import Conflict
from tests.support.interface import RELEASES
from tests.support.local_graph import local_server
from tests.support.replay import each_exchange, replay

RELEASE = RELEASES / "5fe0b77"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = shutil.copytree(RELEASE, tmp_path_factory.mktemp("released") / "copy")
    (args,) = application_args(read_config(folder / "serve_config.yaml"))
    with chdir(folder), local_server(args) as graph:
        yield graph


@each_exchange(RELEASE)
def test_every_recorded_field_has_its_value(server, exchange):
    replay(server, exchange)


def test_its_task_keeps_its_certificate_log_and_history_and_goes_on(server):
    address = f"{(RELEASE / 'state/tasks.db').as_uri()}?immutable=1"
    with closing(sqlite3.connect(address, uri=True)) as old:
        counts = [
            old.execute(f"SELECT count(*) FROM {t}").fetchone()[0] for t in ("rows", "decisions")
        ]
    with Client(server.url) as client:
        task = client.task("intents")
        assert [task.rows + client.task("happy").rows, task.logged] == counts
        assert (task.accepts, task.previous, task.test_rows) == (True, 1, 0)
        with pytest.raises(Conflict, match="would accept nothing"):
            client.fit("intents", features="encoder", promote=True)
        trained = [(row.state.upper() + " !", row.label) for row in client.rows("intents")[:50]]
        with pytest.raises(Conflict, match="was fitted to all 50"):
            client.certify("intents", 2, trained)
        assert client.rollback("intents").accepts
