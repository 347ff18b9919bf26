"""A task that answers in stages, with its Engine killed under load."""

import os
import signal

from bicameral.client import Client
from tests.support.load import load, tiny_model
from tests.support.models import EMBEDDER
from tests.support.server import running_graph, until
from tests.support.tasks import TICKETS, TRAFFIC

EASY, VAGUE = "I cannot remember my password.", "Something is odd since Tuesday."


def test_every_decision_is_answered_and_none_is_accepted_that_needed_the_engine(
    tiny_models, tmp_path
):
    args = {"models": [tiny_model(tiny_models)], "encoder": {"source": EMBEDDER, "cpu_threads": 1}}
    with running_graph(tmp_path, args) as server, Client(server.url) as client:
        client.put_task("team", question="Which team?")
        client.add_rows("team", TICKETS)
        stages = ["encoder", {"stage": "model", "threshold": 0.9, "examples": 0}]
        client.fit("team", stages=stages, promote=True)
        rows = [row for row in TRAFFIC if row[1] != "none"]
        rows += [
            (f"{VAGUE} {n}", client.decide(f"{VAGUE} {n}", task="team").choice) for n in range(9)
        ]
        client.certify("team", 1, rows, max_error=0.3)
        texts = [f"{EASY} (case 1)", f"{VAGUE} 1"]
        before = client.decide_batch(texts, task="team")
        assert [(one.stage, one.accepted) for one in before] == [("encoder", True), ("model", True)]

        requests = [("/v1/decide", {"task": "team", "state": text}) for text in texts]
        with load(server, requests, 4, pause=0.2) as outcomes:

            def vague():
                return [one.reply.json() for one in outcomes if one.index == 1]

            until(lambda: len(vague()) > 10, "the load")
            os.kill(server.replicas("Engine")[0]["pid"], signal.SIGKILL)
            until(lambda: vague()[-1]["stage"] == "encoder", "an answer without the Engine")
            until(lambda: vague()[-1]["stage"] == "model", "a new Engine", 400)

        assert {one.reply.status_code for one in outcomes} == {200}
        verdicts = {
            (one.index, (reply := one.reply.json())["stage"], reply.get("not_accepted"))
            for one in outcomes
        }
        assert verdicts == {
            (0, "encoder", None),
            (1, "model", None),
            (1, "encoder", "stage_unavailable"),
        }
        skipped = "ray_bicameral_stage_skipped_total"
        until(lambda: any(sample.name == skipped for sample in server.samples()), skipped)
        slowest = max(one.seconds for one in outcomes)
        print(f"{len(outcomes)} decisions, the slowest in {slowest:.1f} s")
