"""Reads GraphML, GEXF, GML, Pajek and adjacency lists, each into a graph of networkx's."""

import io
import re
from typing import Any

import numpy as np

from .._extras import require
from .._memory import require_memory
from .._words import listed, shown
from . import arrays, files, layout
from .edge_columns import weight_among
from .records import Edges, Options
from .symmetry import mirrored

NAMES = {"graphml": "GraphML", "gexf": "GEXF", "gml": "GML", "pajek": "Pajek", "adjlist": "adjlist"}
_BYTES_PER_NODE = 1000  # in networkx


def read(kind: str, data: bytes, options: Options) -> tuple[Edges, list[dict[str, Any]]]:
    """The edges, and each node's attributes, in the order of the ids."""
    nx = require("networkx", f"reading {NAMES[kind]}")
    require_memory(100 * len(data) if kind == "adjlist" else 30 * len(data), "parsing", "use CSV")
    with files.parsing(f"the {NAMES[kind]} file"):
        graph = {"gml": _gml, "pajek": _pajek, "adjlist": _adjlist}.get(kind, _xml)(nx, data, kind)
    nodes = [graph.graph.get("node_default", {}) | own for own in graph.nodes.values()]
    names = [*map(str, graph)]
    # GML and Pajek number the nodes, and name them by labels.
    if kind in ("gml", "pajek") and len({str(n["label"]) for n in nodes if "label" in n}) == len(
        names
    ):
        names = [str(node.pop("label")) for node in nodes]
    numeric = all(re.fullmatch(r"0|-?[1-9][0-9]{0,18}", n) and abs(int(n)) < 2**63 for n in names)
    ids = np.array(names, np.int64 if numeric else object)
    order = ids.argsort()
    place = dict(zip(graph, order.argsort().tolist(), strict=True))
    links = list(graph.edges(data=True))
    ends = np.array([(place[u], place[v]) for u, v, _ in links], np.int64).reshape(-1, 2).T

    defaults = graph.graph.get("edge_default", {})
    keys = sorted({key for *_, own in links for key in own}.union(defaults))
    key = weight_among(keys) if options.weight is None or options.weight is True else options.weight
    weight = None
    if key is not None and key is not False:
        if key not in keys:
            raise ValueError(f"the edges have no attribute {key!r}; they have {listed(keys)}")
        with files.parsing(f"the attribute {key!r} as weights"):  # Gephi leaves out a weight of 1
            values = [float(own.get(key, defaults.get(key, 1))) for *_, own in links]
        weight = arrays.reals(str(key), values)
    reading = f"{NAMES[kind]}, {'no weight' if weight is None else f'weight {key}'}"
    reading += f"; left out: {listed(unused)}" if (unused := [k for k in keys if k != key]) else ""
    edges = Edges(ends, weight, (len(ids), len(ids)), False, ids[order], reading)
    edges = options._replace(weight=options.weight is True or None).applied(edges)
    return mirrored(edges, not graph.is_directed()), [nodes[i] for i in order]


def _xml(nx: Any, data: bytes, kind: str) -> Any:
    # Gephi has given GEXF more namespaces than networkx knows.
    data = re.sub(rb"(www\.)?gexf\.net/1\.[23](draft)?", b"www.gexf.net/1.2draft", data.lstrip())
    tags: list[str] = []
    key: dict[str, str] = {}

    def note(tag: str, attributes: dict[str, str]) -> None:
        nonlocal key
        tags.append(tag)
        key = attributes if tag == "key" else key
        # networkx would make up a node called None, and drop such a default.
        if tag == "edge" and not {"source", "target"} <= {*attributes}:
            raise ValueError(f"edge {tags.count('edge')} lacks its source or its target")
        if tag == "default" and key and key.get("for", "all") == "all":
            raise ValueError(f'the key {key.get("id")} has a default; give it for="edge" or "node"')

    files.check_xml(io.BytesIO(data), note)
    graph = (nx.read_gexf if kind == "gexf" else nx.read_graphml)(io.BytesIO(data))
    if len(graph) < tags.count("node") or graph.number_of_edges() < tags.count("edge"):
        raise ValueError("it holds several or nested graphs, or repeats an id; save one flat graph")
    return graph


def _gml(nx: Any, data: bytes, kind: str) -> Any:
    # networkx would read 1e-05 as 1, and refuse a repeated edge unless the file announces some.
    text = re.sub(r'"[^"]*"|(\s[-+]?\d+)(?=[eE])', lambda m: m[0] + "." * bool(m[1]), data.decode())
    text = re.sub(r"(?m)^\s*graph\s*\[", r"\g<0> multigraph 1 ", text, count=1)
    return nx.parse_gml(text.split("\n"), label=None)


def _adjlist(nx: Any, data: bytes, kind: str) -> Any:
    text = re.sub(r"(?m)(^|[ \t])[#%].*", "", data.decode())
    has_weights = re.search(r"\d:\d|\d[,;]\d+[ \t]+\d+[,;]\d", text)  # as 1 2:5 or 1 2,5 3,7
    if re.fullmatch(r'[\d\s,;:"\[\]]*', text) and not has_weights:
        text = re.sub(r"[^\d\n]", " ", text)
    elif odd := re.search(r"(?m)[,;\"{]|:\s|^(?=.*\t).*\S \S|(?<!\S)\d+[.:]\d+(?!\S)", text):
        line = text.count("\n", 0, odd.start()) + 1
        raise ValueError(f"line {line} must hold only ids, without weights, separated by spaces")
    lines = filter(str.strip, text.split("\n"))
    return nx.parse_adjlist(lines, comments="\n", create_using=nx.MultiDiGraph)


def _pajek(nx: Any, data: bytes, kind: str) -> Any:
    """networkx's own reader takes *Edges after *Arcs for arcs, and merges nodes of one label."""
    graph, section = nx.MultiDiGraph(), ""
    for line, cells in map(layout.Row.tidied, layout.rows(layout.without_comments(data)[0], " ")):
        with files.errors_naming(f"line {line}"):
            if not cells or cells[0].startswith("*"):
                section = cells[0].lower() if cells else section
                if cells and section == "*vertices":
                    if len(graph):
                        raise ValueError("a second network or a partition starts; remove it")
                    if not "".join(cells[1:2]).isdecimal():
                        raise ValueError("*Vertices must be followed by their number")
                    files.check_expansion(_BYTES_PER_NODE * int(cells[1]), len(data))
                    graph.add_nodes_from(range(1, int(cells[1]) + 1))
                continue
            if not re.fullmatch(r"\*(vertices|(arcs|edges)(list)?)", section):
                raise ValueError(f"the section {shown(section)} is not read; use *Arcs or *Edges")
            count = 1 if section == "*vertices" else len(cells) if "list" in section else 2
            node, *others = ends = [int(cell) for cell in cells[:count]]
            if len(ends) < count or not all(end in graph for end in ends):
                raise ValueError(f"it must start with {count} vertices from 1 to {len(graph)}")
            if section == "*vertices":  # a number, a label, x, y, a shape, and then named values
                names, values = ["label", *cells[5::2]], cells[1:2] + cells[6::2]
                graph.nodes[node].update(zip(names, values, strict=False))
            # A word in the weight's place starts the edge's style, as in "c Blue".
            is_weighted = count == 2 < len(cells) and not re.match(r"(?i)(?!na|inf)[a-z]", cells[2])
            weight = {"weight": cells[2]} if is_weighted else {}
            for other in others:
                pairs = [(node, other), (other, node)][: 1 + ("edges" in section and node != other)]
                graph.add_edges_from(pairs, **weight)
    return graph
