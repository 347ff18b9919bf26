"""What vLLM makes of our flags and variables on CUDA. No GPU is needed, and no kernel runs."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from bicameral.backend.worker.gpu_memory import cache_bytes
from bicameral.errors import ConfigError
from tests.support.models import SMOLLM

GIB = 1 << 30
SETTINGS = {
    "plain": {},
    "tensor": {"engine": {"tensor_parallel_size": 3}},
    "data": {"engine": {"data_parallel_size": 2}},
    "pipeline": {"engine": {"pipeline_parallel_size": 2}},
    "no gpu": {"gpus_per_replica": 0},
    "shared": {"gpus_per_replica": 0.25},
    "overrides": {"engine": {"hf_overrides": '{"rms_norm_eps": 0.5}'}},
    "own head": {"engine": {"hf_overrides": {"head_dtype": "model"}}},
    "throughput": {"engine": {"performance_mode": "throughput"}},
}


@pytest.fixture(scope="module")
def on_cuda(tmp_path_factory):
    out = tmp_path_factory.mktemp("cuda") / "resolved.json"
    models = {name: {"source": SMOLLM, **settings} for name, settings in SETTINGS.items()}
    kept = {key: value for key, value in os.environ.items() if not key.startswith("VLLM_")}
    bare = {**kept, "VLLM_NO_USAGE_STATS": "1", "PATH": "/usr/bin:/bin", "RAY_ADDRESS": "local"}
    command = [sys.executable, "-m", "tests.support.fake_cuda", json.dumps(models), out]
    run = subprocess.run(command, env=bare, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr[-6000:]
    return json.loads(out.read_text())


def test_a_plain_start_needs_no_cuda_toolkit_and_keeps_the_gpus_fast_paths(on_cuda):
    found = on_cuda["plain"]
    assert found["flashinfer_sampler"] is False
    assert found["path"] == f"/usr/bin:/bin:{Path(sys.executable).parent}"
    assert (found["worker"], found["runner_v2"]) == (
        "bicameral.backend.worker.worker.Worker",
        False,
    )
    assert (found["async_scheduling"], found["cuda_graphs"]) == (True, "FULL_AND_PIECEWISE")
    assert (found["dtype"], found["half_weights"]) == ("torch.bfloat16", None)


def test_a_replica_that_was_given_no_gpu_does_not_take_one(on_cuda):
    assert on_cuda["no gpu"]["refused"].startswith("gpus_per_replica: the replica is given no GPU")


def test_ranks_on_one_node_are_processes_even_in_a_placement_group(on_cuda):
    executors = [on_cuda[name]["executor"] for name in ("plain", "tensor", "data", "pipeline")]
    assert executors == ["uni", "mp", "mp", "ray"]


def test_ranks_on_other_nodes_join_the_replicas_cluster(on_cuda):
    assert on_cuda["pipeline"]["ray_address"] == "127.0.0.1:6399"
    assert (on_cuda["pipeline"]["host_ip"], on_cuda["tensor"]["host_ip"]) == (None, "127.0.0.1")


def test_logits_are_float32_unless_the_operator_says_otherwise(on_cuda):
    heads = [on_cuda[name]["head_dtype"] for name in ("plain", "overrides", "own head")]
    assert heads == ["torch.float32", "torch.float32", "torch.bfloat16"]
    assert on_cuda["overrides"]["rms_norm_eps"] == 0.5
    assert [on_cuda[name]["default_head_dtype"] for name in ("plain", "own head")] == [True, False]


def test_a_replica_that_shares_a_gpu_sizes_its_cache_from_its_own_use(on_cuda):
    assert (on_cuda["shared"]["memory_share"], on_cuda["shared"]["shares_gpu"]) == (0.225, True)
    assert on_cuda["plain"]["shares_gpu"] is False
    assert cache_bytes(budget=18 * GIB, peak=5 * GIB) == 12 * GIB
    with pytest.raises(ConfigError, match=r"gpus_per_replica: .* 18.0 GiB, .* needs 18.5 GiB"):
        cache_bytes(budget=18 * GIB, peak=17.5 * GIB)


@pytest.mark.parametrize(("name", "size"), [("plain", 1024), ("throughput", 2048)])
def test_the_engine_reports_vllms_batch_size_and_serve_has_room_for_it(on_cuda, name, size):
    assert on_cuda[name]["batch_size"] == on_cuda[name]["max_batch_size"] == size
