import csv
import gzip
import io
import pickle
import re
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gcn_ext import load_graph


@pytest.fixture
def load(tmp_path):
    def load(content, **options):
        path = tmp_path / "edges.txt"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_graph(path, **options)

    return load


def edges(graph):
    columns = graph.node_ids[graph.edge_index.numpy()].tolist()
    if graph.edge_weight is not None:
        columns.append(graph.edge_weight.tolist())
    return list(zip(*columns, strict=True))


@pytest.mark.parametrize(
    "text",
    [
        "30,7,0.5\n7,900,2\n",
        "30 7  0.5\r\n  7\t900 2 ",
        "30\t7\t0.5\r7\t900\t2\r",
        "30\t7\t0.5\n7 900 2\n",
        "30\t7 0.5\n7\t900 2\n",
        "30\t\t7\t0.5\n7\t900\t2\n",
        "30, 7, 0.5\n7, 900, 2\n",
        "30,\t7,\t0.5\n7,\t900,\t2\n",
        "30;7;0,5\n7;900;2\n",
        "30 7 0,5\n7 900 2,0\n",
        '"30","7","0,5"\n"7","900","2"\n',
        "\ufeff% note\n\n30 7 0.5 1999\n # it's \"odd\n7 900 2 2000\n\n",
        "30 7 0.5 # first\n7 900 2\n",
        "30,7,0.5 # first\n7,900,2\n",
        "30,7,0.5\n,,\n  \n7,900,2,,\n",
        "30,7,0.5,\n7,900,2,\n",
        "3.0e+01 7.0 5e-1\n7 900.0 2\n",
        "sep=;\nSource;Target;Weight\n30;7;0,5\n7;900;2\n",
        'WEIGHT (kg),note,to,From\n0.5,"two\n# lines",7,30\n2,,900,7\n',
        ",source,target,year,weight\n0,30,7,1999,0.5\n1,7,900,2000,2\n",
        "id,citing,cited,weight\n1,30,7,0.5\n2,7,900,2\n",
        "My graph,,\nExported,2024-01-01,\n\nsrc,dst,w\n30,7,0.5\n7,900,2\n",
        "Edges from source to target\nsource target weight\n30 7 0.5\n7 900 2\n",
        "My graph\n30,7,0.5\n7,900,2\n",
        "# weight target source\n0.5 7 30\n2 900 7\n",
        "# from to cost\n30 7 0.5\n7 900 2\n",
        gzip.compress(b"30 7 0.5\n7 900 2\n", mtime=0),
    ],
)
def test_spellings_of_one_graph(load, text):
    graph = load(text)
    assert graph.node_ids.tolist() == [7, 30, 900]
    assert edges(graph) == [(30, 7, 0.5), (7, 900, 2)]


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("NA,null\nnull,True\n", {}, [("NA", "null"), ("null", "True")]),
        ('"Lee, A" "B C"\n"B C" d\n', {}, [("Lee, A", "B C"), ("B C", "d")]),
        ("New York\tRome\nRome\tSan Jose\n", {}, [("New York", "Rome"), ("Rome", "San Jose")]),
        ("é f ,b\ne\u0301\xa0f,c\n", {}, [("é f", "b"), ("é f", "c")]),
        ("1,2\n007,7\n", {}, [("1", "2"), ("007", "7")]),
        ("1,2\n2,a\n", {}, [("1", "2"), ("2", "a")]),
        ("ann,5\nbob,5\n", {}, [("ann", "5"), ("bob", "5")]),
        (f"{2**62 + 1} {2**62}.0\n", {}, [(2**62 + 1, 2**62)]),
        (f"{2**64 + 1} {2**64}\n", {}, [(str(2**64 + 1), str(2**64))]),
        ("start end 1\nend a 2\n", {}, [("start", "end", 1), ("end", "a", 2)]),
        ('"#a",b\nb,"#a"\n#note\n', {}, [("#a", "b"), ("b", "#a")]),
        ("u v\n1 2\n", {}, [(1, 2)]),
        ("1 1\n1 1\n", {}, [(1, 1), (1, 1)]),
        ("1,2,cites\n", {}, [(1, 2)]),
        ("source,target,year\n1,2,1999\n", {}, [(1, 2)]),
        ("# src dst unixts\n1 2 1999\n", {}, [(1, 2)]),
        ("a,b\nc,d\n", {"header": False}, [("a", "b"), ("c", "d")]),
        ("a,b\nc,d\n", {"header": True}, [("c", "d")]),
        ("user,item,Stars\n1,2,5\n", {"weight": "stars"}, [(1, 2, 5)]),
        ("0.5 1 2\n", {"weight": 0}, [(1, 2, 0.5)]),
        ("1 2 {}\n2 3 {'weight': 4}\n", {"weight": False}, [(1, 2), (2, 3)]),
    ],
)
def test_ids_and_options(load, text, options, expected):
    graph = load(text, **options)
    assert edges(graph) == edges(pickle.loads(pickle.dumps(graph))) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("# only\n\n", "no rows"),
        ("source,target\n", "no rows below the header in line 1"),
        ("1\n2\n", "line 1 has one cell"),
        ("1 2\n3,4\n5,6\n", "line 1 has one cell"),
        ("source target\na b;c\nd e;f\n", "one cell, .* split at ';'"),
        ("Year,2024\n\n1,2\n", "line 1 may be a title or an edge"),
        ("# c\n1 2\n\n# c\n3\n4 5\n", "line 5 has 1 cells.*missing end"),
        ("1 2\n\n3 4 5\n", "line 1 has 2 cells, but line 3 has 3"),
        ("source,target\n1,2,3\n", "line 2 has 3 cells"),
        ("1,2,\n3,4,5\n", "line 1 has 2 cells"),
        ("1 2 .5\n2 3\n", "line 2, column 3: an empty cell"),
        ("1 2 nan\n", "line 1, column 3: 'nan'"),
        ("1 2 1\r\n2 3 1e999\r\n", "line 2, column 3: '1e999'"),
        ('from,to,note,weight\n1,2,"a\nb",1\n2,3,c,x\n', "line 4, column 'weight': 'x'"),
        ("1\t2\t1,234\n", "line 1, column 3: '1,234' may hold a decimal comma"),
        ("1;2;0,5\n2;3;1.234\n", "line 2, column 3: '1.234' has a point"),
        ('1,2\n3,"4\n5,6\n', "line 2 has an unclosed quote"),
        ("person,friend\nann,bob\n", "line 1.*header=True"),
        ("user,item,stars\n1,2,5\n", "'stars' may hold weights"),
        ("from,to\n1,2\nfrom,to\n3,4\n", "line 3 repeats the header"),
        ("a,#b\n#b,c\n", "line 1.*comment in line 2"),
        ("1 2 {'weight': 4}\n", "write_weighted_edgelist"),
        ("a,b\nb,é\n".encode("latin-1"), "line 2 is not UTF-8"),
        ("1,2\n".encode("utf-16"), "line 1 is not UTF-8"),
        (gzip.compress(b"1 2\n" * 99, mtime=0)[:-9], "gzip"),
    ],
)
def test_broken_files(load, text, message):
    with pytest.raises(ValueError, match=f"edges.txt: .*{message}"):
        load(text)


@pytest.mark.parametrize("weight", ["cost", 5, -1, 1, True])
def test_a_weight_column_that_is_not_there(load, weight):
    with pytest.raises(ValueError, match="column"):
        load("source,target\n1,2\n", weight=weight)


def test_symmetrize(load):
    graph = load("1 2\n2 1\n1 2\n3 3\n3 1\n", symmetrize=True)
    assert sorted(edges(graph)) == [(1, 2), (1, 3), (2, 1), (3, 1), (3, 3)]
    graph = load("1 2 1\n2 1 3\n1 2 4\n3 3 7\n3 1 -2\n", symmetrize=True)
    assert sorted(edges(graph)) == [(1, 2, 5), (1, 3, -2), (2, 1, 5), (3, 1, -2), (3, 3, 7)]


NAMES = st.from_regex(r'[a-cé][a-c0-9,; "]{0,4}[a-c]', fullmatch=True)


@given(
    st.sampled_from([st.integers(-(2**63), 2**63 - 1), st.integers(0, 20), NAMES]).flatmap(
        lambda ids: st.lists(st.tuples(ids, ids, st.integers(-999, 999)), min_size=1, max_size=8)
    ),
    st.sampled_from(",;\t "),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.booleans(),
)
def test_round_trip(tmp_path_factory, rows, separator, ending, header):
    rows = [(source, target, weight / 8) for source, target, weight in rows]
    text = io.StringIO()
    # Between spaces, a bare comma or semicolon could be the separator, and the reader asks.
    bare = header and not (separator == " " and re.search("[,;]", "".join(map(str, sum(rows, ())))))
    quoting = csv.QUOTE_MINIMAL if bare else csv.QUOTE_NONNUMERIC
    writer = csv.writer(text, delimiter=separator, lineterminator=ending, quoting=quoting)
    writer.writerows([("source", "target", "weight")] * header + rows)
    path = tmp_path_factory.getbasetemp() / "round_trip.csv"
    path.write_bytes(text.getvalue().encode())
    assert edges(load_graph(path, exact_ids=True)) == rows


@pytest.mark.parametrize(
    ("name", "nodes", "count"),
    [
        ("wiki-Vote.txt", 7115, 103689),
        ("foodweb-baydry.konect", 128, 2137),
        ("cora.cites", 2708, 5429),
    ],
)
def test_real_files(data, name, nodes, count):
    graph = load_graph(data / "formats" / name)
    assert (graph.num_nodes, graph.num_edges) == (nodes, count)
    expected = np.loadtxt(data / "formats" / name, comments=["#", "%"])
    np.testing.assert_allclose(edges(graph), expected, rtol=1e-12)


def test_without_pandas(load, monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(
        ModuleNotFoundError, match=r'edge list needs pandas.*pip install ".\[cli\]"'
    ):
        load("1 2\n")
    assert load("%%MatrixMarket matrix coordinate pattern general\n2 2 1\n1 2\n").num_edges == 1


def test_import_loads_no_parser():
    heavy = {"pandas", "sklearn", "networkx", "scipy.io"}
    code = f"import sys, gcn_ext; assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_an_encoding_is_named_and_never_detected(load, encoding):
    content = "from,to\r\né,€\r\n".encode(encoding)
    assert edges(load(content, encoding=encoding)) == [("é", "€")]
    with pytest.raises(ValueError, match=r"is not UTF-8 text.*encoding="):
        load(content)
    with pytest.raises(ValueError, match="no encoding called 'ansii'"):
        load(content, encoding="ansii")
