"""The README's install command, with each extra, into new environments outside the checkout."""

import json
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from bicameral.config.environment import free_port
from tests.support.models import SMOLLM
from tests.support.server import clean_environment, running
from tests.support.tasks import TEAM_QUESTION, TICKETS

ROOT = Path(__file__).parents[2]
DATA = ROOT / "benchmarks/data"
UV = Path(os.environ["UV"])
PARCEL = {"kind": "choice", "question": "What is this message about?"}
PARCEL |= {"options": ["billing", "delivery", "login"], "state": "My parcel has not arrived yet."}
OUTSIDE = {"PYTHONPATH": None}
ASK = """
import sys
from bicameral.client import Client
with Client(sys.argv[1]) as client:
    print(client.decide("The ATM took my card and did not give it back.", task="support").choice)
"""


def wheel(folder):
    subprocess.run([UV, "build", "--quiet", "--out-dir", folder, ROOT], check=True)
    return next(folder.glob("*.whl")).as_uri()


def git(_):
    return f"git+{ROOT.as_uri()}"


@dataclass
class Install:
    folder: Path

    def has(self, package):
        return any(self.folder.glob(f"lib/*/site-packages/{package}"))

    def megabytes(self):
        files = (path for path in self.folder.rglob("*") if not path.is_symlink())
        return sum(path.stat().st_size for path in files) / 1e6

    def run(self, *arguments, program="bicameral", status=0):
        command = [self.folder / "bin" / program, *arguments]
        env = clean_environment(OUTSIDE)
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done

    def serve(self, *flags):
        port, log = free_port(), self.folder / "server.log"
        command = [self.folder / "bin/bicameral", "serve", "--port", str(port), *flags]
        url = f"http://127.0.0.1:{port}"
        return running(command, url, log, lambda: "Bicameral is ready" in log.read_text(), OUTSIDE)


@pytest.fixture
def install(tmp_path, monkeypatch):
    (command,) = re.findall(r"^uv tool install .*", (ROOT / "README.md").read_text(), re.MULTILINE)
    monkeypatch.chdir(tmp_path)

    def with_extra(origin, extra=None):
        folder = tmp_path / (extra or "base")
        places = {"UV_TOOL_DIR": str(folder / "tools"), "UV_TOOL_BIN_DIR": str(folder / "bin")}
        places |= {"FROM": origin(folder / "dist"), "PATH": f"{UV.parent}:{os.environ['PATH']}"}
        own = command.replace("[cpu]", f"[{extra}]" if extra else "")
        subprocess.run(["bash", "-c", own], env=os.environ | places, check=True)
        installed = Install(folder / "tools/bicameral")
        assert installed.has("bicameral/py.typed")
        return installed

    return with_extra


@pytest.mark.parametrize("origin", [wheel, git])
def test_the_base_install_calls_a_server_that_has_no_vllm(install, origin):
    base, evaluator, light = install(origin), install(origin, "eval"), install(origin, "server")
    print(f"The base install takes {base.megabytes():.0f} MB")
    assert base.megabytes() < 150
    assert not any(map(evaluator.has, ["ray", "torch", "transformers"]))
    assert not light.has("vllm")
    assert "bicameral[server]" in base.run("serve", "--no-model", status=1).stderr
    assert "bicameral[cpu]" in light.run("serve", status=1).stderr

    with light.serve("--no-model") as server:
        url, test_rows = f"--url={server.url}", DATA / "test.csv"
        base.run("fit", DATA / "train.csv", "--task=support", "--question=What is it about?", url)
        base.run("tasks", "certify", "support", test_rows, "--max-error=0.2", url)
        reply = server.decide(
            task="support", state="The ATM took my card and did not give it back."
        )
        assert (reply["choice"], reply["accepted"]) == ("card swallowed", True)
        assert base.run("-c", ASK, server.url, program="python").stdout == "card swallowed\n"
        base.run("decide", test_rows, "--task=support", "--out=decided.csv", url)
        assert "card swallowed" in Path("decided.csv").read_text()
        assert "support" in base.run("tasks", "list", url).stdout
        assert json.loads(base.run("doctor", url, "--json").stdout)["ok"]

        evaluate = "eval", test_rows, "--task=support", "--json", url
        assert "bicameral[eval]" in base.run(*evaluate, status=1).stderr
        (result,) = json.loads(evaluator.run(*evaluate).stdout)["results"].values()
        assert result["accuracy"] > 0.8


@pytest.mark.parametrize(
    ("origin", "flags", "model"),
    [(wheel, [], "HuggingFaceTB/SmolLM2-360M-Instruct"), (git, ["--model", SMOLLM], SMOLLM)],
    ids=["wheel", "git"],
)
def test_an_install_serves_with_no_config_and_fits_a_task(install, origin, flags, model):
    whole = install(origin, "cpu")
    with whole.serve(*flags) as server:
        reply = server.decide(**PARCEL)
        assert (reply["model"], sum(reply["probabilities"])) == (model, pytest.approx(1))
        assert flags or reply["choice"] == "delivery"
        assert server.get("/console/main.js").status_code == 200
        fit = "fit", TICKETS, "--question", TEAM_QUESTION
        whole.run(*fit, "--features", "encoder", "--url", server.url)
        fitted = server.decide(task="tickets", state="Where is my package?")
        assert (fitted["choice"], fitted["calibrated"]) == ("delivery", True)
    print(reply)
