"""Fitted tasks through HTTP, and the commands that use a running server."""

import csv
import json
import subprocess
import time

import numpy as np
import pytest
from safetensors.torch import load_file

from tests.support.models import SMOLLM
from tests.support.reference import Reference, softmax
from tests.support.server import BICAMERAL, bicameral
from tests.support.tasks import MOOD_TASK, TEAM_QUESTION, TICKETS, classifier_features

TEAMS = ["account", "billing", "delivery", "technical"]
UNSEEN = {
    "You took the payment two times.": "billing",
    "Where is my package?": "delivery",
    "The app shows an error and closes.": "technical",
    "I cannot remember my password.": "account",
}
STATE = "You took the payment two times."


@pytest.fixture(scope="module")
def smol():
    return Reference(SMOLLM)


def test_fit_compares_three_ways_and_keeps_the_best(tasks):
    report = json.loads((tasks.parent / "printed.json").read_text())
    compared = report["compared"]
    assert list(compared) == ["head", "prior", "examples"]
    assert report["chosen"] == min(compared, key=lambda name: compared[name]["log_loss"]) == "head"
    assert (report["held_out"]["rows"], compared["prior"]["rows"]) == (60, 44)
    assert report["held_out"]["accuracy"] > 0.7


@pytest.mark.parametrize(("state", "team"), UNSEEN.items())
def test_a_head_equals_transformers_and_is_right_on_new_rows(server, tasks, smol, state, team):
    head = load_file(tasks / "team/head.safetensors")
    expected = (
        head["weight"] @ classifier_features(smol, TEAM_QUESTION, state) + head["bias"]
    ).softmax(0)
    reply = server.decide(task="team", state=state)
    assert reply["probabilities"] == pytest.approx(expected.tolist(), abs=1e-3)
    assert (reply["choice"], reply["options"], reply["task"]) == (team, TEAMS, "team")
    assert (reply["calibrated"], reply["num_model_requests"]) == (True, 1)


def test_a_corrected_task_equals_transformers(server, smol):
    shown = [("What a day!", "happy"), ("It hurts.", "sad")]
    stock = smol.stock(
        "plain", "names", "question_first", STATE, MOOD_TASK["question"], ["happy", "sad"], shown
    )
    expected = softmax(np.log(stock) / 2 + [0.5, -0.25])
    assert server.decide(task="mood", state=STATE)["probabilities"] == pytest.approx(
        expected, abs=1e-3
    )


def test_the_same_question_finds_its_task_in_any_dialect_and_any_order(server):
    by_name = dict(
        zip(TEAMS, server.decide(task="team", state=STATE)["probabilities"], strict=True)
    )
    order = TEAMS[::-1]
    expected = pytest.approx([by_name[team] for team in order], abs=1e-5)
    asked = {"kind": "choice", "question": TEAM_QUESTION, "state": STATE}
    reply = server.decide(**asked, options=order)
    assert (reply["probabilities"], reply["task"]) == (expected, "team")
    question = {"type": "choice", "instructions": TEAM_QUESTION}
    reply = server.ok(
        "/v1/systemone",
        state=STATE,
        questions={"q": {**question, "criteria": dict.fromkeys(order)}},
    )
    assert (list(reply["answers"]["q"]["probabilities"].values()), reply["x_task"]) == (
        expected,
        {"q": "team"},
    )
    choices = [{"value": team} for team in order]
    answer = server.ok("/v1/decisions", input=STATE, questions=[{**question, "choices": choices}])[
        "answers"
    ][0]
    assert [one["probability"] for one in answer["probabilities"]] == expected
    assert "task" not in server.decide(**asked, options=TEAMS[:3])
    assert "task" not in server.decide(**asked, options=TEAMS, readout="names")


def test_an_unsure_task_thinks(server):
    reply = server.decide(
        task="team", state="Hello", thinking="auto", threshold=1, think_budget=4, debug=True
    )
    first, second = reply["thinking"]["system1"], reply["thinking"]["system2"]
    assert first == pytest.approx(
        server.decide(task="team", state="Hello")["probabilities"], abs=1e-5
    )
    assert reply["probabilities"] == pytest.approx(np.mean([first, second], axis=0))


@pytest.mark.parametrize(
    ("change", "status", "field"),
    [
        ({"task": "absent"}, 404, "task"),
        ({"model": "qwen"}, 404, "task"),
        ({"question": "Another?"}, 400, "task"),
        ({"options": ["a", "b"]}, 400, "task"),
        ({"readout": "letters"}, 400, "readout"),
    ],
)
def test_a_task_is_honoured_or_refused(server, change, status, field):
    assert server.refusal("/v1/decide", status, **{"task": "team", **change})["param"] == field


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_decide_writes_rows_back_in_order_with_formulas_as_text(server, tmp_path):
    lines = [
        "id;Text;choice",
        *(f"{i};{state};-1" for i, state in enumerate(UNSEEN)),
        "=1+1;@home;x",
        "5;;x",
    ]
    (tmp_path / "in.csv").write_text("\n".join(lines))
    run = bicameral(
        "decide", "in.csv", "--task", "team", "--url", server.url, "--json", cwd=tmp_path, status=1
    )
    assert json.loads(run.stdout) == {
        "out": "in.decided.csv",
        "rows": 6,
        "failed": 1,
        "resumed_at": 0,
        "encoding": "ascii",
    }
    rows = read_csv(tmp_path / "in.decided.csv")
    assert {row["Text"]: row["decided_choice"] for row in rows[:4]} == UNSEEN
    expected = server.decide(task="team", state=STATE)["probabilities"]
    assert [float(rows[0][f"decided_p({team})"]) for team in TEAMS] == pytest.approx(
        expected, abs=1e-4
    )
    assert (rows[0]["choice"], rows[4]["id"], rows[4]["Text"]) == ("-1", "'=1+1", "'@home")
    assert rows[5]["decided_error"] == "row 7: text is empty"
    again = bicameral(
        "decide", "in.csv", "--task", "team", "--url", server.url, cwd=tmp_path, status=1
    )
    assert "--overwrite" in again.stderr


def test_a_killed_run_resumes_with_no_row_lost_or_doubled(server, tmp_path):
    (tmp_path / "in.jsonl").write_text("".join(f'{{"text": "item {i}"}}\n' for i in range(120)))
    arguments = [
        "decide",
        "in.jsonl",
        "--url",
        server.url,
        "--model",
        "qwen",
        "--kind",
        "noul",
        "--question",
        "Red?",
    ]
    out = tmp_path / "in.decided.jsonl"
    with subprocess.Popen([BICAMERAL, *arguments, "--concurrency", "1"], cwd=tmp_path) as first:
        while not out.exists() or out.read_bytes().count(b"\n") < 10:
            assert first.poll() is None
            time.sleep(0.01)
        first.kill()
    with out.open("ab") as file:
        file.write(b'{"text": "half a li')
    assert (
        "another file or question"
        in bicameral(*arguments[:-1], "Blue?", cwd=tmp_path, status=1).stderr
    )
    assert 9 <= json.loads(bicameral(*arguments, "--json", cwd=tmp_path).stdout)["resumed_at"] < 120
    rows = [json.loads(line) for line in out.read_text().splitlines()]
    assert [row["text"] for row in rows] == [f"item {i}" for i in range(120)]
    expected = server.decide(model="qwen", kind="noul", question="Red?", state="item 119")[
        "probabilities"
    ]
    assert list(rows[-1]["probabilities"].values()) == pytest.approx(expected, abs=1e-4)
    assert sorted(path.name for path in tmp_path.iterdir()) == [out.name, "in.jsonl"]


def served_loss(server, rows, **fields):
    asked = {"kind": "choice", "question": "<b>Team?", "options": TEAMS, **fields}
    replies = [server.decide(state=row["text"], **asked)["probabilities"] for row in rows]
    return -np.mean(
        [np.log(p[TEAMS.index(row["label"])]) for p, row in zip(replies, rows, strict=True)]
    )


def test_eval_compares_variants_and_writes_a_report(server, tmp_path):
    options = (
        f"--url {server.url} --model random --limit 8 --thinking --think-budget 3 --json".split()
    )
    variants = ["--readout", "names,letters", "--layout", "state_first,question_first"]
    run = bicameral("eval", TICKETS, "--question", "<b>Team?", *options, *variants, cwd=tmp_path)
    results = json.loads(run.stdout)["results"]
    assert len(results) == 4
    result = results["letters, state_first"]
    expected = served_loss(
        server, read_csv(TICKETS)[:8], model="random", readout="letters", layout="state_first"
    )
    assert result["log_loss"] == pytest.approx(expected, abs=1e-3)
    asked = {"kind": "choice", "question": "<b>Team?", "model": "random", "readout": "letters"}
    asked["layout"], texts = "state_first", [row["text"] for row in read_csv(TICKETS)[:8]]
    given, turned = (
        [server.decide(**asked, state=text, options=order) for text in texts]
        for order in (TEAMS, TEAMS[::-1])
    )
    changed = [a["choice"] != b["choice"] for a, b in zip(given, turned, strict=True)]
    assert result["reversed_choices_changed"] == np.mean(changed) > 0
    mass = np.median([one["label_mass"] for one in given])
    assert result["median_label_mass"] == pytest.approx(mass, rel=1e-3)
    assert "Warning (letters, state_first)" in run.stderr
    never, always = result["thresholds"][0], result["thresholds"][-1]
    assert (never["mean_tokens"], never["log_loss"], always["mean_tokens"]) == (
        0,
        result["log_loss"],
        3,
    )
    page = (tmp_path / "report.html").read_text()
    assert "&lt;b&gt;Team?" in page
    assert page.count("<img") == 3


def test_calibrate_builds_on_the_served_temperature_and_keeps_other_kinds(server, tmp_path):
    (tmp_path / "calibration.json").write_text('{"per_kind": {"noul": 3.0}, "note": "mine"}')
    options = f"--url {server.url} --model qwen --thinking --think-budget 2 --json".split()
    result = json.loads(
        bicameral("calibrate", TICKETS, "--question", "Team?", *options, cwd=tmp_path).stdout
    )
    saved = json.loads((tmp_path / "calibration.json").read_text())
    assert (saved["per_kind"], saved["note"]) == (
        {"noul": 3.0, "score": 1.3, "choice": result["temperature"]},
        "mine",
    )
    served = server.get("/v1/decide/info?model=qwen").json()["conditions"]
    assert saved["conditions"] == {"score": served, "choice": served}
    # This head knows nothing of tickets, so the best that it can do is to say so.
    assert result["temperature"] > 1.9
    assert result["held_out"]["log_loss"] < min(result["before"]["log_loss"], np.log(4) + 0.05)
    assert result["advice"] == {"thinking": "off"}
