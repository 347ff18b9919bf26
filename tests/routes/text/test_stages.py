"""Stages and the shortlist on the real encoder and engines, and through the commands."""

import asyncio
import csv
import json
from dataclasses import replace

import numpy as np
import pytest

from bicameral.client import Client
from bicameral.decision.reader import Generation
from bicameral.model.prompt import Tokens
from bicameral.steering.settings import Controls
from tests.support.models import SMOLLM
from tests.support.reference import Reference, softmax
from tests.support.server import bicameral
from tests.support.tasks import TEAMS, TICKETS, TRAFFIC

QUESTION = "Who should see this?"
VAGUE = "Something is odd since Tuesday."
THOUGHT = {"think_budget": 6, "nowait": True, "steering": {"strength": 0.5}, "early_exit": True}
STAGES = [
    "encoder",
    {"stage": "model", "shortlist": 3, "examples": 1, "threshold": 0.9, "trial_rows": 12},
    {"stage": "thinking", "model": "qwen", "threshold": 1, "trial_rows": 12, **THOUGHT},
]


@pytest.fixture(scope="module")
def staged(server, tmp_path_factory):
    """The folder in which the command ran, and what it printed."""
    folder = tmp_path_factory.mktemp("stages")
    flags = ["--task", "staged", "--question", QUESTION, "--url", server.url, "--plot", "cost.png"]
    printed = bicameral("fit", TICKETS, "--stages", json.dumps(STAGES), *flags, cwd=folder).stdout
    yield folder, printed
    server.delete("/v1/tasks/staged")


def test_the_command_shows_each_stage_and_plots_error_against_cost(staged):
    folder, printed = staged
    assert all(word in printed for word in ("encoder", "smol", "qwen", "Error against cost"))
    assert (folder / "cost.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.usefixtures("staged")
def test_the_model_stage_equals_transformers_and_the_thought_has_its_settings(server):
    reply = server.decide(task="staged", state=VAGUE, debug=True)
    first, second, _ = (np.array(stage["probabilities"]) for stage in reply["stages"])
    record = server.get("/v1/tasks/staged/versions/1/files").json()["task"]["stages"]
    shown, weights = sorted(np.argsort(-first)[:3]), record["stages"][0]["weights"]
    rows = [(text, TEAMS[answer]) for text, answer in record["examples"] if answer in shown]
    vectors = server.run(
        server.graph.encode(
            server.graph.config.encoder.source, [VAGUE, *(text for text, _ in rows)]
        )
    ).vectors
    example, options = rows[np.argmax(vectors[1:] @ vectors[0])], [TEAMS[i] for i in shown]
    own = Reference(SMOLLM).stock(
        "plain", "names", "question_first", VAGUE, QUESTION, options, [example]
    )
    scores = weights["earlier"] * np.log(first[shown] + 1e-6) + np.array(weights["bias"])[shown]
    scores += weights["own"] * np.log(np.array(own) + 1e-6)
    assert weights["own"] > 0
    assert second[shown] == pytest.approx(first[shown].sum() * np.array(softmax(scores)), abs=1e-3)
    thinking = reply["thinking"]
    assert (reply["stage"], thinking["model"], thinking["budget"]) == ("thinking", "qwen", 6)
    assert (reply["steering"]["strength"], reply["nowait"]) == (0.5, True)


def test_certify_eval_and_decide_agree_on_each_rows_stage(server, staged):
    folder, flags = staged[0], ["--task", "staged", "--url", server.url, "--json"]
    with (folder / "traffic.csv").open("w") as file:
        csv.writer(file).writerows([("text", "label"), *TRAFFIC[:15], (VAGUE, "technical")])
    with Client(server.url) as client:
        client.put_task("staged", none_label="none")
        certificate = client.certify("staged", 1, folder / "traffic.csv", max_error=0.5)
    certified = {one.stage: one.answered for one in certificate.stages if one.answered}
    evaluated = json.loads(bicameral("eval", "traffic.csv", *flags, cwd=folder).stdout)
    stages = evaluated["results"]["task staged"]["stages"]
    assert certified == {one["stage"]: one["rows"] for one in stages}
    bicameral("decide", "traffic.csv", *flags, cwd=folder)
    with (folder / "traffic.decided.csv").open(encoding="utf-8-sig") as file:
        decided = [row["stage"] for row in csv.DictReader(file)]
    assert certified == {stage: decided.count(stage) for stage in decided}
    assert certified.keys() == {"encoder", "thinking"}


def test_a_jobs_thoughts_leave_a_live_one_its_slot(server):
    reader = server.engines["random"].reader
    short = Generation(Tokens([5, 6, 7]), 2, 4, "never", 0, Controls(), False)

    async def beside_a_job():
        held = 0
        while not reader._background_thoughts.locked():
            await reader._background_thoughts.acquire()
            held += 1
        waiting = asyncio.create_task(reader.generate(replace(short, background=True)))
        live = await reader.generate(short)
        waited = not waiting.done()
        for _ in range(held):
            reader._background_thoughts.release()
        return live.ids, (await waiting).ids, waited

    live, background, waited = server.run(beside_a_job())
    assert (background, waited) == (live, True)


def test_with_the_shortlist_a_small_model_gets_a_choice_from_the_names_alone(server):
    options = ["exchange_rate", "card_swallowed", "lostOrStolenPhone", "age limit", "top up failed"]
    asked = {"type": "choice", "instructions": "What is it?", "criteria": dict.fromkeys(options)}
    for state, right in [("The ATM ate my card.", 1), ("A thief took my mobile.", 2)]:
        body = {"model": "smol", "state": state, "questions": {"q": asked}, "shortlist": 3}
        reply = server.ok("/v1/systemone", **body)
        assert reply["answers"]["q"]["choice"] == options[right]
        assert right in reply["x_shortlist"]["q"]["options"]
