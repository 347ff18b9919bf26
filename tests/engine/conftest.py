import pytest

from tests.support.forkserver import warm_up


@pytest.fixture(scope="package", autouse=True)
def fork_server():
    """It imports vLLM on one core while the first test does so on the other."""
    warm_up()
