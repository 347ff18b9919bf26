import re
import zipfile
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from bicameral.config.steering import SteeringConfig
from bicameral.errors import BadFile, ConfigError
from bicameral.steering.assets import Shape, check_defaults, load_assets
from bicameral.steering.directions import load_direction
from bicameral.steering.grading import is_correct
from bicameral.steering.probe import load_probe
from bicameral.steering.tokens import Delimiters, nowait_ids
from tests.support.steering import (
    random_components,
    write_gguf,
    write_reflctrl,
    write_reflctrl_probe,
)

SHAPE = Shape(layers=2, width=8, heads=4)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_reflctrl_file_keeps_its_numbers_through_our_format(tmp_path):
    components = random_components(2, 8, seed=0)
    fields = components["model.layers[1].self_attn"]
    fields["mean_diff"] = fields["mean_diff"].bfloat16()
    load_direction(write_reflctrl(tmp_path / "a.pt", components)).save(tmp_path / "b")
    site = load_direction(tmp_path / "b").sites[1, "attention"]
    assert torch.equal(site.vector, fields["mean_diff"].float())
    assert site.class_means == pytest.approx((fields["mean_pos"], fields["mean_neg"]))


def test_version_1_of_our_formats_opens(tmp_path):
    """Written here by hand, so that a change to the writer cannot hide a change of format."""
    stamp = {"version": "1", "model": "m"}
    tensors = {"3.mlp": torch.ones(2), "3.mlp.class_means": torch.tensor([2.0, 0.5])}
    save_file(tensors, tmp_path / "d", {"format": "bicameral-direction", **stamp})
    direction = load_direction(tmp_path / "d")
    assert (direction.model, direction.sites[3, "mlp"].class_means) == ("m", (2.0, 0.5))
    save_file(
        {"weights": torch.ones(2), "bias": torch.ones(1)},
        tmp_path / "p",
        {"format": "bicameral-probe", **stamp},
    )
    assert load_probe(tmp_path / "p").weights.tolist() == [1, 1]
    save_file(tensors, tmp_path / "d", {"format": "bicameral-direction", **stamp, "version": "2"})
    with pytest.raises(BadFile, match="version 2"):
        load_direction(tmp_path / "d")


def test_gguf_layers_count_from_zero_and_skip_zero_vectors(tmp_path):
    direction = load_direction(write_gguf(tmp_path / "v", {0: [1, 2], 1: [0, 0], 5: [3, 4]}))
    assert {site: part.vector.tolist() for site, part in direction.sites.items()} == {
        (0, "mlp"): [1, 2],
        (5, "mlp"): [3, 4],
    }


def test_nothing_outside_the_allow_list_is_unpickled(tmp_path):
    torch.save({"components": Trap(tmp_path / "ran")}, tmp_path / "clf_weights.pt")
    for load, path in [(load_direction, tmp_path / "clf_weights.pt"), (load_probe, tmp_path)]:
        with pytest.raises(BadFile, match="not safe to load"):
            load(path)
    assert not (tmp_path / "ran").exists()


def test_a_probe_pickled_by_numpy_1_opens(tmp_path):
    path = write_reflctrl_probe(tmp_path, [1, 2, 3], 0.5) / "clf_weights.pt"
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    assert any(b"numpy._core" in data for data in members.values())
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data.replace(b"numpy._core", b"numpy.core"))
    assert load_probe(tmp_path).weights.tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    "content", [b"", b"GGUF", b"not a file of any kind", b"\x02\0\0\0\0\0\0\0{}"]
)
def test_a_damaged_file_is_named(tmp_path, content):
    (tmp_path / "d").write_bytes(content)
    with pytest.raises(BadFile, match=re.escape(str(tmp_path / "d"))):
        load_direction(tmp_path / "d")


@pytest.mark.parametrize(
    ("components", "settings", "cause"),
    [
        (random_components(3, 8, 0), {}, "has layer 2, and the model has 2 layers"),
        (random_components(2, 9, 0), {}, "9 wide, and the model is 8 wide"),
        (
            {"model.layers[0+1].mlp": random_components(1, 8, 0)["model.layers[0].mlp"]},
            {},
            "unknown key",
        ),
        (random_components(2, 8, 0), {"defaults": {"layers": "0-3"}}, "steering.defaults.layers"),
        (random_components(2, 8, 0), {"defaults": {"type": "probe_last_token"}}, "no probe"),
    ],
)
def test_what_does_not_fit_the_model_is_refused(tmp_path, components, settings, cause):
    config = SteeringConfig(
        directions={"d": write_reflctrl(tmp_path / "d", components)}, **settings
    )
    with pytest.raises(ConfigError, match=cause):
        check_defaults(config, load_assets(config, SHAPE).catalog(adaptive=True))


def test_heads_are_read_as_a_data_frame_writes_them(tmp_path):
    config = SteeringConfig(heads=tmp_path / "h.csv")
    config.heads.write_text(",Layer_Idx,head_idx,score\n0,1.0,3,0.5\n1,1,0,0.1\n")
    assert load_assets(config, SHAPE).heads == {1: {0, 3}}
    config.heads.write_text("layer_idx,head_idx\n0,1\n1,4\n")
    with pytest.raises(ConfigError, match=r"row 3: head_idx .* 0 to 3"):
        load_assets(config, SHAPE)


def test_nowait_matches_one_keyword_with_one_mark_on_each_side():
    texts = [
        "Wait",
        " wait,",
        ".But\n",
        "double-check",
        "  wait",
        "waiting",
        "wait!",
        " Ah",
        "nowhere",
    ]
    assert nowait_ids(texts) == [0, 1, 2, 3, 7]


@pytest.mark.parametrize(
    ("reply", "answer", "correct"),
    [
        ("So 3 + 4 makes $1,072.00.", "Some working.\n#### 1072", True),
        ("It is \\boxed{72}, from 48 and 24", "72", True),
        ("72 at first, then 73", "72", False),
        ("It is -5", "5", False),
        ("\\boxed{\\$70{,}000}", "70000", True),
        ("\\boxed{25 \\text{ m}^2}", "25", True),
        ("\\boxed{\\frac{1}{2}}", "2", False),
        ("\\boxed{\\frac{1}{2}}", ".5", True),
        ("Maybe B.\nIt is a C", "A", False),
        ("The capital is PARIS.", "Paris", True),
    ],
)
def test_grading(reply, answer, correct):
    assert is_correct(reply, answer) == correct


def test_gating_takes_any_id_that_a_batch_can_hold():
    delimiters = Delimiters.of(["a", "\n\n", "\n"], size=3, split=True, device="cpu")
    found = delimiters.mask(torch.tensor([2, 2, 1, 99, 2]), torch.tensor([-1, 2, 2, 1, 99]))
    assert found.tolist() == [False, True, True, False, False]
