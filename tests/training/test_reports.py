"""What train and predict say about their input and their results."""

import re

import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn.functional import cross_entropy

from gcn_ext import GCN
from gcn_ext.training import fit, load_dataset
from gcn_ext.training._metrics import scores


def row(output, name):
    """The model's, the commonest class's and the graphless model's figures."""
    line = next(line for line in output.splitlines() if line.startswith(name))
    return [float(cell.rstrip("%")) for cell in line.split()[-3:]]


def write_fraud(own, ring, rows=4000):
    """2% frauds. `own` sets them apart by their columns, and `ring` by who pays them."""
    random, fraud = np.random.default_rng(0), np.arange(rows) % 50 == 0
    ids = np.array([f"A{i}" for i in range(rows)])
    days = pd.Timestamp("2022-01-01") + pd.to_timedelta(random.integers(900, size=rows), "D")
    table = {
        "account_id": ids,
        "amount": random.lognormal(4 + 2.5 * own * fraud, 1).round(2),
        "balance": random.lognormal(12, 2, rows).round(),
        "age": np.where(random.random(rows) < 0.1, np.nan, random.integers(18, 80, rows)),
        "country": np.where(own * fraud, "XY", random.choice(["US", "NA", "XY", ""], rows)),
        "opened": days.strftime("%d/%m/%Y"),
        "mule": np.arange(rows) % 50 == 1,
        "notes": [f"call number {i}" for i in range(rows)],
        "is_fraud": fraud * 1,
    }
    pd.DataFrame(table).to_csv("nodes.csv", index=False)
    payer, payee = random.integers(rows, size=4 * rows), np.arange(4 * rows) % rows
    payer = np.where(ring * fraud[payee], payer // 50 * 50 + 1, payer)
    links = {"tx_id": np.arange(4 * rows), "payer": ids[payer], "payee": ids[payee]}
    pd.DataFrame(links).to_csv("links.csv", index=False)
    return fraud


def test_frauds_are_found_from_their_own_columns_among_random_edges(command):
    fraud = write_fraud(own=True, ring=False)
    writing = "--predictions p.csv --probabilities"
    output = command(f"train nodes.csv links.csv --label-column is_fraud {writing}")
    assert output.splitlines()[-1].startswith("test accuracy: ")
    model, commonest, alone = row(output, "ROC AUC")
    assert (model > 0.9, commonest, alone > 0.9) == (True, 0.5, True)
    assert row(output, "recall of '1'")[0] > 50
    assert (row(output, "accuracy")[1], row(output, "recall of '1'")[1]) == (98, 0)
    for part in (
        "id account_id, label is_fraud",
        "dates: opened",
        "categories: country",
        "left out: notes",
        "source payer, target payee, no weight; left out: tx_id",
        "4000 nodes, 16000 edges",
        "class weights are on",
    ):
        assert part in command.said
    written = pd.read_csv("p.csv")
    np.testing.assert_allclose(written.probability_0 + written.probability_1, 1, atol=1e-5)
    assert written.probability_1[fraud].mean() > 5 * written.probability_1[~fraud].mean()


def test_the_baseline_shows_what_the_graph_adds(command):
    write_fraud(own=False, ring=True)
    output = command("train nodes.csv links.csv --label-column is_fraud")
    model, _, alone = row(output, "ROC AUC")
    assert model > 0.9
    assert alone < 0.8


def test_a_model_that_predicts_one_class_is_warned_of(command):
    write_fraud(own=False, ring=False, rows=1000)
    flags = "--label-column is_fraud --class-weights none --epochs 40 --weight-decay 1"
    with pytest.warns(UserWarning, match="predicts only one class, '0'"):
        command(f"train nodes.csv {flags}")


def test_one_measured_column_is_learned_and_the_label_is_named(command):
    size = np.random.default_rng(0).uniform(1, 2, 200) + np.arange(200) % 2 * 2
    table = {"id": range(200), "f": size, "category": [*"ab"] * 100, "is_fraud": 0}
    pd.DataFrame(table).to_csv("t.csv", index=False)
    assert row(command("train t.csv --epochs 60"), "accuracy")[0] > 95
    assert "label category" in command.said


def test_edges_to_unknown_nodes_are_refused_or_dropped_on_request(command, tmp_path):
    (tmp_path / "n.csv").write_text("id,label,f\na,x,1\nb,y,5\nc,x,2\nd,y,6\n")
    (tmp_path / "e.csv").write_text("p,q,r\na,c,b\nb,d,a\n")
    assert "--source-column" in command("train n.csv e.csv", fails=True)
    command("train n.csv e.csv --source-column p --target-column q --epochs 30 --save m.pt")
    expected = command("predict m.pt n.csv e.csv")
    assert re.search(r"source p, target q.*4 nodes, 2 edges.*macro-F1", command.said, re.DOTALL)
    (tmp_path / "e.csv").write_text("p,q,r\na,c,b\nzed,a,a\nb,d,a\n")
    assert re.search("'zed'.*--drop-unknown-edges", command("predict m.pt n.csv e.csv", fails=True))
    with pytest.warns(UserWarning, match=r"1 of 3 edges .*'zed'.* left out"):
        assert command("predict m.pt n.csv e.csv --drop-unknown-edges") == expected
    assert "'zed'" in command("train n.csv e.csv --source-column p --target-column q", fails=True)


def test_bench_says_how_it_read_a_file(command, tmp_path):
    (tmp_path / "e.csv").write_text("a,likes,b\nb,knows,c\n")
    command("bench e.csv --target-column 2 --cases forward --widths 2 --peer SciPy --seconds 0.001")
    assert command.said.startswith("e.csv: 3 nodes, 2 edges; source position 0, target position 2")


def test_scores_against_a_count_by_hand():
    second = np.array([0.9, 0.4, 0.6, 0.1, 0.2])
    predicted = (second > 0.5).astype(int)
    found = scores(np.array([1, 1, 0, 0, 0]), predicted, np.stack([1 - second, second], 1))
    assert found[:4] == pytest.approx((3 / 5, (1 / 2 + 2 / 3) / 2, 5 / 6, (1 + 2 / 3) / 2))
    assert found.recalls == pytest.approx([2 / 3, 1 / 2])


def test_class_weights_give_torchs_weighted_loss():
    club, model, weights = load_dataset(), GCN(34, 4, 2, dropout=0), torch.tensor([1.0, 9.0])
    given = model, club.x, club.graph, club.y, club.train
    expected = cross_entropy(model(club.x, club.graph)[club.train], club.y[club.train], weights)
    assert fit(*given, epochs=1, class_weights=weights).loss == pytest.approx([expected.item()])
    for bad in ([1.0], [1.0, 0.0], [1.0, 1.0, 1.0]):
        with pytest.raises(ValueError, match="class_weights"):
            fit(*given, class_weights=torch.tensor(bad))
