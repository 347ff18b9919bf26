import importlib

import pytest
from hypothesis import settings

from bicameral.environment import stay_local

stay_local()
pytest.register_assert_rewrite("tests.support")
importlib.import_module("tests.support.server")  # It notes the environment while that is clean.

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def workshop(tmp_path_factory):
    """Builds the tiny models and adapters, each once."""
    from tests.support.workshop import Workshop

    return Workshop(tmp_path_factory.mktemp("models"))
