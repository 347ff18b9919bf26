"""Runs a page's commands as a reader would, and checks the replies that it shows."""

import json
import subprocess
import sys

from bicameral.client.transport import DEFAULT_URL
from tests.support.manual import ROOT, code_blocks
from tests.support.server import clean_environment

_NEXT = "--- the next block ---"


def follow(page, url, folder, renamed=()):
    """Without the blocks that install or start a server. Returns each block's output."""
    (folder / ".venv").symlink_to(sys.prefix)
    (folder / "benchmarks").symlink_to(ROOT / "benchmarks")
    blocks = [one for one in code_blocks(page) if not one[1].startswith(("make ", "uv tool "))]
    commands = [text for language, text in blocks if language == "sh"]
    script = f"echo '{_NEXT}'\n".join(commands)
    for name, stand_in in renamed:
        script = script.replace(name, stand_in)
    for line in script.replace("\\\n", "").splitlines():
        assert "bicameral " not in line or "--url" in line, "it would call the default port"
    command = ["bash", "-euo", "pipefail", "-c", script.replace(DEFAULT_URL, url)]
    run = subprocess.run(command, cwd=folder, env=clean_environment(), capture_output=True)
    assert run.returncode == 0, (run.stdout + run.stderr).decode()[-4000:]

    outputs, ran = run.stdout.decode().split(f"{_NEXT}\n"), 0
    for language, text in blocks:
        ran += language == "sh"
        if language == "json":
            shown, reply = json.loads(text), json.loads(outputs[ran - 1].splitlines()[-1])
            assert {key: reply.get(key) for key in shown} == shown
    return outputs
