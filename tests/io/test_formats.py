"""Graphs and tables that other libraries wrote come back whole."""

import gzip
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gcn_ext import load_graph
from gcn_ext._io.datasets import load_nodes
from gcn_ext.training import _data

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

NUMBERS = st.integers(-5, 20) | st.integers(2**40, 2**49)
NAMES = st.from_regex(r"[a-cé][a-c0-9'&< ]?[a-c]", fullmatch=True)
WEIGHTS = st.floats(-1e30, 1e30)


@pytest.fixture(scope="module")
def nx():
    return pytest.importorskip("networkx")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("formats")


@pytest.fixture
def load(tmp_path):
    def load(name, text, **options):
        (tmp_path / name).write_text(text.replace(" / ", "\n"))
        return load_graph(tmp_path / name, **options)

    return load


def edges(graph):
    weights = [] if graph.edge_weight is None else [graph.edge_weight.tolist()]
    return sorted(zip(*graph.node_ids[graph.edge_index.numpy()].tolist(), *weights, strict=True))


def save(frame, path, **options):
    if path.suffix == ".csv":
        return frame.to_csv(path, **options)
    pytest.importorskip("pyarrow" if path.suffix == ".parquet" else "openpyxl")
    return (frame.to_parquet if path.suffix == ".parquet" else frame.to_excel)(path, **options)


@pytest.mark.parametrize("kind", ["graphml", "gexf", "gml", "pajek", "adjlist"])
@settings(max_examples=30)
@given(data=st.data(), directed=st.booleans(), weighted=st.booleans(), packed=st.booleans())
def test_graphs_from_networkx(nx, folder, kind, data, directed, weighted, packed):
    names = NAMES.filter(lambda name: " " not in name) if kind == "adjlist" else NAMES
    ids = data.draw(
        st.one_of(st.lists(s, min_size=1, max_size=6, unique=True) for s in (NUMBERS, names))
    )
    links = data.draw(st.lists(st.tuples(*[st.sampled_from(ids)] * 2, WEIGHTS), max_size=8))
    graph = nx.MultiDiGraph() if directed else nx.MultiGraph()
    graph.add_nodes_from(ids)
    graph.add_edges_from((u, v, {"weight": w} if weighted else {}) for u, v, w in links)
    path = folder / f"g.{kind}{'.gz' * packed}"
    getattr(nx, f"write_{kind}")(graph, path)

    # Pajek gives each edge a weight. An adjacency list has neither weights nor directions.
    expected = [(u, v, w if weighted else 1) for u, v, w in links]
    if kind == "adjlist":
        expected = list(graph.edges())
    elif not directed:
        expected += [(v, u, w) for u, v, w in expected if u != v]
    if not weighted and kind != "pajek":
        expected = [edge[:2] for edge in expected]
    found = load_graph(path)
    assert (found.node_ids.tolist(), edges(found)) == (sorted(ids), sorted(expected))


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".xlsx"])
@settings(max_examples=20)
@given(data=st.data(), index=st.booleans())
def test_edge_lists_from_pandas(folder, suffix, data, index):
    ids = data.draw(st.sampled_from([NUMBERS, NAMES, st.sampled_from(["007", "7", "#a", "NA"])]))
    # openpyxl writes 16 digits.
    weights = WEIGHTS.map(lambda w: float(f"{w:.15g}")) if suffix == ".xlsx" else WEIGHTS
    rows = data.draw(st.lists(st.tuples(ids, ids, weights), min_size=1, max_size=8))
    options = {"quoting": 2} if suffix == ".csv" else {}
    frame = pd.DataFrame(rows, columns=["source", "target", "weight"])
    save(frame, folder / f"e{suffix}", index=index, **options)
    if all(end == "7" for row in rows for end in row[:2]):
        rows = [(7, 7, row[2]) for row in rows]
    assert edges(load_graph(folder / f"e{suffix}")) == sorted(rows)


@pytest.mark.parametrize("suffix", [".parquet", ".xlsx"])
def test_node_tables_equal_their_csv(tmp_path, suffix):
    table = {
        "label": ["cat", None, "dog", "cat"],
        "age": pd.array([21, None, 40, 7], "Int64"),
        "city": pd.Categorical(["Oslo", "Rome", "Oslo", None]),
        "paid": [True, False, True, True],
        "seen": pd.to_datetime(["2024-01-02 10:30", "2023-12-31 00:00", None, "1950-05-06 01:02"]),
        "score": [0.1, 1e-7, -3.0, np.nan],
    }
    frame = pd.DataFrame(table, pd.Index(["007", "=x", "NA", "é"], name="id"))
    frame = frame.rename(index={"=x": "x"}) if suffix == ".xlsx" else frame
    save(frame, tmp_path / "t.csv"), save(frame, tmp_path / f"t{suffix}")
    expected, found = (_data.read(tmp_path / f"t{end}", None) for end in (".csv", suffix))
    assert found.ids.tolist() == frame.index.tolist()
    assert (found.labels.tolist(), found.feature_names) == ([0, -1, 1, 0], [*table][1:])
    pd.testing.assert_frame_equal(found.features, expected.features)


def test_parquet_keeps_large_ids_and_names_the_row_at_fault(tmp_path):
    big = 2**62 + 1
    frame = pd.DataFrame({"src": pd.array([big, 1, None], "Int64"), "dst": [1, big - 1, 2]})
    save(frame[:2], tmp_path / "e.parquet")
    assert edges(load_graph(tmp_path / "e.parquet")) == [(1, big - 1), (big, 1)]
    save(frame, tmp_path / "e.parquet")
    with pytest.raises(ValueError, match="row 3, column 'src': an empty cell"):
        load_graph(tmp_path / "e.parquet")


def test_parquet_whose_schema_contradicts_its_chunks(tmp_path):
    save(pd.DataFrame({"src": ["a"], "dst": ["b"]}), path := tmp_path / "e.parquet")
    optional, required = b"\x25\x02\x18\x03src", b"\x25\x00\x18\x03src"
    path.write_bytes(path.read_bytes().replace(optional, required))
    with pytest.raises(ValueError, match="cannot read the Parquet file"):
        load_graph(path)


def test_parquet_with_text_stored_as_differences(tmp_path):
    frame = pd.DataFrame({"src": ["ann", "anna"], "dst": ["bob", "ann"]})
    encodings = {"src": "DELTA_BYTE_ARRAY", "dst": "DELTA_LENGTH_BYTE_ARRAY"}
    save(frame, tmp_path / "e.parquet", use_dictionary=False, column_encoding=encodings)
    assert edges(load_graph(tmp_path / "e.parquet")) == [("ann", "bob"), ("anna", "ann")]


def test_the_sheets_of_a_workbook(tmp_path):
    pytest.importorskip("openpyxl")
    links, path = pd.DataFrame({"from": ["b"], "to": ["a"]}), tmp_path / "book.xlsx"
    for title in ("Edges", "Calls"):
        with pd.ExcelWriter(path) as book:
            pd.DataFrame({"id": [*"ab"], "f": 1}).to_excel(book, sheet_name="Nodes", index=False)
            links.to_excel(book, sheet_name=title, index=False, startrow=2, startcol=1)
        options = {"edge_sheet": "calls"} if title == "Calls" else {}
        assert load_nodes(path, path, **options).edge_index.tolist() == [[1], [0]]
    with pytest.raises(ValueError, match=r"'Nodes', 'Calls'; name one with sheet="):
        load_graph(path)


@pytest.mark.parametrize("kind", ["graphml", "gexf", "gml", "pajek"])
def test_node_attributes_are_the_node_table(nx, tmp_path, kind):
    club = nx.karate_club_graph()
    if kind != "pajek":  # which stores no numbers
        nx.set_node_attributes(club, {node: node / 4 for node in range(1, 34)}, "age")
    getattr(nx, f"write_{kind}")(club, tmp_path / "club")
    nodes = _data.read(tmp_path / "club", None, label_column="club")
    assert nodes.ids.tolist() == [str(node) for node in club]
    assert [nodes.classes[i] for i in nodes.labels] == [club.nodes[n]["club"] for n in club]
    matrix = np.zeros((34, 34))
    matrix[tuple(nodes.edge_index)] = nodes.edge_weight
    np.testing.assert_array_equal(matrix, nx.to_numpy_array(club))
    assert nodes.feature_names == ["age"] * (kind != "pajek")
    if nodes.feature_names:
        np.testing.assert_array_equal(nodes.features["age"], [np.nan, *np.arange(1, 34) / 4])


def test_an_attribute_can_name_the_nodes(nx, tmp_path):
    graph = nx.path_graph(2)
    nx.set_node_attributes(graph, {0: {"name": "Cy", "club": 1}, 1: {"name": "Al", "club": 2}})
    nx.write_graphml(graph, tmp_path / "g")
    for choice in ({"id_column": "name"}, {"trained_roles": ("name", None, None)}):
        nodes = load_nodes(tmp_path / "g", label_column="club", **choice)
        assert (nodes.ids.tolist(), nodes.feature_names) == (["Cy", "Al"], [])


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_an_index_of_numbers_names_the_rows(tmp_path, suffix):
    save(pd.DataFrame({"label": ["a", "b"]}, [7, 3]), path := tmp_path / f"t{suffix}")
    assert load_nodes(path).ids.tolist() == ["7", "3"]
    save(pd.DataFrame([[0, 5, 0], [0, 0, 0], [0, 0, 0]], [3, 2, 1], ["1", "2", "3"]), path)
    assert edges(load_graph(path, source="rows")) == [("3", "2", 5)]


GRAPHML = '<graphml xmlns="http://graphml.graphdrawing.org/xmlns">{}</graphml>'
GRAPH = '<graph edgedefault="directed"><node id="a"/><node id="b"/>{}</graph>'
EDGE = '<edge source="a" target="b">{}</edge>'
KEY = '<key id="w" for="edge" attr.name="Weight" attr.type="double"><default>3</default></key>'
GEXF = """<gexf xmlns="http://www.gexf.net/1.3"><graph defaultedgetype="directed"><nodes>
<node id="a"/><node id="b"/></nodes><edges><edge id="0" source="a" target="b" type="mutual"/>
<edge id="1" source="a" target="a" weight="2"/></edges></graph></gexf>"""
GML = 'graph [ directed 1 node [ id 1 label "x" ] node [ id 2 label "x" ] / {} ]'


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("g.adjlist", "1 2 3 / 2 1 # note / 3", [(1, 2), (1, 3), (2, 1)]),
        ("g.adjlist", "1: 2, 3 / 2,1,,", [(1, 2), (1, 3), (2, 1)]),
        ("g.xml", GRAPHML.format(KEY + GRAPH.format(EDGE.format(""))), [("a", "b", 3)]),
        ("g.xml", GEXF, [("a", "a", 2), ("a", "b", 1), ("b", "a", 1)]),
        ("g.txt", GML.format("edge [ source 1 target 2 value 1e-05 ] " * 2), [(1, 2, 1e-5)] * 2),
        (
            "g.net",
            "% c / *Vertices 3 / *Arcs / 1 2 5 / *Edges / 2 3",
            [(1, 2, 5), (2, 3, 1), (3, 2, 1)],
        ),
        ("g.net", '*Vertices 2 / 1 "x" / 2 "x" / *Arcslist / 1 1 2', [(1, 1), (1, 2)]),
    ],
)
def test_graph_files_of_other_tools(nx, load, name, text, expected):
    assert edges(load(name, text)) == expected


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("g.adjlist", "1 2:0.5 3:1", "line 1 must hold only ids"),
        ("g.adjlist", "1 2,5 3,7 / 2 1,5", "line 1 must hold only ids"),
        ("g.adjlist", "0 1 / 1 {} / 1 0", "line 2 must hold only ids"),
        ("g.xml", GRAPHML.format(GRAPH.format('<edge source="a"/>')), "edge 1 lacks"),
        ("g.xml", GRAPHML.format(KEY.replace("edge", "all") + GRAPH.format("")), "has a default"),
        ("g.net", "*Vertices / *Arcs", "line 1: .*their number"),
        ("g.net", "*Vertices 2 / *Arcs / 1 2 nan", "is nan"),
        ("g.adjlist", "a b / New York\tRome", "line 2 must hold only ids"),
        ("g.xml", GRAPHML.format(GRAPH.format("") + GRAPH.format(EDGE.format(""))), "several"),
        ("g.xml", GRAPHML.format(GRAPH)[:-20], "GraphML file: .*line 1"),
        ("g.gml", GML.format("edge [ source 1 target 3 ]"), "undefined target 3"),
        ("g.gml", GML.format('edge [ source 1 target 2 weight "x" ]'), "'weight' as weights"),
        ("g.net", "*Vertices 2 / *Arcs / 1 3", "line 3: .*from 1 to 2"),
        ("g.net", "*Vertices 2 / *Matrix / 0 1 / 1 0", "matrix' is not read"),
        ("g.net", "*Vertices 2000000000", "limit"),
        ("g.parquet", "1,2", "Parquet"),
        ("g.xlsx", "1,2", "workbook"),
    ],
)
def test_broken_graph_files(nx, load, name, text, message):
    with pytest.raises(ValueError, match=message):
        load(name, text)


@pytest.mark.parametrize(
    ("module", "extra"), [("pyarrow.parquet", "parquet"), ("openpyxl", "xlsx")]
)
def test_a_missing_library_names_its_extra(load, monkeypatch, module, extra):
    pytest.importorskip(module)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ModuleNotFoundError, match=f"install the {extra} extra"):
        load(f"g.{extra}", "1,2")


@pytest.mark.parametrize(("split", "count"), [("time", 2), ("sales_ranking", 4)])
def test_ogb_folders(tmp_path, split, count):
    def write(name, text):
        (path := tmp_path / "set" / f"{name}.csv.gz").parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(text.replace(" ", "\n").encode()))

    raw = {"edge": "0,1 2,1", "num-node-list": "4", "node-label": "7 nan 2 7"}
    for name, text in (raw | {"node-feat": "0.5,1 2,3 4,5 6,7"}).items():
        write(f"raw/{name}", text)
    for name, text in {"train": "3 0", "valid": "1", "test": "2"}.items():
        write(f"split/{split}/{name}", text)
    for folder in (tmp_path, tmp_path / "set", tmp_path / "set" / "raw"):
        nodes = load_nodes(folder)
        assert nodes.edge_index.T.tolist() == [[0, 1], [2, 1], [1, 0], [1, 2]][:count]
        assert (nodes.labels.tolist(), nodes.classes) == ([1, -1, 0, 1], ["2", "7"])
        assert nodes.features[:, 0].tolist() == [0.5, 2, 4, 6]
        assert [part.tolist() for part in nodes.split] == [[3, 0], [], [2]]
    for labels in ("0,1 1,1 0,0 1,0", "0 inf 1 1"):
        write("raw/node-label", labels)
        with pytest.raises(ValueError, match="one class for each node"):
            load_nodes(tmp_path)
    write("raw/node-label", "0 1 1 1")
    write("raw/edge", "0,1 #N/A,1")
    with pytest.raises(ValueError, match=r"edge\.csv\.gz.*#N/A"):
        load_nodes(tmp_path)


def test_other_folders_are_refused_by_name(tmp_path):
    for read in (load_graph, load_nodes):
        with pytest.raises(ValueError, match=r"folder.*name a file"):
            read(tmp_path)
