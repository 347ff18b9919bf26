"""What a release offered is still there. tests/graph/test_releases.py replays its answers."""

import json

import pytest

from bicameral.api.check_config import checked_config
from bicameral.config.serve_config import application_args, read_config
from tests.support.interface import RELEASES, current_names

each_release = pytest.mark.parametrize("release", sorted(RELEASES.iterdir()), ids=lambda f: f.name)

REMOVED = ["bicameral fit --compare", "bicameral fit --no-compare"]
"""The released names that were removed on purpose, as names.json spells them."""


@each_release
def test_every_command_flag_key_route_and_metric_still_exists(release):
    released, current = json.loads((release / "names.json").read_text()), current_names()
    gone = {kind: set(names) - {*current[kind], *REMOVED} for kind, names in released.items()}
    assert gone == {kind: set() for kind in current}


@pytest.mark.parametrize("name", REMOVED)
def test_a_removed_name_is_gone_and_the_changelog_names_it(name):
    assert name not in {one for names in current_names().values() for one in names}
    assert f"`{name}`" in (RELEASES.parents[1] / "CHANGELOG.md").read_text()


@each_release
def test_its_config_tasks_and_calibration_open_unchanged(release, monkeypatch):
    monkeypatch.chdir(release)
    (args,) = application_args(read_config(release / "serve_config.yaml"))
    assert checked_config(args).models[0].decide.tasks == release / "tasks"
