import re
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml
from ray.serve._private.build_app import build_app
from ray.serve.schema import ServeDeploySchema

from bicameral.api.admission import queue_sizes
from bicameral.config.environment import NODE_VARIABLES
from bicameral.config.serve_config import application_args
from bicameral.config.server import parse_config
from bicameral.errors import ConfigError
from deployments.app import bind
from deployments.serve.options import graph_options

ROOT = Path(__file__).parents[2]
TWO_RANKS_ASLEEP = {"engine": {"tensor_parallel_size": 2}, "autoscaling": {"min_replicas": 0}}


def options(gpus, *models, **settings):
    named = [{"source": f"m{i}", **model} for i, model in enumerate(models)]
    nodes = gpus if isinstance(gpus, list) else [gpus]
    return graph_options(parse_config({"models": named, **settings}), nodes)


def test_an_encoders_share_of_a_gpu_comes_out_of_the_models():
    found = options(2, {}, encoder={"source": "e", "gpus_per_replica": 0.25})
    assert (found.encoder["ray_actor_options"]["num_gpus"], most(found.engines["m0"])) == (0.25, 1)
    with pytest.raises(ConfigError, match=r"encoder\.gpus_per_replica"):
        options(0, {}, encoder={"source": "e", "gpus_per_replica": 0.25})


def most(deployment):
    return deployment["autoscaling_config"]["max_replicas"]


@pytest.mark.parametrize(
    ("gpus", "models", "expected"),
    [
        (0, [{}], [(0, 1)]),
        (4, [{}], [(1, 4)]),
        (4, [{}, {"autoscaling": {"min_replicas": 0}}], [(1, 3), (1, 3)]),
        (2, [{"gpus_per_replica": 0.25}, {}], [(0.25, 4), (1, 1)]),
        (8, [{"engine": {"tensor_parallel_size": 2}}], [(2, 4)]),
        (8, [{"autoscaling": {"max_replicas": 2}}], [(1, 2)]),
        (0, [{"autoscaling": {"min_replicas": 2}}], [(0, 2)]),
        (1, [{"autoscaling": {"min_replicas": 0}}] * 2, [(1, 1), (1, 1)]),
        (1, [{}, {**TWO_RANKS_ASLEEP, "gpus_per_replica": 2}], [(1, 1), (2, 1)]),
        (2, [{"gpus_per_replica": 0.6}], [(0.6, 2)]),
        (2, [{"gpus_per_replica": 0.6}, {"gpus_per_replica": 0.3}], [(0.6, 2), (0.3, 4)]),
        ([3, 3], [{"engine": {"tensor_parallel_size": 2}}], [(2, 2)]),
    ],
)
def test_one_config_fills_the_cluster_that_it_finds(gpus, models, expected):
    engines = options(gpus, *models).engines.values()
    assert [(e["ray_actor_options"]["num_gpus"], most(e)) for e in engines] == expected


@pytest.mark.parametrize(
    ("engine", "bundles", "strategy"),
    [
        ({"tensor_parallel_size": 4}, [{"GPU": 4}], "STRICT_PACK"),
        ({"tensor_parallel_size": 2, "pipeline_parallel_size": 2}, [{"GPU": 1}] * 4, "PACK"),
        (
            {"tensor_parallel_size": 2, "distributed_executor_backend": "ray"},
            [{"GPU": 1}] * 2,
            "PACK",
        ),
        (
            {"pipeline_parallel_size": 2, "distributed_executor_backend": "mp"},
            [{"GPU": 2}],
            "STRICT_PACK",
        ),
    ],
)
def test_ranks_get_the_bundles_that_their_executor_needs(engine, bundles, strategy):
    found = options(8, {"engine": engine}).engines["m0"]
    assert (found["placement_group_bundles"], found["placement_group_strategy"]) == (
        bundles,
        strategy,
    )
    # vLLM's actors need every GPU of their bundles for themselves.
    assert found["ray_actor_options"]["num_gpus"] == (
        0 if strategy == "PACK" else bundles[0]["GPU"]
    )


@pytest.mark.parametrize(
    "models", [[{}, {}], [{"autoscaling": {"min_replicas": 2}}], [TWO_RANKS_ASLEEP]]
)
def test_models_that_would_wait_for_a_gpu_forever_are_refused(models):
    with pytest.raises(ConfigError, match=r"models\[0\].gpus_per_replica"):
        options(1, *models)


def test_ranks_that_need_one_node_are_refused_on_many_small_ones():
    with pytest.raises(ConfigError, match=r"do not fit on the nodes' GPUs \(1 \+ 1\)"):
        options([0, 1, 1], {"engine": {"tensor_parallel_size": 2}})
    assert most(options([1, 1], {"engine": {"pipeline_parallel_size": 2}}).engines["m0"]) == 1


@pytest.mark.parametrize(("gpus", "surges"), [(0, True), (1, False), (2, True)])
def test_a_replacement_starts_first_unless_it_would_wait_for_a_gpu(gpus, surges):
    found = options(gpus, {})
    assert ("max_surge_percent" in found.engines["m0"]) == surges
    assert all(one["max_surge_percent"] for one in (found.router, found.system1, found.registry))


def test_each_deployment_scales_on_its_own_and_admission_comes_before_rays_limit():
    found = options(8, {}, autoscaling={"system2": {"max_replicas": 2}})
    assert (most(found.router), most(found.system1), most(found.system2)) == (8, 8, 2)
    admitted = sum(
        queue_sizes(parse_config({"models": [{"source": "m"}]}).models[0], 1024).values()
    )
    assert found.engines["m0"]["max_ongoing_requests"] > admitted
    assert found.router["max_ongoing_requests"] > 8 * admitted


def serve_config(path):
    document = yaml.safe_load(path.read_text())
    if document.get("kind") == "RayService":
        return yaml.safe_load(document["spec"]["serveConfigV2"])
    return document


@pytest.mark.parametrize("gpus", [0, 16])
@pytest.mark.parametrize(
    "path",
    [ROOT / "serve_config.yaml", *sorted((ROOT / "examples").rglob("*.yaml"))],
    ids=lambda path: str(path.relative_to(ROOT)),
)
def test_each_shipped_config_builds(path, gpus):
    document = serve_config(path)
    ServeDeploySchema.model_validate(document)
    config = parse_config(application_args(document)[0])
    names = {one.name for one in build_app(bind(config, [gpus]), name="app").deployments}
    others = {"Router", "System1", "System2", "TaskRegistry", *["Encoder"] * bool(config.encoder)}
    assert len(names - others) == len(names) - len(others) == len(config.models)
    assert document["http_options"]["host"] == "127.0.0.1" or config.require_api_key


def test_the_image_sets_what_every_node_needs():
    dockerfile = (ROOT / "examples/kuberay/Dockerfile").read_text()
    assert [
        name for name, value in NODE_VARIABLES.items() if f"{name}={value}" not in dockerfile
    ] == []
    assert "LD_LIBRARY_PATH=/usr/local/nvidia/lib64" in dockerfile


def test_the_kubernetes_example_has_a_token_and_a_fixed_image():
    text = (ROOT / "examples/kuberay/rayservice.yaml").read_text()
    assert yaml.safe_load(text)["spec"]["rayClusterConfig"]["authOptions"] == {"mode": "token"}
    assert set(re.findall(r"image: (\S+)", text)) == {f"bicameral:{version('bicameral')}"}
