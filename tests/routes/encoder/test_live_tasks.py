"""Tasks that are fitted on the running server, with the real encoder."""

import asyncio
import csv
import json
import subprocess
import sys

import numpy as np
import openai
import pytest
import torch
import typesafe_sdk
from safetensors.numpy import load
from transformers import AutoModel, AutoTokenizer

from bicameral.client import Client
from tests.support.files import UPLOADS
from tests.support.models import EMBEDDER
from tests.support.reference import softmax
from tests.support.replies import says
from tests.support.server import bicameral, write_config
from tests.support.tasks import TEAMS, TICKETS, TRAFFIC

QUESTION = "Who should answer this ticket?"


@pytest.fixture(scope="module")
def client(server):
    with Client(server.url) as client:
        yield client


@pytest.fixture(scope="module")
def tickets(server, client, tmp_path_factory):
    """The task `tickets`, and a file of traffic for it."""
    options = ["--url", server.url, "--features", "encoder", "--none-label", "none", "--json"]
    version = json.loads(bicameral("fit", TICKETS, "--question", QUESTION, *options).stdout)
    assert (version["task"], version["live"], version["calibrated"]) == ("tickets", True, True)
    assert len(version["revision"]) == 40
    with (path := tmp_path_factory.mktemp("traffic") / "traffic.csv").open("w") as file:
        csv.writer(file).writerows([("text", "label"), *TRAFFIC])
    return path


@torch.no_grad()
def reference_embedding(text):
    """Mean pooling over each of as few equal windows as hold the text, by `transformers`."""
    tokenizer, model = AutoTokenizer.from_pretrained(EMBEDDER), AutoModel.from_pretrained(EMBEDDER)
    ids = tokenizer(text, add_special_tokens=False, split_special_tokens=True)["input_ids"]
    total = 0
    for part in np.array_split(ids, -(-len(ids) // 254)):
        window = torch.tensor([[tokenizer.cls_token_id, *part, tokenizer.sep_token_id]])
        mean = model(window).last_hidden_state[0].mean(0)
        total = total + window.shape[1] * mean / mean.norm()
    return (total / total.norm()).numpy()


def test_a_text_that_the_encoder_cannot_read_is_not_taken_for_an_emoji_row(client):
    client.put_task("emoji", question="Do they agree?")
    client.add_rows("emoji", UPLOADS / "emoji.csv")
    version = client.fit("emoji", features="encoder", promote=True)
    assert version.unreadable_rows == (0 if version.ngrams else 1)
    said = [("yes please", "agree"), ("no thanks", "refuse")]
    traffic = [(f"{text}, {number}", label) for number in range(9) for text, label in said]
    assert client.certify("emoji", 1, traffic, max_error=0.2).coverage == 1
    for answer in client.decide_batch(["👎", "👎!", "ไม่เห็นด้วย"], task="emoji"):
        assert (answer.out_of_scope, answer.not_accepted) == (1, "out_of_scope")
    client.delete_task("emoji")


def test_an_encoder_task_equals_transformers_and_reads_a_long_text_to_its_end(client, tickets):
    head = load(client.download("tickets", 1)[1])
    filler = "Good morning, and I hope that you are well. " * 26
    texts = [
        "Where is my package?",
        "a [SEP] b",
        filler + "My parcel is lost in the post. " * 30,
        filler,
    ]
    answers = client.decide_batch(texts, task="tickets")
    for text, answer in zip(texts, answers, strict=True):
        vector = reference_embedding(text)
        assert answer.probabilities == pytest.approx(
            softmax(head["weight"] @ vector + head["bias"]), abs=1e-4
        )
        assert answer.out_of_scope == pytest.approx(1 - (head["in_scope"] @ vector).max(), abs=1e-4)
    assert [one.choice == "delivery" for one in answers[2:]] == [True, False]
    assert (answers[0].choice, answers[0].encoder) == ("delivery", EMBEDDER)


def test_a_decision_passes_a_fits_texts_and_a_large_batch(server):
    encoder, ended = server.graph._encoders.load(server.graph.config.encoder.name), []

    async def encode(name, count, background):
        await encoder.encode(["a few words"] * count, background)
        ended.append(name)

    async def race():
        large = asyncio.gather(encode("fit", 2000, True), encode("batch", 2000, False))
        while len(encoder._jobs) < 2 and not ended:
            await asyncio.sleep(0.001)
        await asyncio.gather(large, encode("one", 1, False))

    server.run(race())
    assert ended == ["one", "batch", "fit"]


def test_every_client_reaches_it_and_is_told_what_was_accepted(server, client, tickets, tmp_path):
    def run(*arguments, status=0):
        return bicameral(*arguments, "--url", server.url, cwd=tmp_path, status=status).stdout

    assert "at least 55 rows" in run(
        "tasks", "certify", "tickets", tickets, "--max-error=0.05", status=1
    )
    found = json.loads(run("tasks", "certify", "tickets", tickets, "--max-error=0.1", "--json"))
    assert found["coverage"] == 0.8
    state, criteria = TRAFFIC[1][0], dict.fromkeys(TEAMS)
    sdk = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none")
    chat = {"model": "task/tickets", "messages": [*says("You took my money"), *says(state)]}
    reply = sdk.chat.completions.create(**chat)
    assert (reply.choices[0].message.content, reply.decision["accepted"]) == ("delivery", True)
    with sdk.chat.completions.stream(**chat, stream_options={"include_usage": True}) as stream:
        whole = stream.get_final_completion()
    assert (whole.choices[0].message.content, whole.usage) == ("delivery", reply.usage)
    question = {"type": "choice", "instructions": QUESTION}
    asked = [question | {"choices": [{"value": team} for team in TEAMS]}]
    (answer,) = sdk.decisions.create(model=EMBEDDER, input=state, questions=asked).answers
    assert (answer.choice, answer.accepted) == ("delivery", True)
    questions = {"q": question | {"criteria": criteria}}
    typesafe = typesafe_sdk.TypeSafeClient(base_url=server.url, api_key="none")
    assert typesafe.system_one(state=state, questions=questions).answers["q"].choice == "delivery"
    assert server.ok("/v1/systemone", state=state, questions=questions)["answers"]["q"]["accepted"]

    run("decide", tickets, "--task", "tickets", "--out", "out.jsonl")
    rows = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert [row["accepted"] for row in rows] == [label != "none" for _, label in TRAFFIC]
    assert rows[4]["out_of_scope"] > rows[1]["out_of_scope"]
    (result,) = json.loads(run("eval", tickets, "--task", "tickets", "--json"))["results"].values()
    assert (result["rows"], result["accuracy"], result["out_of_scope_rows"]) == (32, 1, 8)
    assert (result["decidable"], result["certifiable"]) == (33 / 40, 0)
    assert result["out_of_scope_auroc"] == 1
    assert {one["label"] for one in result["mistakes"]} == {"(out of scope)"}
    assert sum(one["rows"] / one["precision"] for one in result["labels"]) == pytest.approx(40)
    assert "Error against coverage" in (tmp_path / "report.html").read_text()


def test_the_commands_move_roll_back_and_label_a_task(server, client, tickets, tmp_path):
    def run(*arguments):
        return json.loads(
            bicameral("tasks", *arguments, "--url", server.url, "--json", cwd=tmp_path).stdout
        )

    assert run("pull", "tickets", "--out", "moved")["rows"] == 60
    assert run("push", "moved")["live"]
    assert client.task("moved").max_error == client.task("tickets").max_error
    assert run("push", "moved", "--no-promote")["version"] == 2
    client.fit("moved", features="encoder")
    assert (run("promote", "moved")["live"], run("rollback", "moved")["live"]) == (3, 1)
    moved, first = (client.decide("Hello", task=name) for name in ("moved", "tickets"))
    assert (moved.probabilities, client.task("moved").rows) == (first.probabilities, 60)

    run("set", "moved", '{"log": {"days": 1}}')
    client.decide("\x1b[2J Hello", task="moved")
    shown = bicameral("tasks", "review", "moved", "--url", server.url).stdout
    assert ("Hello" in shown, "\x1b" in shown) == (True, False)
    assert run("feedback", shown.split()[0], "none")["agreed"] is False
    assert run("show", "moved")["rows_by_label"]["none"] == 1
    run("delete", "moved", "--yes")
    sources = {task["name"]: task["source"] for task in run("list")["tasks"]}
    assert sources == {"tickets": "registry"}


def test_a_fit_with_no_server_starts_no_language_model_and_gives_the_same_task(
    client, tickets, tmp_path
):
    write_config(tmp_path, {"models": [{"source": "absent"}], "encoder": {"source": EMBEDDER}}, 0)
    script = "import atexit, sys; atexit.register(lambda: print('vllm' in sys.modules))\n"
    script += "from bicameral.cli.main import main; main()"
    command = ["fit", TICKETS, "--question", QUESTION, "--out", "t", "--features", "encoder"]
    printed = subprocess.check_output(
        [sys.executable, "-c", script, *command], cwd=tmp_path, text=True
    )
    assert printed.endswith("False\n")
    here, there = (
        load((tmp_path / "t/head.safetensors").read_bytes()),
        load(client.download("tickets", 1)[1]),
    )
    assert here["weight"] == pytest.approx(there["weight"], abs=0.02)
