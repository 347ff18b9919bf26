"""Changes of config, and two servers on one database, under load."""

import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from bicameral.client import Client
from tests.support.load import load, tiny_model, wide_question
from tests.support.models import EMBEDDER
from tests.support.postgres import running_postgres
from tests.support.server import clean_environment, running_graph, until, write_config
from tests.support.tasks import TICKETS

BY_TASK = ("/v1/decide", {"task": "team", "state": "Where is my package?"})
BY_MODEL = ("/v1/decide", wide_question(0, options=3))
ENCODER = {"source": EMBEDDER, "cpu_threads": 1}
SECONDS = 600


def fitted(client):
    client.put_task("team", question="Which team?")
    client.add_rows("team", TICKETS)
    client.fit("team", features="encoder", promote=True)


def long_fit(client):
    rows = [(f"{i} about my {word}", word) for i in range(750) for word in ("billing", "delivery")]
    client.add_rows("team", rows)
    return client.fit("team", features="encoder", promote=True, wait=False).version


def check(outcomes):
    assert [one.reply.text for one in outcomes if one.reply.status_code != 200] == []
    print(f"{len(outcomes)} decisions, the slowest in {max(one.seconds for one in outcomes):.1f} s")


def test_a_redeploy_restarts_what_it_touches_and_a_bad_one_changes_nothing(tiny_models, tmp_path):
    def args(engine=None, **settings):
        models = [tiny_model(tiny_models, engine, **settings)]
        return {"models": models, "encoder": ENCODER, "state_dir": str(tmp_path / "state")}

    def replicas():
        return {
            name: [(one["replica_id"], one["state"]) for one in deployment["replicas"]]
            for name, deployment in server.details().items()
        }

    def router():
        return server.details().get("Router", {}).get("status")

    def redeploy(router_status, *engine, **settings):
        """Returns the deployments whose replicas were replaced."""
        before = replicas()
        config = write_config(tmp_path, args(*engine, **settings), server.base_url.port)
        command = [Path(sys.executable).with_name("serve"), "deploy", config]
        command += ["--address", server.watched_at("dashboard")]
        subprocess.run(command, env=clean_environment({"RAY_AUTH_MODE": "token"}), check=True)
        until(lambda: router() == "UPDATING", "the rollout", SECONDS)
        until(lambda: router() == router_status, "its end", SECONDS)
        until(lambda: all(len(own) == 1 for own in replicas().values()), "one each", SECONDS)
        return {name for name, own in replicas().items() if own != before[name]}

    def defaults():
        info = server.get("/v1/decide/info").json()
        return info["defaults"]["threshold"], info["dtype"]

    with running_graph(tmp_path, args()) as server, Client(server.url) as client:
        fitted(client)
        with load(server, [BY_TASK, BY_MODEL], 2, pause=0.2) as outcomes:
            version = long_fit(client)
            assert redeploy("HEALTHY", decide={"threshold": 0.5}) == {"Router", "TaskRegistry"}
            assert defaults() == (0.5, "float32")
            until(lambda: client.task("team").live == version, "the fit", SECONDS)

            assert (
                redeploy("DEPLOY_FAILED", {"dtype": "float7"}, decide={"threshold": 0.6}) == set()
            )
            assert (defaults(), server.get("/health").status_code) == ((0.5, "float32"), 200)

            assert redeploy("HEALTHY", {"dtype": "bfloat16"}) == replicas().keys() - {"Encoder"}
            assert defaults() == (0.8, "bfloat16")
        check(outcomes)


def test_a_second_server_on_the_database_takes_over_the_tasks_and_the_fit(tmp_path_factory):
    def start():
        return running_graph(tmp_path_factory.mktemp("server"), {"encoder": ENCODER}, shared)

    with running_postgres() as postgres, ExitStack() as first:
        shared = {"BICAMERAL_DATABASE_URL": postgres.new_database()}
        old = first.enter_context(start())
        fitted(old_client := first.enter_context(Client(old.url)))
        before = first.enter_context(load(old, [BY_TASK], 2, pause=0.2))
        with start() as new, Client(new.url) as client, load(new, [BY_TASK], 2, 0.2) as after:
            assert client.fit("team", features="encoder", promote=True).version == 2
            until(lambda: old.decide(**BY_TASK[1])["task_version"] == 2, "the other's promotion")
            version = long_fit(old_client)
            first.close()
            until(lambda: client.task("team").live == version, "the fit", SECONDS)
        check(before + after)
