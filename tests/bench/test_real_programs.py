"""The programs in benchmarks/programs, at their small size, and the script that times them."""

import json
import sys

import pytest
import torch
from helpers import ROOT

pytest.importorskip("torch_geometric")
sys.path.append(str(ROOT / "benchmarks"))

import programs
import real_programs


@pytest.mark.parametrize("name", programs.PROGRAMS)
def test_a_program_gives_pygs_values_and_gradients(name):
    errors = programs.differences(name, small=True)
    assert any(key.endswith(".grad") for key in errors)
    assert {key: e for key, e in errors.items() if not e <= real_programs.TOLERANCE} == {}


@pytest.mark.parametrize("factor", [1.0001, torch.nan])
def test_a_wrong_gradient_is_seen(factor):
    def spoil(model):
        model.conv2.bias.register_hook(lambda grad: factor * grad)
        return model

    errors = programs.differences("gcn", True, programs.PYG._replace(accelerate=spoil))
    assert [key for key, e in errors.items() if e > real_programs.TOLERANCE] == ["conv2.bias.grad"]


def test_the_script_times_only_what_is_right(monkeypatch, tmp_path):
    monkeypatch.setattr(real_programs, "differences", lambda name, small: {"loss": name == "gat"})
    words = ["gcn", "gat", "--small", "--seconds=0", f"--json={tmp_path / 'out.json'}"]
    assert real_programs.main(words) == 1
    saved = json.loads((tmp_path / "out.json").read_text())
    (timed,) = saved["programs"]
    assert (timed["name"], list(saved["wrong"])) == ("gcn", ["gat"])
    assert min(timed["pyg_bytes"], timed["our_bytes"]) > 0
    assert saved["kinds"]["whole-graph"]["geometric_mean"] == pytest.approx(timed["ratio"])
