import json
import re
import subprocess
import sys

import pytest
import yaml

from bicameral.api.check_config import checked_config
from bicameral.config.environment import free_port
from bicameral.errors import ConfigError, NotFound
from bicameral.model.calibration import load_calibration
from tests.support.pure import model_config
from tests.support.server import bicameral, write_config

HEAD = {
    "verbalizer_ids": list(range(10)),
    "bias": [0] * 10,
    "slots": {
        "verbalizers": list("ft012345AB"),
        "ranges": {"noul": [0, 2], "score": [2, 8], "choice": [8, 10]},
    },
}
NO_MODEL = {"encoder": {"source": "e"}}


def one_model(**settings):
    return {"models": [{"source": "m", **settings}]}


@pytest.mark.parametrize(
    ("args", "named"),
    [
        ({}, "set models, encoder or both"),
        ({"models": []}, "set models, encoder or both"),
        ({**one_model(), "tasks": "tasks"}, "tasks: these need an encoder"),
        ({**NO_MODEL, "media": {"allowed_hosts": ["a"]}}, "media.allowed_hosts: has no effect"),
        ({**NO_MODEL, "autoscaling": {"system1": {}}}, "autoscaling.system1: has no effect"),
        ({**one_model(), "version": 4}, "version"),
        ({"models": [{"name": "m"}]}, "models[0].source"),
        (one_model(decide={"treshold": 0.5}), "models[0].decide.treshold"),
        (one_model(decide={"threshold": 7}), "models[0].decide.threshold"),
        (one_model(decide={"mix": float("nan")}), "models[0].decide.mix"),
        (one_model(decide={"head": {}}), "exactly one of adapter and merged_head"),
        (one_model(decide={"head": {"adapter": "a"}, "readout": "names"}), "readout applies"),
        (one_model(decide={"system2": False, "thinking": "auto"}), "thinking needs system2"),
        (one_model(decide={"head": {"adapter": "/absent"}}), "models[0].decide.head.adapter"),
        (one_model(decide={"calibration": "/absent.json"}), "models[0].decide.calibration"),
        (one_model(decide={"system2_model": "absent"}), "models[0].decide.system2_model"),
        (one_model(decide={"prompt_version": 3}), "models[0].decide.prompt_version"),
        (one_model(decide={"early_exit": {"reads": 0}}), "models[0].decide.early_exit.reads"),
        (one_model(engine={"port": 1}), "models[0].engine: port"),
        (one_model(engine={"tensor-parallel-size": "two"}), "tensor_parallel_size"),
        (one_model(aliases=["m"]), "'m' is used twice"),
        (one_model(gpus_per_replica=1.5), "gpus_per_replica must be a fraction"),
        (one_model(gpus_per_replica=1, engine={"tensor_parallel_size": 2}), "one for each rank"),
        (one_model(autoscaling={"min_replicas": 2, "max_replicas": 1}), "models[0].autoscaling"),
        ({**one_model(), "autoscaling": {"router": {"min_replicas": 0}}}, "autoscaling.router"),
        ({**one_model(), "cors_origins": ["https://a.example/"]}, "cors_origins[0]"),
    ],
)
def test_a_bad_config_names_its_key(args, named):
    with pytest.raises(ConfigError, match=re.escape(named)):
        checked_config(args)


@pytest.mark.parametrize("name", [None, "jev-latest", "m"])
def test_a_server_with_no_model_says_so_when_one_is_asked_for(name):
    with pytest.raises(NotFound, match="has no language model"):
        checked_config(NO_MODEL).find_model(name)


@pytest.mark.parametrize("mode", ["off", "on", "auto"])
def test_thinking_may_be_written_bare_in_yaml(mode):
    assert model_config(decide=yaml.safe_load(f"thinking: {mode}")).decide.thinking == mode


def head_files(tmp_path, head=HEAD, calibration=None, encoding="utf-8"):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/head.json").write_text(json.dumps(head), encoding)
    if calibration:
        (tmp_path / "calibration.json").write_text(json.dumps(calibration), encoding)
    return one_model(decide={"head": {"merged_head": str(tmp_path / "model/head.json")}})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_head_files_open_as_editors_save_them(tmp_path, encoding):
    args = head_files(tmp_path, calibration={"per_kind": {"noul": 2}}, encoding=encoding)
    assert load_calibration(checked_config(args).models[0].decide).temperatures == {"noul": 2.0}


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (
            {"calibration": {"per_kind": {"noul": 0}}},
            "per_kind.noul Input should be greater than 0",
        ),
        ({"head": {**HEAD, "bias": [0]}}, "differ in length"),
        ({"head": {**HEAD, "merged": False}}, "set adapter instead"),
    ],
)
def test_a_bad_head_file_names_its_cause(tmp_path, files, cause):
    with pytest.raises(ConfigError, match=cause):
        checked_config(head_files(tmp_path, **files))


def test_the_command_refuses_a_bad_config_before_it_starts_anything(tmp_path):
    config = write_config(tmp_path, one_model(decide={"mix": 2}), free_port())
    result = bicameral("serve", config, status=1)
    assert result.stderr.startswith("bicameral: models[0].decide.mix:")


def test_only_the_engine_imports_vllm_or_torch():
    script = "import sys, deployments.app; print(*{'vllm', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""
