from types import SimpleNamespace

import pytest

from bicameral.backend.patching import overrides, patch, patched
from bicameral.errors import ConfigError


class Runner:
    def prepare(self, batch, counts):
        return "theirs"


def test_a_patch_gives_the_original_and_a_temporary_one_puts_it_back():
    runner = Runner()
    with patched(runner, "prepare", lambda *_: "ours", ["batch", "counts"]) as original:
        assert (runner.prepare(1, 2), original(1, 2)) == ("ours", "theirs")
    assert runner.prepare(1, 2) == "theirs"


def test_a_target_that_has_moved_is_named_and_left_alone():
    owner = SimpleNamespace()
    with pytest.raises(ConfigError, match=r"SimpleNamespace\.limit is gone"):
        patch(owner, "limit", 1)
    assert not hasattr(owner, "limit")
    with pytest.raises(ConfigError, match=r"takes \(batch, counts\), not \(counts\)"):
        patch(Runner(), "prepare", None, ["counts"])


@pytest.mark.parametrize("methods", [{"prepare_inputs": []}, {"prepare": ["counts", "batch"]}])
def test_an_override_of_nothing_is_refused(methods):
    with pytest.raises(ConfigError, match=r"Runner\.prepare"):
        overrides(**methods)(type("Ours", (Runner,), dict.fromkeys(methods)))
