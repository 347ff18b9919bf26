import json
import subprocess
import sys
from pathlib import Path


def unmet_requirements(url, folder, *options):
    """Runs `jevcompat` against our own server. Returns the status of each that did not pass."""
    report = folder / "jevcompat.json"
    command = [Path(sys.executable).with_name("jevcompat"), "test", url, "--json", report, *options]
    run = subprocess.run(command, capture_output=True, text=True)
    results = json.loads(report.read_text())["results"]
    assert len(results) == 48
    assert run.returncode == 0, run.stdout
    return {result["id"]: result["status"] for result in results if result["status"] != "pass"}
