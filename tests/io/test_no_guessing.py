"""A file of edges is read as it was meant, or the reader says what it cannot tell."""

import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from gcn_ext import load_graph
from gcn_ext._io.datasets import load_nodes

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def load(tmp_path):
    def load(text, **options):
        (tmp_path / "g.csv").write_text(text.replace(" / ", "\n"))
        return load_graph(tmp_path / "g.csv", **options)

    return load


def edges(graph):
    index = graph.edge_index.numpy()
    columns = (index if graph.node_ids is None else graph.node_ids[index]).tolist()
    weights = [] if graph.edge_weight is None else [graph.edge_weight.tolist()]
    return sorted(zip(*columns, *weights, strict=True))


PERIODS = "user,friend,start,end / 1,2,2019,2021 / 2,3,2020,2022"
TRIANGLE = "0,1,1 / 1,0,1 / 1,1,0"
FLIGHTS = "XA,10,AAA,501,BBB,702 / XA,10,BBB,702,CCC,903"
GEPHI = "Source,Target,Type,Weight / a,b,Undirected,2 / b,c,Undirected,1"
FILMS = "user,film / 1,1 / 1,2 / 2,3"
PIVOT = ",u1,u2 / m1,1,0 / m2,0,1 / m3,1,1"
ROUTES = "from,to,route,colour / 1,2,North,red / 2,3,North,red / 3,4,East,blue"
TRIPLES = "ann,likes,bob / bob,knows,cy"


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        (PERIODS, {"source": "user", "target": 1, "weight": False}, [(1, 2), (2, 3)]),
        (TRIPLES, {"target": 2}, [("ann", "bob"), ("bob", "cy")]),
        (TRIANGLE, {"source": 0, "target": np.int64(1)}, [(0, 1, 1), (1, 0, 1), (1, 1, 0)]),
        ("s,p,o / a,likes,b", {"source": "o", "target": "s"}, [("b", "a")]),
        ("source,target / 1,2", {"source": "target"}, [(2, 1)]),
        ("tx_id,from_account,to_account / 900,1,2 / 901,2,3", {"weight": False}, [(1, 2), (2, 3)]),
        ("tx_id,account_to,account_from,currency / 900,1,2,EUR", {}, [(2, 1)]),
        ("hash,memo,from,to / h1,rent,0xa,0xb", {}, [("0xa", "0xb")]),
        ("user,friend,start_date,end_date / 1,2,2019-01-01,2021-01-01", {}, [(1, 2)]),
        ("day,u,v / 2020-01-01,1,2", {}, [(1, 2)]),
        ("SOURCE,TARGET / 1,2 / 2,3", {}, [(1, 2), (2, 3)]),
        ("from,to,type / 1,2,mutual / 2,3,work", {}, [(1, 2), (2, 3)]),
        (",A.b,X1 / a b,0,1 / 1,1,0", {}, [("A.b", "X1", 1), ("X1", "A.b", 1)]),
        ("userId,movieId,rating,timestamp / 1,2,4,964982703", {"weight": "rating"}, [(1, 2, 4)]),
        (":START_ID,:END_ID,weight:double / a,b,2.5", {}, [("a", "b", 2.5)]),
        ("~id,~from,~to,~label,cost:Float / e1,a,b,knows,2", {"weight": "cost"}, [("a", "b", 2)]),
        (":START_ID(User),:END_ID(Film) / 1,1", {}, [("User:1", "Film:1")]),
        ("% sym unweighted / 1 2", {}, [(1, 2), (2, 1)]),
        ("# Undirected graph: x / # FromNodeId\tToNodeId / 1\t2", {}, [(1, 2), (2, 1)]),
        ("# Directed graph (each unordered pair of nodes is saved once) / 1\t2", {}, [(1, 2)]),
        (",0,1 / 0,5,6 / 1,6,7 / 2,7,5", {}, [(5, 6), (6, 7), (7, 5)]),
        ("0,1 / a,b", {"header": True}, [("a", "b")]),
        ("1e+05,1.2e+07", {}, [(100_000, 12_000_000)]),
        ("% asym positive / 1 2 3", {}, [(1, 2, 3)]),
        ("source|target / 1|2", {}, [(1, 2)]),
        ("gi|1 gi|2 / gi|2 gi|3", {}, [("gi|1", "gi|2"), ("gi|2", "gi|3")]),
        (FLIGHTS, {"source": 2, "target": 4}, [("AAA", "BBB"), ("BBB", "CCC")]),
        (FLIGHTS + ",x,y", {"source": 2, "target": 4}, [("AAA", "BBB"), ("BBB", "CCC")]),
        (GEPHI, {}, [("a", "b", 2), ("b", "a", 2), ("b", "c", 1), ("c", "b", 1)]),
        ("Source,Target,Type / 1,2,Directed / 2,3,undirected", {}, [(1, 2), (2, 3), (3, 2)]),
        (FILMS, {"bipartite": False}, [(1, 1), (1, 2), (2, 3)]),
        (
            "user,film / 1,1 / 2,3",
            {"bipartite": True},
            [("user:1", "film:1"), ("user:2", "film:3")],
        ),
        ("node_1,node_2 / 1,2 / 2,3", {}, [(1, 2), (2, 3)]),
        ("follower,followee / 1,2 / 2,3", {}, [(1, 2), (2, 3)]),
        ("userA,userB / 1,2 / 2,3", {}, [(1, 2), (2, 3)]),
        (PIVOT, {}, [("m1", "u1", 1), ("m2", "u2", 1), ("m3", "u1", 1), ("m3", "u2", 1)]),
        ("film,u1,u2 / m1,3, / m2,,4", {"source": "rows"}, [("m1", "u1", 3), ("m2", "u2", 4)]),
        (",u1,u2 / m1,3,0", {"source": "columns"}, [("u1", "m1", 3)]),
        (ROUTES, {}, [(1, 2), (2, 3), (3, 4)]),
        ('0,1,"1,200.75" / 1,2,"2,000"', {}, [(0, 1, 1200.75), (1, 2, 2000)]),
        ("source;target;weight / 0;1;1.200,75 / 1;2;0,5", {}, [(0, 1, 1200.75), (1, 2, 0.5)]),
        ("0 1 0.12345678901234567", {}, [(0, 1, 0.12345678901234567)]),
        ("0 1 −0.12345678901234567", {}, [(0, 1, -0.12345678901234567)]),
        ("1 2 3 / 2 3 4 / 3 4 5", {}, [(1, 2, 3), (2, 3, 4), (3, 4, 5)]),
    ],
)
def test_what_is_certain_or_chosen_is_read(load, text, options, expected):
    assert edges(load(text, **options)) == expected


def test_the_two_sides_of_a_konect_file_stay_apart(load):
    graph = load("% bip unweighted / 1 1 / 1 2 / 2 1")
    assert graph.num_nodes == 4
    assert edges(graph) == [("left:1", "right:1"), ("left:1", "right:2"), ("left:2", "right:1")]


@pytest.mark.parametrize(
    "text",
    [
        PERIODS,
        TRIPLES,
        TRIANGLE,
        "1,likes,2 / 2,knows,3",
        "0,1,2,3,4 / 1,2,3,4,0",
        "0,1,2,3 / 1,2,3,0",
        "1,2,1,100 / 2,3,1,200 / 3,1,1,300 / 1,3,1,400",
        "0,1,0,1 / 1,0,1,0 / 0,0,1,1",
        ",x,y / a,3,5 / b,1,2",
        "u1,,u2 / 1,m1,0 / 0,m2,1",
        "start,end,user,friend / 5,9,1,2",
        "0 1 2 3 / 1 0 2 4 / 2 0 1 4 / 3 0 4 1 / 4 1 2 3",
        "worker,boss,from,to / a,b,2019-01-01,2021-01-01 / b,c,2020-01-01,",
        "user,friend,valid_from,valid_to / 1,2,2019,2021",
        "tx_id,payer,payee / 900,1,2 / 901,2,3",
        "900,1,2 / 901,2,3 / 902,3,1 / 903,1,3",
        "id,parent,depth / 2,1,1 / 3,2,2",
        "src_ip,src_port,dst_ip,dst_port / 10.0.0.1,80,10.0.0.2,90",
    ],
)
@pytest.mark.parametrize("weight", [None, False])
def test_other_possible_ends_are_asked_about(load, text, weight):
    with pytest.raises(ValueError, match="source= and target="):
        load(text, weight=weight)


def test_an_unused_column_of_numbers_is_pointed_out(load):
    with pytest.warns(UserWarning, match=r"'cost'.*weight=") as caught:
        assert edges(load("source,target,cost / 0,1,2.5 / 1,2,0.5")) == [(0, 1), (1, 2)]
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("text", "nodes"),
    [
        ("source,target / 1.23457E+11,2", 2),
        ("1,1.2345678901234568e+18", 2),
        ("from,to / a,#REF!", 2),
        ("source,target / ann,NULL", 2),
        ("ann,bob / bob,Ann", 3),
        ("1 2 / 3 4 / 5 6 / 6 n/a", 7),
    ],
)
def test_ids_that_look_like_slips_are_asked_about(load, text, nodes):
    with pytest.raises(ValueError, match="exact_ids=True"):
        load(text)
    assert load(text, exact_ids=True).num_nodes == nodes


@pytest.mark.parametrize(
    "time", ["1998", "20240131", "987654321", "1082040961", "1082040961.5", "1082040961000000000"]
)
def test_times_do_not_pass_for_weights(load, time):
    with pytest.raises(ValueError, match="times or dates; pass weight=False"):
        load(f"1 2 {time}")
    assert edges(load(f"1 2 {time}", weight=False)) == [(1, 2)]
    assert load(f"1 2 {time}", weight=2).edge_weight.item() == pytest.approx(float(time))


def test_an_asymmetric_matrix_needs_its_direction(load):
    text = ",a,b / a,0,2 / b,0,0"
    with pytest.raises(ValueError, match="source='rows' or source='columns'"):
        load(text)
    assert edges(load(text, source="rows")) == [("a", "b", 2)]
    assert edges(load(text, source="columns")) == [("b", "a", 2)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"a": 1, / "b": 2}', "JSON"),
        ("[[0, 1], / [1, 2]]", "JSON"),
        ('<?xml version="1.0"?> / <svg>', "XML.*CSV.*Matrix Market"),
        ("digraph G { / a -> b / }", "DOT"),
        (FILMS, "user 1 and film 1 may be two nodes or one; .* bipartite=True"),
        (GEPHI + " / c,a,Undirectd,1", "line 4, column 'Type'"),
        ("u v / 7 1 2 / 9 2 3", "line 2 has 3 cells"),
        ("1 2 0 / 2 3 1.7e+09 / 3 1 1.71e+09", "times or dates"),
        ("from_user,to_film / 1,1", "bipartite="),
        ("1,2, / 2,3,0.5 / 3,4,1", "line 1, column 3: an empty cell"),
        ("1 2 / 2 3 5 / 3 4 1", "line 1 .*missing end or weight"),
        ("source,target,weight / ,,kg / 1,2,3", "line 2, column 'weight': 'kg'.*row of units"),
        ("source,target / id,id / 1,2", "line 2.*row of units"),
        ("source,target,weight / a,b,1 / b,c,2 / Total,,3", "line 4 looks like a row of sums"),
        ("0,1,2 / a,b,0.5 / b,c,1.5", "line 1.*may be a header or an edge"),
        ("12 11" + "".join(f" / {i} {i + 1}" for i in range(11)), "line 1 may count the nodes"),
        ("Creator / " * 200, "one cell"),
        ("c roads / p sp 2 1 / a 1 2 5", "DIMACS"),
        ("tx_id,source,target / 1,1,2 / Total,1,2", "line 3 looks like a row of sums"),
        (",a,b / a,0,x / b,1,2", "line 2, column 'b': 'x'"),
    ],
)
def test_what_is_no_list_of_edges_is_named(load, text, message):
    with pytest.raises(ValueError, match=message):
        load(text)


@pytest.mark.parametrize("weight", [None, False, True])
@pytest.mark.parametrize(
    "text",
    [
        "1 2 3 4 / 2 1 / 3 1 4 / 4 1 3",
        "1: 2 3 4 / 2: 1 / 3: 1 4 / 4: 1 3",
        "1\t2,3,4 / 2\t1 / 3\t1,4 / 4\t1,3",
        "a,b,c / b,a, / c,a,",
    ],
)
def test_an_adjacency_list_needs_its_name(load, tmp_path, text, weight):
    with pytest.raises(ValueError, match=r"\.adjlist") as caught:
        load(text, weight=weight)
    assert "=" not in str(caught.value).partition("g.csv")[2]
    if text[0] == "1":
        pytest.importorskip("networkx")
        assert load_graph((tmp_path / "g.csv").rename(tmp_path / "g.adjlist")).num_edges == 8


def test_an_adjacency_matrix(load):
    graph = load("0,1,1,0 / 1,0,0,1 / 1,0,0,1 / 0,1,1,0")
    assert (graph.num_nodes, graph.num_edges, graph._from_matrix) == (4, 8, True)
    assert load(TRIANGLE, source="rows").num_edges == 6


@settings(max_examples=40)
@example(size=105, names="both", separator=",", source="rows")  # more than the rows sampled
@given(
    size=st.integers(4, 12),
    names=st.sampled_from(["none", "above", "both", "numbers", "reordered", "blanks"]),
    separator=st.sampled_from(",;\t"),
    source=st.sampled_from(["rows", "columns"]),
)
def test_matrices_as_pandas_saves_them(tmp_path_factory, size, names, separator, source):
    matrix = np.random.default_rng(size).integers(4, size=(size, size)) / 4 * (1 - np.eye(size))
    ids = [str(700 + i) if names == "numbers" else f"place {i}" for i in range(size)]
    frame, text = pd.DataFrame(matrix, ids, ids), io.StringIO()
    frame = {"reordered": frame[ids[::-1]], "blanks": frame.replace(0, np.nan)}.get(names, frame)
    frame.to_csv(text, sep=separator, header=names != "none", index=names not in ("none", "above"))
    path = tmp_path_factory.getbasetemp() / "matrix.csv"
    path.write_text(text.getvalue())
    graph, ids = load_graph(path, source=source), range(size) if names == "none" else ids
    matrix = matrix if source == "rows" else matrix.T
    expected = [(ids[i], ids[j], matrix[i, j]) for i, j in zip(*matrix.nonzero(), strict=True)]
    assert (graph.num_nodes, edges(graph)) == (size, sorted(expected))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("tx_id,payer,note,payee\n7,b,rent,c\n8,c,food,a\n", [[1, 2], [2, 0]]),
        ("who,whom,type\nb,c,a\nc,a,b\n", [[1, 2], [2, 0]]),
        (",c,b\nc,0,1\nb,1,0\n", [[1, 2], [2, 1]]),
        ("0,.5,0\n.5,0,0\n0,0,0\n", [[1, 0], [0, 1]]),
    ],
)
def test_edges_beside_a_table(tmp_path, text, expected):
    (tmp_path / "n.csv").write_text("customer_id,name\na,1\nb,2\nc,3\n")
    (tmp_path / "e.csv").write_text(text)
    assert load_nodes(tmp_path / "n.csv", tmp_path / "e.csv").edge_index.tolist() == expected


@pytest.mark.parametrize("first", ["ann red", "0 1"])
def test_the_first_row_of_a_file_of_labels(tmp_path, first):
    (path := tmp_path / "n.csv").write_text(f"{first}\nbob blue\ncy blue\n")
    with pytest.raises(ValueError, match="--header or --no-header"):
        load_nodes(path, label_column=1)
    assert load_nodes(path, header=False).ids.tolist() == [first.split()[0], "bob", "cy"]


@pytest.mark.parametrize(
    ("header", "message"), [("source,target", "an edge list"), ("Id,Label", "from row to row")]
)
def test_ends_and_names_do_not_pass_for_classes(tmp_path, header, message):
    (path := tmp_path / "n.csv").write_text(header + "".join(f"\n{i},{i}" for i in range(30)))
    with pytest.raises(ValueError, match=f"{message}.*--label-column"):
        load_nodes(path)
    assert len(load_nodes(path, label_column=1, id_column=0).classes) == 30
