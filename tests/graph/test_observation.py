"""The dashboard, the metrics and the logs."""

import json
import random
import re
import uuid
from functools import partial
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from bicameral.client import Client
from tests.support.models import ADMIN_KEY, SMOLLM
from tests.support.replies import says
from tests.support.server import until

ROOT = Path(__file__).parents[2]
NOUL = {"kind": "noul", "question": "Is it?", "state": "a long enough state " * 20}


def test_the_dashboard_shows_each_deployment_with_its_health_and_logs(server):
    deployments = server.details()
    assert {"Router", "System1", "System2", "Engine1-qwen"} < deployments.keys()
    for deployment in deployments.values():
        (replica,) = deployment["replicas"]
        assert (deployment["status"], replica["state"]) == ("HEALTHY", "RUNNING")
        assert replica["log_file_path"]
    listed = server.get("/v1/status").json()
    assert {one["name"]: one["running"] for one in listed["deployments"]} == dict.fromkeys(
        deployments, 1
    )
    assert listed["dashboard"] == server.watched_at("dashboard")


def total(samples, name, **labels):
    return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())


def use_a_task(server):
    """Fitted on the running engine to labels that mean nothing, so it is unsure of every text."""
    draw, colours = random.Random(0), ["red", "green", "blue", "grey"]
    with Client(server.url, ADMIN_KEY) as client:
        settings = {"model": "qwen", "none_label": "none", "log": {"days": 1}}
        settings["min_recall"] = {"none": 0.01}  # Which nearly every answer keeps.
        client.put_task("colour", question="Which colour?", **settings)
        client.add_rows("colour", [(f"{draw.random()}", colours[i % 4]) for i in range(40)])
        client.fit("colour", promote=True)
        client.certify("colour", 1, [(f"{draw.random()}", "none") for _ in range(60)])
        client.decide("a", task="colour", thinking="on", think_budget=1)
        client.feedback(client.decide("a", task="colour").id, "red")
        stages = ["model", {"stage": "thinking", "think_budget": 2, "threshold": 1}]
        client.fit("colour", stages=stages)
        assert client.decide("a", task="colour", task_version=2).stage == "thinking"


def test_a_scrape_counts_decisions_and_has_every_name_that_grafana_and_the_docs_use(server):
    own = {"model": "qwen", "kind": "score"}
    counted = "ray_bicameral_decisions_total"
    before = server.samples()
    asked = {**NOUL, **own, "think_budget": 3}
    for thinking in ({}, {}, {}, {"thinking": "on"}, {"thinking": "on"}, {"system2_only": True}):
        server.decide(**asked, **thinking)

    def gained():
        now = server.samples()
        return [
            total(now, counted, **own, system=system) - total(before, counted, **own, system=system)
            for system in ("1", "both", "2")
        ]

    until(lambda: gained() == [3, 2, 1], "the decisions in a scrape")
    thinker = {"model": "qwen", "asked_by": SMOLLM, "ending": "budget"}
    server.decide(**NOUL, thinking="on", think_budget=3, system2_model="qwen")
    thoughts = "ray_bicameral_thoughts_total"
    until(lambda: total(server.samples(), thoughts, **thinker) == 1, "the other model's thought")
    use_a_task(server)
    texts = [(ROOT / name).read_text() for name in ("examples/grafana.json", "docs/metrics.md")]
    assert len(json.loads(texts[0])["panels"]) > 8
    # Only an overloaded server has refusals, drops or skipped stages. tests/full has two of them.
    used = set(re.findall(r"\bray_(?:bicameral|vllm|serve)_\w+", " ".join(texts)))
    used -= {"ray_bicameral_refusals_total", "ray_bicameral_task_log_dropped_total"}
    used -= {"ray_bicameral_stage_skipped_total"}
    assert len(used) > 12

    def scraped():
        """From the API's own port, with an ordinary key."""
        families = text_string_to_metric_families(server.get("/metrics").raise_for_status().text)
        return [sample for family in families for sample in family.samples]

    def missing():
        return used - {re.sub(end, "", s.name) for s in scraped() for end in ("$", "_bucket$")}

    until(lambda: not missing(), f"{missing()} in a scrape")
    counts = {"decisions": 2, "accepted": 1, "thoughts": 1, "feedback": 1}
    for name, count in counts.items():
        metric = f"ray_bicameral_task_{name}_total"
        until(
            lambda m=metric, c=count: total(scraped(), m, task="colour", version="1") == c, metric
        )
    staged = partial(total, scraped(), task="colour", version="2")
    answered = [
        staged("ray_bicameral_stage_decisions_total", stage=s) for s in ("model", "thinking")
    ]
    assert answered == [0, 1]
    assert staged("ray_bicameral_stage_tokens_total", stage="model") > 0


def test_logs_have_the_request_id_and_none_of_the_prompt(server):
    secret, request_id = f"secret{uuid.uuid4().hex}", uuid.uuid4().hex
    for path, body in [
        ("/v1/decide", {**NOUL, "state": secret, "thinking": "on", "think_budget": 2}),
        ("/v1/decide", {**NOUL, "state": f"{secret} " * 3000}),
        ("/v1/decide", {**NOUL, "kind": secret}),
        ("/v1/chat/completions", {"messages": says(secret), "max_tokens": 2, "stream": True}),
        ("/v1/chat/completions", {"messages": says(f"{secret} " * 3000)}),
        ("/v1/chat/completions", {"messages": [{"role": 1, "content": [secret, 1]}]}),
        ("/v1/completions", {"prompt": secret, "max_tokens": secret}),
        ("/v1/responses", {"input": [{"type": secret}]}),
    ]:
        server.post(path, json={"model": "qwen", **body}, headers={"x-request-id": request_id})
    logs = Path("/tmp/ray/session_latest/logs")

    def holding(text):
        files = [server.log, *(path for path in logs.rglob("*") if path.is_file())]
        return " ".join(path.name for path in files if text.encode() in path.read_bytes())

    deployments = ("Router", "System1", "System2", "Engine1-qwen")
    until(lambda: all(name in holding(request_id) for name in deployments), "the id in each log")
    assert holding(secret) == ""
