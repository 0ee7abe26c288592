"""Times load_graph on each format, at two sizes, and checks what it read.

python benchmarks/files.py [--edges 10000000] [--formats csv,parquet] [--names]
"""

import argparse
import os
import resource
import tempfile
import time
from multiprocessing import get_context
from pathlib import Path

import networkx as nx
import numpy as np
import openpyxl  # noqa: F401 (so that no reader is timed with its imports)
import pandas as pd
import pyarrow.csv
import pyarrow.parquet

from gcn_ext import load_graph

# The formats that Python parses get a thousandth of the edges.
FAST, SLOW = ["csv", "parquet"], ["xlsx", "graphml", "gexf", "gml", "pajek", "adjlist"]


def write(path, count, names):
    """Returns a checksum of the edges."""
    ends = np.random.default_rng(0).integers(count // 10, size=(2, count))
    ids = np.char.add("n", np.arange(count // 10).astype(str)).astype(object)
    frame = pd.DataFrame(dict(zip(("source", "target"), ids[ends] if names else ends, strict=True)))
    kind = path.suffix[1:]
    if kind in FAST:
        save = pyarrow.csv.write_csv if kind == "csv" else pyarrow.parquet.write_table
        save(pyarrow.table(frame), path)
    elif kind == "xlsx":
        frame.to_excel(path, index=False)
    else:
        getattr(nx, f"write_{kind}")(nx.MultiDiGraph(frame.to_numpy().tolist()), path)
    return int((ends[0] ^ 3 * ends[1]).sum())


def read(path):
    """CPU seconds, the growth of peak memory in MB, and the checksum."""
    before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    graph = load_graph(path)
    seconds = time.process_time() - start
    memory = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024
    ids = np.array([int(str(name).lstrip("n")) for name in graph.node_ids])
    ends = ids[graph.edge_index.numpy()]
    return seconds, memory, int((ends[0] ^ 3 * ends[1]).sum())


def in_own_process(function, *arguments):
    with get_context("fork").Pool(1) as pool:
        return pool.apply(function, arguments)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--edges", type=int, default=10**7)
    parser.add_argument("--formats", default=",".join(FAST + SLOW))
    parser.add_argument("--names", action="store_true", help="ids are text")
    arguments, largest = parser.parse_args(), {}
    print(f"{'format':8} {'edges':>9} {'file MB':>8} {'CPU s':>7} {'peak MB':>8}")
    with tempfile.TemporaryDirectory() as folder:
        for kind in arguments.formats.split(","):
            most = arguments.edges if kind in FAST else arguments.edges // 1000
            for count in (most // 10, most):
                path = Path(folder) / f"edges.{kind}"
                expected = in_own_process(write, path, count, arguments.names)
                largest[kind], memory, found = in_own_process(read, path)
                assert found == expected, kind
                size = os.path.getsize(path) / 2**20
                print(f"{kind:8} {count:9} {size:8.1f} {largest[kind]:7.2f} {memory:8.0f}")
    if {*FAST} <= {*largest}:
        print(f"Parquet takes {largest['parquet'] / largest['csv']:.2f} of the time of CSV")


if __name__ == "__main__":
    main()
