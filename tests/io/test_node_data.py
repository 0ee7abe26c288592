import pickle
import shutil

import numpy as np
import pytest
import scipy.sparse
import torch

from gcn_ext._io.datasets import load_nodes

TABLE = "id,label,split,a,b\nann,cat,train,0.5,1\nNA,,,2,-3\n007,dog,test,0,4\n"


@pytest.fixture
def load(tmp_path):
    def load(nodes, edges=None, **options):
        (tmp_path / "nodes.csv").write_bytes(nodes.encode())
        if edges is not None:
            (tmp_path / "edges.csv").write_bytes(edges.encode())
        return load_nodes(tmp_path / "nodes.csv", edges and tmp_path / "edges.csv", **options)

    return load


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        "\ufeff" + TABLE.replace(",", ";").replace(".", ",").replace("\n", "\r\n"),
        TABLE.replace(",", "\t"),
        TABLE.replace(",", " , ").replace("\n", ",\n\n,,\n"),
        "Animals,,,,\nName,survey 3\n\n" + TABLE,
        "# " + TABLE,
        "Set,a,Class,b,Node ID\nTrain,.5,cat,1,ann\n,2,?,−3,NA\nTEST,0,dog,4,007\n",
        ",id,label,split,a,b\n0,ann,cat,train,.5,1\n1,NA,,,2,-3\n2,007,dog,test,0,4\n",
    ],
)
def test_spellings_of_one_table(load, text):
    nodes = load(text)
    assert nodes.ids.tolist() == ["ann", "NA", "007"]
    assert nodes.features.dtype == np.float32
    assert nodes.features.tolist() == [[0.5, 1], [2, -3], [0, 4]]
    assert (nodes.feature_names, nodes.classes) == (["a", "b"], ["cat", "dog"])
    assert nodes.labels.tolist() == [0, -1, 1]
    assert [part.tolist() for part in nodes.split] == [[0], [], [2]]
    assert nodes.edge_index is None


@pytest.mark.parametrize(
    "edges", ["007,ann\nNA,NA\n", "who whom\n007 ann\nNA NA\n", "To;From\nann;007\nNA;NA\n"]
)
def test_edges_use_the_tables_ids(load, edges):
    nodes = load(TABLE, edges)
    assert nodes.edge_index.tolist() == [[2, 1], [0, 1]]
    assert (nodes.edge_index.dtype, nodes.edge_weight) == (torch.int64, None)


def test_numeric_ids_and_weights(load):
    nodes = load("id\n9.0\n3\n5\n", "3 9 0.5\n", symmetrize=True)
    assert nodes.ids.tolist() == ["9.0", "3", "5"]
    assert nodes.edge_index.tolist() == [[1, 0], [0, 1]]
    assert (nodes.edge_weight.tolist(), nodes.edge_weight.dtype) == ([0.5, 0.5], torch.float32)
    assert (nodes.features, nodes.split, nodes.labels.tolist()) == (None, None, [-1] * 3)


def test_the_tables_ids_settle_the_header(load):
    assert load("id\na\nb\n1\n2\n", "a,b\n1,2\n").edge_index.tolist() == [[0, 2], [1, 3]]


@pytest.mark.parametrize(
    ("cells", "labels", "classes"),
    [
        (["10", " 1.0", "1 ", "2", "NA"], [2, 0, 0, 1, -1], ["1", "2", "10"]),
        (["CAT", "cat", "cat.", "cat", "None"], [0, 0, 0, 0, 1], ["cat", "None"]),
        (["a", "A", "-1", '"1,000"', "1"], [4, 3, 0, 2, 1], ["-1", "1", "1,000", "A", "a"]),
    ],
)
def test_labels(load, cells, labels, classes):
    nodes = load("id,label\n" + "".join(f"{i},{cell}\n" for i, cell in enumerate(cells)))
    assert (nodes.labels.tolist(), nodes.classes) == (labels, classes)


def test_empty_cells_far_below_the_header(load):
    rows = "".join(f"{i}\t{'1' if i < 150 else ''}\t2\n" for i in range(200))
    assert load("id\tlabel\tf\n" + rows).labels.tolist() == [0] * 150 + [-1] * 50


def test_choosing_columns(load):
    text = "key,kind,fold,note,x,y\np,a,val,hi,1,true\nq,,test,ho,3,FALSE\n"
    nodes = load(text, id_column="KEY", label_column="kind", split_column="fold", ignore=["note"])
    assert nodes.features.tolist() == [[1, 1], [3, 0]]
    assert [part.tolist() for part in nodes.split] == [[], [0], []]
    nodes = load(text, feature_names=["y", "X"])
    assert (nodes.ids.tolist(), nodes.features.tolist()) == ([0, 1], [[1, 1], [0, 3]])
    with pytest.raises(ValueError, match="called 'z'"):
        load(text, feature_names=["x", "z"])
    with pytest.raises(ValueError, match=r"'k' \(--label-column\); the columns are key, kind"):
        load(text, label_column="k")


@pytest.mark.parametrize(
    ("nodes", "edges", "message"),
    [
        (TABLE, "from,to\nann,NA\n\nann,7\n", "edges.csv: line 4, column 'to': '7' is not an id"),
        (TABLE + "\nann,,,1,1\n", None, "nodes.csv: line 6.*'ann' repeats the id in line 2"),
        ("id\n1\n1.0\n", None, "line 3.*repeats"),
        (TABLE + ",,,1,1\n", None, "line 5, column 'id': an empty cell"),
        (TABLE + "d,,,1,big\n", None, "line 5, column 'b': 'big'.*--ignore"),
        (TABLE + "d,,,1e39,1\n", None, "line 5, column 'a'"),
        (TABLE + "d,,,1\n", None, "line 5, column 'b': an empty cell"),
        (TABLE + "d,,,1,2,3\n", None, "line 5 has 6 cells"),
        (TABLE + "d,,tset,1,1\n", None, "line 5, column 'split'"),
        (TABLE + "d,NA,,1,1\n", None, "line 5.*a class or a missing label"),
        (TABLE + "Total,,,2.5,2\n", None, "line 5.*sums"),
        ("id,a,a\n1,2,3\n", None, "2 columns called 'a'"),
        ("id,label,class\n1,2,3\n", None, "--label-column"),
        ("a,b\n1,2\n", "1,2\n", "--id-column"),
        ("0,red\n1,blue\nThe end\n2,red\n", None, "line 3 has 1 cells"),
        ("1,0.5,cat\n2,0.7,dog\n", None, "line 1.*header"),
    ],
)
def test_broken_tables(load, nodes, edges, message):
    with pytest.raises(ValueError, match=message):
        load(nodes, edges)


def test_karate_club():
    from torch_geometric.datasets import KarateClub

    nodes = load_nodes(None)
    assert sorted(nodes.edge_index.T.tolist()) == sorted(KarateClub()[0].edge_index.T.tolist())
    assert (nodes.classes, np.bincount(nodes.labels).tolist()) == (["Mr. Hi", "Officer"], [17, 17])
    assert (nodes.features, nodes.edge_weight, nodes.split) == (None, None, None)
    with pytest.raises(ValueError, match="only with a node table"):
        load_nodes(None, "edges.csv")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["Cora", "CiteSeer"])
def test_planetoid_equals_pyg(data, tmp_path, name):
    from torch_geometric.datasets import Planetoid

    (tmp_path / name / "raw").mkdir(parents=True)
    for path in (data / "planetoid" / name / "raw").iterdir():
        shutil.copyfile(path, tmp_path / name / "raw" / path.name)
    expected = Planetoid(tmp_path, name)[0]
    for folder in (tmp_path, tmp_path / name, tmp_path / name / "raw"):
        nodes = load_nodes(folder)
        assert np.array_equal(nodes.features.toarray(), expected.x)
        assert np.array_equal(nodes.labels, expected.y)
        assert torch.equal(nodes.edge_index, expected.edge_index)
        for part, mask in zip(nodes.split, ("train", "val", "test"), strict=True):
            assert np.array_equal(part, np.flatnonzero(expected[f"{mask}_mask"]))


def test_planetoid_root_with_several(data):
    with pytest.raises(ValueError, match=r"several data sets.*CiteSeer.*Cora"):
        load_nodes(data / "planetoid")


def bad_csr():
    matrix = scipy.sparse.csr_matrix(np.eye(2))
    matrix.indices[0] = 99
    return matrix


@pytest.mark.parametrize(
    ("part", "content", "message"),
    [
        ("allx", pickle.dumps(print), "builtins.print, which is not allowed"),
        ("allx", pickle.dumps(bad_csr(), 4), "allx: .*indices must be < 2"),
        ("tx", pickle.dumps([1]), "not a CSR"),
        ("ty", pickle.dumps(np.eye(2), 4), "do not belong together"),
        ("graph", pickle.dumps({0: [7]}), r"neighbours\[0\] is 7"),
        ("graph", pickle.dumps({0: [1]})[:-3], "cannot read IND.Toy.graph"),
        ("test.index", b"\n0\n", "different nodes from 2 to 2"),
    ],
)
def test_broken_planetoid(tmp_path, part, content, message):
    x, y = scipy.sparse.csr_matrix(np.eye(2)), np.eye(2)
    parts = {"allx": x, "tx": x[:1], "y": y[:1], "ally": y, "ty": y[1:], "graph": {0: [2]}}
    for name, value in parts.items():
        (tmp_path / f"IND.Toy.{name}").write_bytes(pickle.dumps(value, 4))
    (tmp_path / "IND.Toy.test.index").write_text("2\n")
    assert load_nodes(tmp_path).labels.tolist() == [0, 1, 1]
    (tmp_path / f"IND.Toy.{part}").write_bytes(content)
    with pytest.raises((ValueError, IndexError), match=message):
        load_nodes(tmp_path)


def test_real_archives(data):
    nodes = load_nodes(data / "graphs" / "cora.npz")
    with np.load(data / "graphs" / "cora.npz") as stored:
        x = scipy.sparse.csr_matrix((stored["x_data"], stored["x_indices"], stored["x_indptr"]))
        assert (nodes.features != x).nnz == 0
        assert np.array_equal(nodes.labels, stored["y"])
        assert np.array_equal(nodes.split[2], stored["test_idx"])
    assert load_nodes(data / "graphs" / "pubmed.npz").features is None


GRAPH = {"edge_index": [[0], [1]], "y": [5, -1, 2]}
X = {"x_shape": [3, 2], "x_indptr": [0, 1, 1, 1], "x_indices": [1], "x_data": [2.0]}


def test_dense_features_and_masks(tmp_path):
    np.savez(tmp_path / "a.npz", **GRAPH, x=np.eye(3), train_mask=[True, True, False], test_idx=[2])
    nodes = load_nodes(tmp_path / "a.npz")
    assert (nodes.labels.tolist(), nodes.classes) == ([1, -1, 0], ["2", "5"])
    assert [part.tolist() for part in nodes.split] == [[0], [], [2]]
    assert nodes.features.dtype == np.float32


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (X | {"x_indices": [2]}, "indices must be < 2"),
        (X | {"x_data": [1e39]}, "finite float32"),
        (X | {"num_nodes": 4}, "x has length 3"),
        ({"x_data": [1.0]}, "no array called x_shape"),
        ({"y": [0.5, 1, 1]}, "integers"),
        ({"train_idx": [3]}, r"train_idx\[0\] is 3"),
        ({"train_idx": [0], "test_idx": [0]}, "node 0 .* more than once"),
    ],
)
def test_broken_archives(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **GRAPH | arrays)
    with pytest.raises((ValueError, IndexError), match=f"a.npz: .*{message}"):
        load_nodes(tmp_path / "a.npz")


def test_rows_that_start_like_comments_do_not_vanish(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("label,id,f\ncat,a,1\n#N/A,b,2\n# dog,c,3\n#checked, twice\n")
    assert load_nodes(path).labels.tolist() == [0, -1]
    path.write_text("id,f,label\na,1,cat\n#tag,2,\n")
    with pytest.raises(ValueError, match="line 3 may be a comment or a node"):
        load_nodes(path)


def test_row_numbers_and_masks_do_not_pass_for_features(tmp_path):
    def load(name):
        (tmp_path / "t.csv").write_text(f"{name},f\n" + "".join(f"{i},1\n" for i in range(30)))
        return load_nodes(tmp_path / "t.csv")

    assert load("index").feature_names == ["f"]
    with pytest.warns(UserWarning, match="looks like ids"):
        load("user")
    with pytest.raises(ValueError, match="part of a split"):
        load("Train_Mask")


def test_arrays_under_other_names_are_pointed_out(tmp_path):
    np.savez(tmp_path / "a.npz", edge_index=[[0], [1]], features=np.eye(2), idx_train=[0])
    with pytest.warns(UserWarning, match="features, idx_train are not used"):
        load_nodes(tmp_path / "a.npz")


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("0 red\n1 blue\n2 red\n", {}),
        ("0,7\n1,1\n2,7\n", {}),
        ("ann\tred\nbob\tblue\ncy\tred\n", {}),
        ("red 0\nblue 1\nred 2\n", {"id_column": 1}),
        ("0,.5,red\n1,.7,blue\n2,.9,red\n", {"id_column": "0", "label_column": "2"}),
        ("who,x,hue\n0,.5,red\n1,.7,blue\n2,.9,red\n", {"id_column": 0, "label_column": 2}),
        ("a,x,z\nb,x,y\nc,x,z\n", {"label_column": 2, "ignore": [0, 1], "header": False}),
    ],
)
def test_labels_without_a_header_or_by_position(load, text, options):
    nodes = load(text, **options)
    assert nodes.labels.tolist() == [1, 0, 1]
    assert (
        nodes.feature_names == []
        or nodes.features.tolist() == np.float32([[0.5], [0.7], [0.9]]).tolist()
    )
