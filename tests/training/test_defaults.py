"""Without any flag, train learns what there is to learn, and states and keeps only what it may."""

import copy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gcn_ext import GCN
from gcn_ext.training import TrainedModel, accuracy, fit, load_dataset
from gcn_ext.training._calibration import calibrated
from gcn_ext.training._centres import _cluster_means

STORED = Path(__file__).parents[1] / "stored"


def percent(output):
    return float(output.splitlines()[-1].split()[2].rstrip("%"))


def write_table(path, rows, seed, offset=0.0):
    """Gives each row's true chance of the class 1, which a lower `offset` makes rarer."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, 5))
    chance = 1 / (1 + np.exp(-offset - 2 * x[:, 0] - x[:, 1]))
    label = (random.random(rows) < chance).astype(int)
    pd.DataFrame(x, columns=[*"abcde"]).assign(label=label).to_csv(path, index_label="id")
    return chance


def write_groups(seed, signal, inside, nodes=1200):
    """Four classes. `signal` is in one column. `inside` is the share of edges within a class."""
    random = np.random.default_rng(seed)
    label = random.integers(4, size=nodes)
    column = signal * label + random.normal(size=nodes)
    pd.DataFrame({"f": column, "label": label}).to_csv("nodes.csv", index_label="id")
    source = random.integers(nodes, size=5 * nodes)
    alike = [random.choice(np.flatnonzero(label == label[node])) for node in source]
    is_inside = random.random(len(source)) < inside
    target = np.where(is_inside, alike, random.integers(nodes, size=len(source)))
    pd.DataFrame({"source": source, "target": target}).to_csv("links.csv", index=False)
    return label


def tensors_in(value):
    if isinstance(value, dict | list | tuple):
        parts = value.values() if isinstance(value, dict) else value
        return [tensor for part in parts for tensor in tensors_in(part)]
    return [value] if isinstance(value, torch.Tensor) else []


def holds_a_row(path, rows):
    tables = [t for t in tensors_in(torch.load(path)) if t.shape[1:] == rows.shape[1:]]
    return any(torch.cdist(t.double(), rows.double()).min() < 1e-3 for t in tables)


@pytest.mark.parametrize("offset", [-6.5, -4.7])
def test_a_rare_class_is_found_and_stated_at_its_rate(command, offset):
    write_table("old.csv", 20_000, 0, offset)
    chance = write_table("new.csv", 20_000, 1, offset)
    command("train old.csv --save m.pt")
    command("predict m.pt new.csv --predictions p.csv --probabilities")
    written = pd.read_csv("p.csv")
    flagged = written.prediction == 1
    assert 0.01 < chance.mean() < 0.05
    assert chance[flagged].sum() > 0.75 * chance.sum()
    for rows in (flagged, slice(None)):
        assert written.probability_1[rows].mean() == pytest.approx(chance[rows].mean(), rel=0.25)
    np.testing.assert_allclose(
        written.probability[flagged], written.probability_1[flagged], 0, 1e-4
    )


@given(st.floats(0.3, 4), st.floats(1, 50))
def test_calibration_undoes_any_sharpness_and_weight(sharpness, weight):
    truth = torch.randn(20_000, 3, generator=torch.manual_seed(0)) - torch.tensor([0, 0, 3])
    y, weights = truth.softmax(1).multinomial(1)[:, 0], torch.tensor([1, 1, weight])
    logits = sharpness * (truth + weights.log())
    assert (calibrated(logits, y, weights)(logits) - truth.softmax(1)).abs().mean() < 0.01


def test_a_saved_model_holds_no_row(command):
    write_table("t.csv", 2000, 0)
    command("train t.csv --save m.pt --epochs 2")
    assert "m.pt holds no row" in command.said
    assert not holds_a_row("m.pt", load_dataset("t.csv").x)
    table, encoding = pd.read_csv("t.csv"), torch.load("m.pt")["inputs"]["encoding"]
    assert all(
        table[c["name"]].min() < c["low"] < c["high"] < table[c["name"]].max() for c in encoding
    )


@given(st.integers(1, 300), st.integers(0, 5))
def test_each_centre_is_a_mean_of_twenty_rows(rows, outliers):
    one_each = np.eye(rows, dtype=np.float32)
    one_each[:outliers] *= 100
    counts = np.count_nonzero(_cluster_means(one_each), axis=1)
    assert (counts >= 20).all() if rows >= 20 else not counts.any()


def test_a_saved_model_does_not_grow_with_its_table(command, monkeypatch):
    monkeypatch.setattr("gcn_ext.training._centres._MOST_CENTRES", 10)
    for rows in (500, 5000):
        write_table("t.csv", rows, 0)
        command(f"train t.csv --save {rows}.pt --epochs 2")
    assert Path("5000.pt").stat().st_size < Path("500.pt").stat().st_size + 200


def test_saving_an_old_model_again_drops_its_rows(tmp_path):
    old = STORED / "model-2-table.pt"
    rows = torch.load(old)["inputs"]["rows"]
    TrainedModel.load(old).save(tmp_path / "m.pt")
    assert holds_a_row(old, rows)
    assert not holds_a_row(tmp_path / "m.pt", rows)
    models = map(TrainedModel.load, (old, tmp_path / "m.pt"))
    before, after = (model.classify(model.read(STORED / "accounts.csv")) for model in models)
    assert (before == after).double().mean() > 0.9


def test_a_weak_column_does_not_spoil_a_telling_graph(command):
    label = write_groups(0, signal=0.3, inside=0.7)
    assert percent(command("train nodes.csv links.csv --symmetrize --save m.pt")) > 94
    assert "the ids of 1200 nodes" in command.said
    command("predict m.pt nodes.csv links.csv --predictions p.csv")
    assert (pd.read_csv("p.csv").prediction == label).mean() > 0.94

    label = write_groups(1, signal=0.3, inside=0.7)  # other nodes under the same ids
    command("predict m.pt nodes.csv links.csv --predictions p.csv")
    assert "another graph" in command.said
    written = pd.read_csv("p.csv")
    right = (written.prediction == label).mean()
    assert right > 0.4
    assert written.probability.mean() == pytest.approx(right, abs=0.1)


def test_random_edges_do_not_spoil_telling_words(command):
    label, random = write_groups(0, signal=0, inside=0), np.random.default_rng(0)
    words = random.poisson(0.1 + (np.arange(40) % 4 == label[:, None]) * 0.7)
    pd.DataFrame(words).add_prefix("w").assign(label=label).to_csv("nodes.csv", index_label="id")
    assert percent(command("train nodes.csv links.csv --symmetrize")) > 90
    assert "leaves out the edges" in command.said


def test_the_best_weights_are_kept():
    club, model = load_dataset(), GCN(34, 16, 2, dropout=0)
    y = club.y.clone()
    y[club.val] = 1 - y[club.val]  # so learning only does harm
    given = club.x, club.graph, y, club.train, club.val
    history = fit(copy.deepcopy(model), *given, patience=0, epochs=300)
    assert len(fit(model, *given).loss) < 300
    found = accuracy(model, club.x, club.graph, y, club.val)
    assert found == max(history.val_accuracy) > history.val_accuracy[-1]


def test_training_goes_on_until_it_has_learned(command, data):
    assert percent(command(f"train {data}/graphs/pubmed.npz --model renormalized")) > 63
