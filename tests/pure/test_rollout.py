"""Which deployments a changed config restarts, and in what order."""

from types import SimpleNamespace
from unittest.mock import patch

import pytest
from ray.serve._private.build_app import build_app
from ray.serve._private.config import DeploymentConfig
from ray.serve._private.deploy_utils import get_deploy_args

from bicameral.config.server import parse_config
from bicameral.errors import ConfigError
from deployments.app import bind
from deployments.serve import rollout

SYSTEMS = {"System1", "System2"}


def versions(first=None, **settings):
    """As Serve's controller gets them from the builder's task."""
    models = [{"source": "a", **(first or {})}, {"source": "b"}]
    args = {"version": 3, "models": models, "encoder": {"source": "e"}, **settings}
    found = {}
    with patch("ray.get_runtime_context"):
        for one in build_app(bind(parse_config(args), []), name="app").deployments:
            given = {"deployment_config": one._deployment_config, "version": repr(args)}
            replica = SimpleNamespace(to_proto_bytes=bytes)
            sent = get_deploy_args(one.name, replica, **given)["deployment_config_proto_bytes"]
            found[one.name] = DeploymentConfig.from_proto_bytes(sent).version
    return found


@pytest.mark.parametrize(
    ("change", "restarted"),
    [
        ({"cors_origins": ["*"]}, set()),
        ({"first": {"autoscaling": {"min_replicas": 2}}}, set()),
        ({"first": {"decide": {"threshold": 0.5}}}, {"TaskRegistry"}),
        ({"first": {"decide": {"shortlist": 4}}}, {"TaskRegistry", *SYSTEMS}),
        ({"first": {"engine": {"max_model_len": 64}}}, {"TaskRegistry", "Engine0-a", *SYSTEMS}),
        ({"version": 1}, {"TaskRegistry", "Engine0-a", "Engine1-b", *SYSTEMS}),
        ({"media": {"max_image_bytes": 9}}, {"Engine0-a", "Engine1-b"}),
        ({"timeouts": {"load_s": 99}}, {"TaskRegistry"}),
        ({"encoder": {"source": "f"}}, {"TaskRegistry", "Encoder"}),
    ],
)
def test_a_change_restarts_the_router_and_what_else_it_touches(change, restarted):
    before, after = versions(), versions(**change)
    assert {name for name in before if before[name] != after[name]} == {"Router", *restarted}


async def start_router(own, running, *engine):
    """Returns how many of the Engine's statuses it saw."""

    def status(one):
        router = SimpleNamespace(status=own, replica_states={"RUNNING": running})
        found = {"Router": router, "Engine": SimpleNamespace(status=one)}
        listed = SimpleNamespace(deployments=found if one else {})
        return SimpleNamespace(applications={"app": listed})

    context = SimpleNamespace(app_name="app", deployment="Router")
    with (
        patch.object(rollout, "_POLL_SECONDS", 0),
        patch("ray.serve.get_replica_context", return_value=context),
        patch("ray.serve.status", side_effect=list(map(status, engine))) as asked,
    ):
        await rollout.await_callees([SimpleNamespace(deployment_name="Engine"), None])
    return asked.call_count


async def test_only_a_replacement_waits_for_those_that_it_calls():
    assert await start_router("UPDATING", 1, "UPDATING", "UPDATING", "HEALTHY") == 3
    assert await start_router("UPDATING", 0, "UPDATING") == 1
    assert await start_router("UPSCALING", 1, "DEPLOY_FAILED") == 1
    assert await start_router("UPDATING", 1, None) == 1
    assert await start_router("UPDATING", 1, "UPDATING", None, "HEALTHY") == 3
    with pytest.raises(ConfigError, match="Engine could not start"):
        await start_router("UPDATING", 1, "UPDATING", "DEPLOY_FAILED")
