"""A small file cannot make the reader fill memory, or open another file."""

import gzip
import struct
import tracemalloc
import zipfile

import numpy as np
import pandas as pd
import pytest

from gcn_ext import load_graph
from gcn_ext._io import files

GRAPHML = """<?xml version="1.0"?><!DOCTYPE graphml {}>
<graphml xmlns="http://graphml.graphdrawing.org/xmlns"><graph><node id="&a;"/></graph></graphml>"""
LAUGHS = "".join(
    f'<!ENTITY {a} "{f"&{b};" * 10}">' for a, b in zip("abcdefghi", "bcdefghij", strict=True)
)


def refused(path, message):
    """Also checks that little memory was taken."""
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            load_graph(path)
        assert tracemalloc.get_traced_memory()[1] < 2**25
    finally:
        tracemalloc.stop()


def edited_workbook(folder, edit):
    pytest.importorskip("openpyxl")
    pd.DataFrame({"source": [1], "target": [2]}).to_excel(folder / "a.xlsx", index=False)
    with zipfile.ZipFile(folder / "a.xlsx") as old, zipfile.ZipFile(folder / "b.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, edit(old.read(name)) if "sheet1" in name else old.read(name))
    return folder / "b.xlsx"


def test_gzip(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MOST_BYTES", 2**26)
    (tmp_path / "e.gz").write_bytes(gzip.compress(b"1 2\n" * 2**20) * 64)
    refused(tmp_path / "e.gz", "expands beyond the limit")


def test_a_zip_is_judged_by_what_it_declares(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", edge_index=[[0], [1]])
    for path in (tmp_path / "a.npz", edited_workbook(tmp_path, bytes)):
        data = bytearray(path.read_bytes())
        struct.pack_into("<I", data, data.rindex(b"PK\1\2") + 24, 2**32 - 2)
        path.write_bytes(data)
        refused(path, "expands beyond the limit of 2 GiB")


def test_parquet(tmp_path, monkeypatch):
    pytest.importorskip("pyarrow")
    monkeypatch.setattr(files, "MOST_BYTES", 2**20)
    pd.DataFrame(np.zeros((10**5, 2), int), columns=["src", "dst"]).to_parquet(tmp_path / "e.pq")
    refused(tmp_path / "e.pq", "expands beyond the limit")
    # Each text is stored as what it adds to the one before, so the metadata does not tell.
    frame = pd.DataFrame({"src": ["a" * 2000] * 2000, "dst": "b"})
    frame.to_parquet(tmp_path / "e.pq", use_dictionary=False, column_encoding="DELTA_BYTE_ARRAY")
    refused(tmp_path / "e.pq", "expands beyond the limit")


def test_a_lone_cell_in_a_far_corner_of_a_sheet(tmp_path):
    far = b'<row r="9000"><c r="XFD9000"><v>1</v></c></row></sheetData>'
    refused(edited_workbook(tmp_path, lambda xml: xml.replace(b"</sheetData>", far)), "limit")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_xml_entities_are_neither_expanded_nor_followed(tmp_path, encoding):
    pytest.importorskip("networkx")
    (tmp_path / "other.dtd").write_text('<!ENTITY a "secret">')
    for doctype in (f'[{LAUGHS}<!ENTITY j "ha">]', f'[<!ENTITY a SYSTEM "{tmp_path}/other.dtd">]'):
        (tmp_path / "g.graphml").write_text(GRAPHML.format(doctype), encoding)
        refused(tmp_path / "g.graphml", "defines entities")
    (tmp_path / "g.graphml").write_text(GRAPHML.format(f'SYSTEM "{tmp_path}/other.dtd"'), encoding)
    assert "secret" not in str(load_graph(tmp_path / "g.graphml").node_ids)


def test_entities_in_a_workbook(tmp_path):
    doctype = f"<!--{' ' * 10**5}--><!DOCTYPE worksheet [{LAUGHS}]><worksheet".encode()
    refused(edited_workbook(tmp_path, lambda xml: xml.replace(b"<worksheet", doctype)), "entities")
