"""The checks of a machine, each with the fault that it is there to find."""

import socket
import sysconfig
from unittest.mock import patch

import pytest

from bicameral.cli.checks import machine
from bicameral.cli.checks.machine import MemoryNeeds
from bicameral.cli.checks.model_files import check_access
from bicameral.config.hardware import Gpu, find_gpus
from tests.support.pure import model_config
from tests.support.server import bicameral

GB = 10**9
A10 = Gpu("NVIDIA A10", "580.65.06", 24 * GB)


def program(folder, name, script):
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)


@pytest.mark.parametrize(("driver", "status"), [("580.65.06", "ok"), ("570.172.08", "fail")])
def test_the_driver_must_run_cuda_13(tmp_path, monkeypatch, driver, status):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert machine.check_driver(find_gpus()).status == "skip"
    program(tmp_path, "nvidia-smi", f"echo 'NVIDIA H100, {driver}, 81559'")
    assert find_gpus() == [Gpu("NVIDIA H100", driver, 81559 << 20)]
    assert machine.check_driver(find_gpus()).status == status


def test_a_driver_that_does_not_answer_is_quoted(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    program(tmp_path, "nvidia-smi", "echo 'Driver/library version mismatch'; exit 18")
    with pytest.raises(OSError, match="version mismatch"):
        find_gpus()


@pytest.mark.parametrize(
    ("gpus", "cpu_build", "usable", "status"),
    [
        ([], True, False, "skip"),
        ([A10], True, True, "fail"),
        ([], False, False, "fail"),
        ([A10], False, False, "fail"),
        ([A10], False, True, "ok"),
    ],
)
def test_vllms_build_must_fit_the_machine(gpus, cpu_build, usable, status):
    with patch("torch.cuda.is_available", return_value=usable):
        assert machine.check_cuda(gpus, cpu_build).status == status


@pytest.mark.parametrize(("on_gpu", "compiler"), [(True, "gcc"), (False, "g++")])
def test_compiling_needs_a_compiler_and_pythons_headers(tmp_path, monkeypatch, on_gpu, compiler):
    monkeypatch.setattr("os.environ", {"PATH": str(tmp_path)})
    monkeypatch.setattr(sysconfig, "get_paths", lambda: {"include": tmp_path})
    assert machine.check_compiler(False, compiles=False).status == "skip"
    assert compiler in machine.check_compiler(on_gpu, True).remedy
    program(tmp_path, compiler, "")
    assert "headers" in machine.check_compiler(on_gpu, True).remedy
    (tmp_path / "Python.h").touch()
    assert machine.check_compiler(on_gpu, True).status == "ok"


def test_a_port_that_is_taken_fails():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert next(machine.check_ports("127.0.0.1", port)).status == "fail"
    assert next(machine.check_ports("127.0.0.1", port)).status == "ok"


def test_memory_is_held_against_each_replica_and_rank():
    def on_cpu(available, **settings):
        footprint = MemoryNeeds(model_config(**settings), 7 * GB, GB, 0.9)
        return machine.check_host_memory([footprint], available * GB).status

    def on_gpus(count, weights, share=0.9, **engine):
        footprint = MemoryNeeds(model_config(engine=engine), weights * GB, 0, share)
        return machine.check_gpu_memory(footprint, [A10] * count).status

    assert [on_cpu(16), on_cpu(8), on_cpu(16, autoscaling={"min_replicas": 2})] == [
        "ok",
        "fail",
        "fail",
    ]
    assert [on_gpus(1, 16), on_gpus(1, 32), on_gpus(1, 16, share=0.45)] == ["ok", "fail", "fail"]
    assert [on_gpus(count, 32, tensor_parallel_size=2) for count in (2, 1)] == ["ok", "fail"]
    assert on_gpus(2, 32, data_parallel_size=2) == "fail"


def test_weights_are_counted_once_and_must_be_there(tmp_path):
    model = model_config(source=str(tmp_path))
    assert check_access(model)[0].status == "fail"
    for name, size in {
        "model-1.safetensors": 3,
        "model-2.safetensors": 4,
        "consolidated.safetensors": 7,
    }.items():
        (tmp_path / name).write_bytes(bytes(size))
    assert (check_access(model)[0].status, check_access(model)[1]) == ("ok", 7)
    assert "is no folder" in check_access(model_config(source=str(tmp_path / "gone")))[0].detail


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["--reference"], "--reference"),
        (["--tolerance=0"], "--tolerance"),
        (["a.yaml", "--url=u"], "--url"),
    ],
)
def test_a_flag_that_would_have_no_effect_is_refused(arguments, named):
    assert named in bicameral("doctor", *arguments, status=1).stderr
