"""The README's install command, into new environments outside the checkout."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from bicameral.config.environment import free_port
from tests.support.models import SMOLLM
from tests.support.server import running
from tests.support.tasks import TEAM_QUESTION, TICKETS

ROOT = Path(__file__).parents[2]
UV = Path(os.environ["UV"])
PARCEL = {"kind": "choice", "question": "What is this message about?"}
PARCEL |= {"options": ["billing", "delivery", "login"], "state": "My parcel has not arrived yet."}


def wheel(folder):
    subprocess.run([UV, "build", "--quiet", "--out-dir", folder, ROOT], check=True)
    return next(folder.glob("*.whl")).as_uri()


@pytest.mark.parametrize(
    ("origin", "flags", "model"),
    [
        (wheel, [], "HuggingFaceTB/SmolLM2-360M-Instruct"),
        (lambda _: f"git+{ROOT.as_uri()}", ["--model", SMOLLM], SMOLLM),
    ],
    ids=["wheel", "git"],
)
def test_an_install_serves_with_no_config_and_fits_a_task(
    tmp_path, monkeypatch, origin, flags, model
):
    (command,) = re.findall(r"^uv tool install .*", (ROOT / "README.md").read_text(), re.MULTILINE)
    places = {"UV_TOOL_DIR": str(tmp_path / "tools"), "UV_TOOL_BIN_DIR": str(tmp_path / "bin")}
    places |= {"FROM": origin(tmp_path / "dist"), "PATH": f"{UV.parent}:{os.environ['PATH']}"}
    monkeypatch.chdir(tmp_path)
    subprocess.run(["bash", "-c", command], env=os.environ | places, check=True)
    assert len(list(tmp_path.glob("tools/bicameral/lib/*/site-packages/bicameral/py.typed"))) == 1

    port, log = free_port(), tmp_path / "server.log"
    serve = [tmp_path / "bin/bicameral", "serve", "--port", str(port), *flags]
    url = f"http://127.0.0.1:{port}"
    with running(serve, url, log, lambda: "Bicameral is ready" in log.read_text()) as server:
        reply = server.decide(**PARCEL)
        assert (reply["model"], sum(reply["probabilities"])) == (model, pytest.approx(1))
        assert flags or reply["choice"] == "delivery"
        assert server.get("/console/main.js").status_code == 200
        fit = [tmp_path / "bin/bicameral", "fit", TICKETS, "--question", TEAM_QUESTION]
        subprocess.run([*fit, "--features", "encoder", "--url", url], check=True)
        fitted = server.decide(task="tickets", state="Where is my package?")
        assert (fitted["choice"], fitted["calibrated"]) == ("delivery", True)
    print(reply)
