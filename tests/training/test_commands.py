"""gcn-ext train and predict, from files to files."""

import re

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import close

from gcn_ext._cli.train import _MODELS
from gcn_ext.training import TrainedModel, load_dataset


def score(output):
    return float(re.fullmatch(r"test accuracy: ([\d.]+)%.*", output.splitlines()[-1])[1])


def write_town(name, seed=0, labelled=60):
    """Two groups of people, which the features and the links both tell apart."""
    random, group = np.random.default_rng(seed), np.arange(120) % 2
    ids = np.array([f"{name} {i}" for i in random.permutation(120)])
    truth = np.array(["cat", "dog"])[group]
    table = pd.DataFrame({"id": ids, "label": np.where(np.arange(120) < labelled, truth, "")})
    table[["a", "b", "c"]] = random.normal(size=(120, 3)) + 3 * group[:, None] - 1
    table.to_csv(f"{name}.csv", index=False)
    source = random.integers(120, size=600)
    target = 2 * random.integers(60, size=600) + group[source]
    pd.DataFrame({"source": ids[source], "target": ids[target]}).to_csv("links.csv", index=False)
    return pd.Series(truth, ids)


def share_right(truth, path="p.csv"):
    predicted = pd.read_csv(path, index_col="id").prediction
    assert list(predicted.index) == list(truth.index)
    return (predicted == truth).mean()


def test_the_karate_club(command, real_device):
    output = command(f"train --runs 2 --epochs 60 --device {real_device}")
    assert re.fullmatch(r"test accuracy: [\d.]+% ± [\d.]+ over 2 runs", output.splitlines()[-1])
    assert score(output) > 80


@pytest.mark.parametrize(
    "flags", [*(f"--model {name}" for name in _MODELS), "--unsupervised", "--batch-size 16"]
)
def test_a_saved_model_repeats_its_predictions(command, real_device, tmp_path, flags):
    truth, on = write_town("old"), f"--device {real_device}"
    writing = "--predictions p.csv --embeddings z.csv --save m.pt"
    command(f"train old.csv links.csv --symmetrize --epochs 50 --hidden 8 {flags} {writing} {on}")
    assert share_right(truth) > 0.9
    assert torch.load("m.pt", weights_only=True)["version"] == 3
    assert command(f"predict m.pt old.csv links.csv {on}") == (tmp_path / "p.csv").read_text()
    command(f"predict m.pt old.csv links.csv --embeddings again.csv {on}")
    assert pd.read_csv("z.csv", index_col="id").shape == (120, 8)
    assert pd.read_csv("again.csv").equals(pd.read_csv("z.csv"))


@pytest.mark.parametrize("edges", ["links.csv", ""])
def test_a_new_graph_with_its_columns_in_another_order(command, edges):
    write_town("old")
    command(f"train old.csv {edges} --model mean --epochs 40 --save m.pt --plot run.png")
    truth = write_town("new", seed=1, labelled=0)
    command(f"predict m.pt new.csv {edges} --predictions p.csv")
    assert share_right(truth) > 0.9
    pd.read_csv("new.csv")[["c", "id", "b", "a"]].to_csv("new.csv", index=False)
    command(f"predict m.pt new.csv {edges} --predictions q.csv")
    assert pd.read_csv("q.csv").equals(pd.read_csv("p.csv"))


def test_without_features_nodes_are_known_by_id(command):
    truth = write_town("old")
    pd.read_csv("old.csv")[["id", "label"]].to_csv("old.csv", index=False)
    assert load_dataset("old.csv", "links.csv").x.layout == torch.sparse_csr
    command("train old.csv links.csv --symmetrize --epochs 60 --predictions p.csv --save m.pt")
    assert share_right(truth) > 0.9
    write_town("new")
    assert "only by id" in command("predict m.pt new.csv links.csv", fails=True)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("1,3\n0,0\n2,2", [[0.25, 0.75], [0, 0], [0.5, 0.5]]),
        ("-1,3\n0,3\n1,3", [[-(1.5**0.5), 0], [0, 0], [1.5**0.5, 0]]),
    ],
)
def test_scaling(tmp_path, rows, expected):
    (tmp_path / "t.csv").write_text(f"a,b\n{rows}\n")
    close(load_dataset(tmp_path / "t.csv").x, torch.tensor(expected))


def test_a_lone_table_is_joined_to_its_nearest_rows(tmp_path):
    (tmp_path / "t.csv").write_text("a\n-9\n-8\n5\n7\n12\n")
    edges = load_dataset(tmp_path / "t.csv", neighbors=1).graph.edge_index
    assert sorted(edges.T.tolist()) == [[0, 1], [1, 0], [2, 3], [3, 2], [3, 4], [4, 3]]


def test_the_split_is_seeded_and_leaves_out_the_unlabelled(command):
    write_town("old")
    first, again, other = (load_dataset("old.csv", seed=seed) for seed in (1, 1, 2))
    assert torch.equal(first.test, again.test)
    assert not torch.equal(first.test, other.test)
    parts = first.train, first.val, first.test
    assert list(map(len, parts)) == [36, 12, 12]
    assert sorted(torch.cat(parts).tolist()) == list(range(60))


def test_ids_and_classes_never_become_formulas(command, tmp_path):
    (tmp_path / "t.csv").write_text("id,label,a,b\n=1+1,@x,1,0\n-4,@x,1,0\nz,y,0,1\nw,y,0,1\n")
    command("train t.csv --neighbors 1 --epochs 50 --predictions p.csv")
    lines = (tmp_path / "p.csv").read_text().splitlines()
    assert [line.rsplit(",", 1)[0] for line in lines[1:3]] == ["'=1+1,'@x", "-4,'@x"]


def test_a_failure_while_writing_keeps_the_old_file(command, tmp_path, monkeypatch):
    def fail(file, *_):
        file.write("half")
        raise OSError("the disk is full")

    monkeypatch.setattr("gcn_ext._cli.tables.write_csv", fail)
    (tmp_path / "p.csv").write_text("old")
    assert "disk is full" in command("train --epochs 1 --predictions p.csv", fails=True)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"p.csv": "old"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train absent.csv", "absent.csv"),
        ("train old.csv --predictions old.csv", "also an input"),
        ("train --save no/m.pt", "no folder"),
        ("train --plot run.txt", ".png"),
        ("train --predictions /dev/stdout", "not a regular file"),
        ("train --order 3", "--model chebyshev"),
        ("train --device cuda:99", "cuda:99"),
        ("train --hidden 99999999999", "memory cannot hold"),
        ("train --hidden 8000000", "memory"),
        ("train --probabilities", "--predictions"),
        ("train old.csv --target-column label", "--label-column"),
        ("train --model lookup --inductive", "never saw"),
        ("predict old.csv old.csv", "as a saved model"),
    ],
)
def test_mistakes(command, words, message):
    write_town("old")
    assert message in command(words, fails=True)


def test_only_whole_models_of_a_known_version_load(command, tmp_path):
    command("train --epochs 1 --save m.pt")
    content, raw = torch.load("m.pt"), bytearray((tmp_path / "m.pt").read_bytes())
    raw[raw.index(content["state_dict"]["network.convs.0.lin.weight"].numpy().tobytes())] ^= 1
    (tmp_path / "damaged").write_bytes(raw)
    torch.save(content | {"version": 4}, "upgrade")
    torch.save(content | {"classes": tmp_path}, "pickled")
    for name in ("damaged", "upgrade", "pickled"):
        with pytest.raises(ValueError, match=f"saved model: .*{name}"):
            TrainedModel.load(name)


def test_citeseer(command, data):
    assert score(command(f"train {data}/graphs/citeseer.npz")) > 68.5


def test_a_new_row_is_joined_to_the_training_rows_alone(command):
    write_town("old")
    command("train old.csv --epochs 40 --save m.pt --predictions trained.csv")
    truth = write_town("new", seed=1, labelled=0)
    command("predict m.pt new.csv --predictions new_all.csv")
    assert share_right(truth, "new_all.csv") > 0.9
    mixed = pd.concat([pd.read_csv(name)[:3] for name in ("old.csv", "new.csv")])
    mixed.to_csv("few.csv", index=False)
    command("predict m.pt few.csv --predictions p.csv")
    expected = pd.concat([pd.read_csv(name)[:3] for name in ("trained.csv", "new_all.csv")])
    pd.testing.assert_frame_equal(pd.read_csv("p.csv"), expected.reset_index(drop=True), atol=2e-4)


def test_a_model_remembers_how_its_data_was_read(command, tmp_path):
    write_town("old")
    table = pd.read_csv("old.csv").rename(columns={"id": "who", "label": "kind"})
    table.to_csv("old.csv", index=False)
    pd.read_csv("links.csv").assign(calls=np.arange(600) % 9).to_csv("calls.csv", index=False)
    names = "--id-column who --label-column kind --weight-column calls"
    command(f"train old.csv calls.csv {names} --epochs 5 --save m.pt --predictions p.csv")
    table.drop(columns="kind").to_csv("new.csv", index=False)
    assert command("predict m.pt new.csv calls.csv") == (tmp_path / "p.csv").read_text()
    assert "trained with edges" in command("predict m.pt new.csv", fails=True)
    assert "'calls'" in command("predict m.pt new.csv links.csv", fails=True)
    unweighted = "predict m.pt new.csv links.csv --weight-column none"
    assert "trained with edge weights" in command(unweighted, fails=True)
    command("train old.csv links.csv --id-column who --label-column kind --epochs 5 --save m.pt")
    weighted = "predict m.pt new.csv calls.csv --weight-column calls"
    assert "trained without edge weights" in command(weighted, fails=True)
