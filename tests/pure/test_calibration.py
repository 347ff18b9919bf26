"""What a temperature was fitted to, and when a reply may call itself calibrated."""

import json
from dataclasses import replace

import numpy as np
import pytest

from bicameral.cli.checks.requests import CheckClient
from bicameral.cli.checks.server import ServerChecks
from bicameral.cli.evaluation.calibration_file import (
    check_same_prompts,
    existing_calibration,
    with_temperature,
)
from bicameral.config.server import parse_config
from bicameral.errors import BadRequest, ConfigError
from bicameral.model.calibration import Calibration, load_calibration
from bicameral.model.identity import Identity
from bicameral.tasks.fitting.metrics import order_bias
from tests.support.pure import spec_of
from tests.support.pure_graph import PureGraph

ASKED = {"kind": "choice", "question": "Which?", "options": ["a", "b", "c"], "state": "it"}
NAMED, NOUL = ["red", "green"], ["false", "true"]
OLD = spec_of(temperatures={"choice": 2.0})


async def calibrated(graph, **fields):
    return (await graph.client.post("/v1/decide", json=ASKED | fields)).json()["calibrated"]


async def info_of(graph):
    return (await graph.client.get("/v1/decide/info")).json()


@pytest.mark.parametrize(
    ("fields", "holds"),
    [
        ({}, True),
        ({"readout": "letters", "layout": "question_first", "strategy": "tournament"}, True),
        ({"examples": [{"state": "so", "answer": "a"}]}, False),
        ({"readout": "names"}, False),
        ({"layout": "state_first"}, False),
        ({"strategy": "permute"}, False),
        ({"strategy": "tournament", "options": [f"item {n}" for n in range(17)]}, False),
        ({"kind": "noul", "options": None}, False),
    ],
)
async def test_an_old_calibration_holds_for_the_models_defaults(fields, holds):
    assert await calibrated(PureGraph(spec=OLD), **fields) is holds


async def test_a_new_calibration_holds_for_the_conditions_that_it_records():
    info = await info_of(PureGraph(decide={"readout": "names"}))
    empty = Calibration(per_kind={}, prompt_version=1)
    saved = Calibration.model_validate_json(with_temperature(empty, info, "choice", 2, NAMED))
    spec = spec_of(temperatures=saved.temperatures, conditions=saved.conditions)
    assert await calibrated(PureGraph(spec=spec), readout="names")
    changed = [
        PureGraph(spec=spec),
        PureGraph(spec=spec, decide={"readout": "names", "prompt": "plain"}),
        PureGraph(spec=replace(spec, identity=Identity("other")), decide={"readout": "names"}),
    ]
    for graph, cause in zip(changed, ("readout", "prompt", "model"), strict=True):
        assert not await calibrated(graph)
        checks = ServerChecks(CheckClient(None, "m", await info_of(graph)), None, 1)
        warning = await checks.calibration()
        assert (warning.status, warning.detail.split()[4]) == ("warn", cause)


@pytest.mark.parametrize(
    ("config", "decide", "stored", "served"),
    [
        ({}, {}, None, 2),
        ({}, {"prompt_version": 1}, None, 1),
        ({}, {}, {}, 1),
        ({}, {}, {"bicameral_version": 1}, 1),
        ({}, {}, {"bicameral_version": 2, "prompt_version": 1}, 1),
        ({"version": 1}, {}, None, 1),
        ({"version": 1}, {"prompt_version": 2}, None, 2),
        ({"version": 2}, {}, None, 2),
        ({"version": 2}, {"prompt_version": 1}, None, 1),
        ({"version": 2}, {}, {}, 1),
        ({"version": 1}, {}, {"prompt_version": 2}, 2),
        ({"version": 2}, {"prompt_version": 2}, {}, ConfigError),
    ],
)
def test_a_calibration_keeps_its_prompts(tmp_path, config, decide, stored, served):
    if stored is not None:
        (path := tmp_path / "c.json").write_text(json.dumps({"per_kind": {"noul": 2}, **stored}))
        decide = decide | {"calibration": path}
    (model,) = parse_config({**config, "models": [{"source": "m", "decide": decide}]}).models
    if served is ConfigError:
        with pytest.raises(ConfigError, match="fitted to version 1"):
            load_calibration(model.decide)
    else:
        assert load_calibration(model.decide).prompt_version == served


async def test_a_calibration_made_under_rotate_holds_under_it_and_an_old_one_does_not():
    rotating = {"decide": {"strategy": "rotate"}}
    empty, info = Calibration(per_kind={}, prompt_version=1), await info_of(PureGraph(**rotating))
    saved = Calibration.model_validate_json(with_temperature(empty, info, "choice", 2, NAMED))
    spec = spec_of(temperatures=saved.temperatures, conditions=saved.conditions)
    named = {"options": ["red", "green", "blue"]}
    assert await calibrated(PureGraph(spec=spec, **rotating), **named)
    assert not await calibrated(PureGraph(spec=spec, **rotating), strategy="single", **named)
    assert not await calibrated(PureGraph(spec=OLD, **rotating), **named)


async def test_one_file_does_not_mix_two_prompt_versions():
    info = await info_of(PureGraph(spec=spec_of(prompt_version=2)))
    old = Calibration.model_validate({"per_kind": {"noul": 2}})
    with pytest.raises(BadRequest, match="version 1 of the prompts"):
        check_same_prompts(old, "choice", info)
    check_same_prompts(old, "noul", info)
    assert json.loads(with_temperature(old, info, "noul", 3, NOUL))["prompt_version"] == 2


async def test_a_file_of_format_1_is_written_again_whole(tmp_path):
    stored = {"bicameral_version": 1, "per_kind": {"score": 2.0, "box": 1.5}, "fitted_on": ["dev"]}
    (path := tmp_path / "c.json").write_text(json.dumps(stored))
    info = await info_of(PureGraph(spec=OLD))
    assert json.loads(with_temperature(existing_calibration(path), info, "noul", 3, NOUL)) == {
        "bicameral_version": 2,
        "prompt_version": 1,
        "per_kind": {"score": 2.0, "box": 1.5, "choice": 2.0, "noul": 3},
        "conditions": dict.fromkeys(("choice", "noul"), info["conditions"]),
        "fitted_on": ["dev"],
    }


@pytest.mark.parametrize(
    ("profile", "prompt", "holds"),
    [
        ({}, "chat", True),
        ({}, "plain", True),
        ({"answer_header": "a"}, "chat", False),
        ({"answer_header": "a"}, "plain", True),
        ({"text_prefix": "a"}, "chat", True),
        ({"text_prefix": "a"}, "plain", False),
    ],
)
async def test_format_1_does_not_hold_where_the_family_adds_to_the_prompt(profile, prompt, holds):
    def graph_with(stored):
        calibration = Calibration.model_validate(stored)
        spec = replace(
            OLD,
            profile=replace(OLD.profile, **profile),
            conditions=calibration.conditions,
            calibrated_with_family_prompt=calibration.family_prompt,
        )
        return PureGraph(spec=spec, decide={"prompt": prompt})

    stored = {"bicameral_version": 1, "per_kind": {"choice": 2.0}}
    graph = graph_with(stored)
    assert await calibrated(graph) is holds
    assert await calibrated(graph_with(stored | {"bicameral_version": 2}))
    # Calibrating another kind rewrites the file as format 2.
    rewritten = with_temperature(Calibration(**stored), await info_of(graph), "noul", 3, NOUL)
    assert await calibrated(graph_with(json.loads(rewritten))) is holds


def test_a_later_format_is_refused(tmp_path):
    (path := tmp_path / "c.json").write_text('{"bicameral_version": 3, "per_kind": {}}')
    with pytest.raises(ConfigError, match="bicameral_version"):
        existing_calibration(path)


def test_order_bias_by_hand():
    given, turned = np.array([[0.7, 0.3], [0.9, 0.1]]), np.array([[0.2, 0.8], [0.8, 0.2]])
    assert order_bias(given, turned) == pytest.approx((0.5, 0.3))
