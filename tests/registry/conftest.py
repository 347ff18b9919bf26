import pytest

from tests.support.postgres import running_postgres
from tests.support.task_graph import task_graph


@pytest.fixture(scope="package")
def postgres():
    with running_postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request):
    """The variables that select it."""
    if request.param == "sqlite":
        return {}
    return {"BICAMERAL_DATABASE_URL": request.getfixturevalue("postgres").new_database()}


@pytest.fixture
async def stored(database, tmp_path):
    """A graph on each database."""
    async with task_graph(tmp_path, database) as graph:
        yield graph


@pytest.fixture
async def graph(tmp_path):
    async with task_graph(tmp_path) as graph:
        yield graph
