"""The commands, where only the base package's dependencies can be imported."""

import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions, requires
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
SERVER = ("deployments", "bicameral.api", "bicameral.backend")
NOWHERE = "--url=http://127.0.0.1:1"
# Python takes a None in sys.modules for a module that is not installed.
WITHOUT = """
import sys
sys.modules.update(dict.fromkeys(sys.argv.pop(1).split(",")))
from bicameral.cli.main import main
main()
"""


def installed_by(requirements):
    found, waiting = {"bicameral"}, list(map(Requirement, requirements))
    while waiting:
        wanted = waiting.pop()
        name = canonicalize_name(wanted.name)
        if name not in found and (not wanted.marker or wanted.marker.evaluate({"extra": ""})):
            found.add(name)
            waiting += map(Requirement, requires(name) or ())
    return found


@pytest.fixture(scope="module")
def not_in_base():
    base = installed_by(PROJECT["dependencies"])
    return [
        module
        for module, owners in packages_distributions().items()
        if base.isdisjoint(map(canonicalize_name, owners)) and module not in sys.stdlib_module_names
    ]


def run_without(modules, *arguments, cwd=None):
    command = [sys.executable, "-c", WITHOUT, ",".join(modules), *arguments]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True)


def test_help_imports_none_of_the_server(not_in_base):
    run = run_without([*not_in_base, *SERVER], "--help")
    assert (run.returncode, run.stderr) == (0, "")
    assert {"ray", "torch", "transformers", "numpy"} < set(not_in_base)


@pytest.mark.parametrize(
    ("arguments", "install"),
    [
        (["serve"], "bicameral[cpu] or bicameral[gpu]"),
        (["serve", "--no-model"], "bicameral[server]"),
        (["eval", "a.csv"], "bicameral[eval]"),
        (["decide", "a.parquet", "--question=Is it?", "--kind=noul", NOWHERE], "bicameral[eval]"),
    ],
)
def test_a_command_that_lacks_its_extra_names_it(not_in_base, tmp_path, arguments, install):
    (tmp_path / "a.parquet").write_bytes(b"PAR1")
    run = run_without(not_in_base, *arguments, cwd=tmp_path)
    (line,) = run.stderr.splitlines()
    assert (run.returncode, f"install {install}" in line) == (1, True), line
