import gzip

import numpy as np
import pytest
import scipy.io
import scipy.sparse
import torch

from gcn_ext import load_graph, spmm

WIDE = np.array([[0, 1.5, 0, 0], [-2, 0, 0, 3]])
LOWER = np.array([[0, 0, 0], [1.5, 0, 0], [-2, 4, 0]])
BANNER = "%%MatrixMarket matrix coordinate real general\n"


def dense(graph):
    sources = graph.num_nodes if isinstance(graph.num_nodes, int) else graph.num_nodes[0]
    return spmm(graph, torch.eye(sources, dtype=torch.float64)).numpy()


@pytest.mark.parametrize("matrix", [WIDE, LOWER + LOWER.T + np.eye(3), LOWER - LOWER.T, 0 * WIDE])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.coo_matrix])
def test_matrix_market_from_scipy(tmp_path, matrix, form):
    scipy.io.mmwrite(tmp_path / "a.mtx", form(matrix))
    (tmp_path / "a.gz").write_bytes(gzip.compress((tmp_path / "a.mtx").read_bytes()))
    for name in ("a.mtx", "a.gz"):
        graph = load_graph(tmp_path / name)
        np.testing.assert_array_equal(dense(graph), matrix)
        assert graph._from_matrix
        assert graph.node_ids is None


def test_matrix_market_as_typed(tmp_path):
    text = "\ufeff\r%matrixmarket Matrix Coordinate Real General\r% c\r\r 2\t4 3\r1 2 +1.5\r\r"
    (tmp_path / "a.mtx").write_bytes((text + "% c\r 2 1\t-2 \r2 4 .3E+1").encode())
    np.testing.assert_array_equal(dense(load_graph(tmp_path / "a.mtx")), WIDE)
    assert load_graph(tmp_path / "a.mtx", weight=False).edge_weight is None
    with pytest.raises(ValueError, match="cannot be symmetrized"):
        load_graph(tmp_path / "a.mtx", symmetrize=True)


@pytest.mark.parametrize(("name", "count"), [("karate", 156), ("west0067", 294), ("LFAT5", 46)])
def test_real_matrices(data, name, count):
    path = data / "formats" / f"{name}.mtx"
    graph = load_graph(path)
    assert graph.num_edges == count
    np.testing.assert_array_equal(dense(graph), scipy.io.mmread(path).toarray())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2 2 1\n1 2 1\n", "Missing banner"),
        (BANNER, "Premature EOF"),
        (BANNER + "2 2\n", "header"),
        (BANNER + f"{10**12} 2 0\n", "limit"),
        (BANNER + f"2 2 {10**15}\n1 1 1\n", "line 2 promises .* not 1"),
        (BANNER + "2 2 1\n1 1 1\n2 2 1\n", "not 2"),
        (BANNER + "% c\n2 2 2\n1 1 1\n\n3 1 1\n", "Line 6"),
        (BANNER + "2 2 1\n0 1 1\n", "Line 3"),
        (BANNER + f"2 2 1\n{10**30} 1 1\n", "Line 3"),
        (BANNER + "2 2 1\n1 1 0,5", "line 3 is '1 1 0,5'"),
        (BANNER + "2 2 1\n1 1\n", "line 3"),
        (BANNER + "2 2 1\n1 1 nan\n", "line 3"),
        (BANNER + "2 2 2\n1 2 1\n\n1 1 1e999\n", "inf, not a finite"),
        (BANNER.replace("real", "complex") + "2 2 1\n1 1 1 1\n", "complex"),
        (BANNER.replace("real", "pattern") + "2 2 1\n1 1 5\n", "line 3"),
        (BANNER.replace("general", "symmetric") + "2 3 0\n", "square"),
        (BANNER.replace("general", "skew-symmetric") + "2 2 1\n2 2 1\n", "entry 2 2 is outside"),
        (BANNER.replace("general", "symmetric") + "2 2 2\n2 1 1\n1 2 1\n", "entry 2 1 is outside"),
        ("%%MatrixMarket matrix array real general\n99999 99999\n1\n", "promises"),
    ],
)
def test_broken_matrix_market(tmp_path, text, message):
    (tmp_path / "a.mtx").write_text(text)
    with pytest.raises(ValueError, match=f"a.mtx: .*{message}"):
        load_graph(tmp_path / "a.mtx")


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "dia"])
@pytest.mark.parametrize("kind", ["matrix", "array"])
def test_scipy_archives(tmp_path, layout, kind):
    scipy.sparse.save_npz(tmp_path / "a.npz", getattr(scipy.sparse, f"{layout}_{kind}")(WIDE))
    np.testing.assert_array_equal(dense(load_graph(tmp_path / "a.npz")), WIDE)


def test_our_archives(data):
    path = data / "graphs" / "foodweb_baydry_weighted.npz"
    graph = load_graph(path)
    with np.load(path) as stored:
        np.testing.assert_array_equal(graph.edge_index, stored["edge_index"])
        np.testing.assert_array_equal(graph.edge_weight, stored["edge_weight"])
    assert (graph.num_nodes, graph._from_matrix) == (128, False)
    both = dense(load_graph(path, symmetrize=True))
    np.testing.assert_array_equal(both, np.maximum(dense(graph), dense(graph).T))


OURS = {"edge_index": [[0, 1, 1], [1, 2, 0]], "num_nodes": 3}
CSR = {"format": "csr", "shape": [2, 2], "indptr": [0, 1, 2], "indices": [1, 0], "data": [1, 2]}


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"other": 1}, "no array called edge_index; it holds other"),
        (OURS | {"num_nodes": 2}, r"edge_index\[1, 1\] is 2"),
        (OURS | {"num_nodes": 2**40}, "limit"),
        (OURS | {"num_nodes": 3.5}, "num_nodes"),
        (OURS | {"edge_index": [[0, 1]] * 3}, r"not \[2, E\]"),
        (OURS | {"edge_index": [[0.5], [1]]}, "integers"),
        (OURS | {"edge_index": np.array([{}])}, "Object arrays"),
        (OURS | {"edge_weight": [1, np.nan, 1]}, r"edge_weight\[1\] is nan"),
        (OURS | {"edge_weight": [1j, 1, 1]}, "complex"),
        (OURS | {"edge_weight": [1]}, "length 1"),
        (CSR | {"indptr": [0, 9, 2]}, "indptr must not fall"),
        (CSR | {"indptr": [0, 9, 0]}, "indptr must not fall"),
        (CSR | {"indptr": [0, 2]}, "should be 3"),
        (CSR | {"indices": [1, -1]}, "indices must be >= 0"),
        (CSR | {"data": [1]}, "same size"),
        (CSR | {"shape": [2, 2**40]}, "limit"),
    ],
)
def test_broken_archives(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises((ValueError, IndexError), match=f"a.npz: .*{message}"):
        load_graph(tmp_path / "a.npz")


def test_damaged_archives(tmp_path):
    path = tmp_path / "a.npz"
    np.savez_compressed(path, **OURS)
    whole = path.read_bytes()
    for content in (whole[:3], whole[:-30], whole[:70] + bytes(20) + whole[90:]):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"a\.npz: cannot read"):
            load_graph(path)


def test_matrix_market_as_scipy_has_it(tmp_path):
    text = BANNER.replace("real", "unsigned-integer") + "% café\n1 2 1\n1 2 7\n"
    (tmp_path / "a.mtx").write_text(text, "latin-1")
    assert dense(load_graph(tmp_path / "a.mtx")).tolist() == [[0, 7]]
    (tmp_path / "a.mtx").write_text("%%MatrixMarket matrix array real general\n0 0\n")
    assert load_graph(tmp_path / "a.mtx").num_edges == 0
