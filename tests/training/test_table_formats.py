"""The commands read graph files and files of labels, and write Parquet and workbooks."""

import pandas as pd
import pytest

from gcn_ext._cli import tables

IDS = ["007", "=1+1", "@u0", "1e5", str(2**64 + 1), "#N/A", "a\tb", "2024-01-02"]


@pytest.mark.parametrize(("suffix", "module"), [("parquet", "pyarrow"), ("xlsx", "openpyxl")])
def test_outputs_hold_each_id_exactly_and_as_text(command, suffix, module):
    library = pytest.importorskip(module)
    table = pd.DataFrame({"id": IDS, "label": ["=a", "1"] * 4, "f": [0, 9] * 4})
    table.to_csv("t.csv", index=False, quoting=2)
    command("train t.csv --epochs 30 --neighbors 2 --save m.pt --embeddings z.csv")
    command(f"predict m.pt t.csv --predictions p.{suffix} --embeddings z.{suffix} --probabilities")
    assert "apostrophe" not in command.said
    if suffix == "xlsx":
        rows = list(library.load_workbook("p.xlsx").active.rows)
        assert {"".join(cell.data_type for cell in row) for row in rows[1:]} == {"ssnnn"}
        found, z = [[cell.value for cell in row[:2]] for row in rows[1:]], pd.read_excel("z.xlsx")
    else:
        found, z = (
            pd.read_parquet("p.parquet").to_numpy()[:, :2].tolist(),
            pd.read_parquet("z.parquet"),
        )
    assert found == table.to_numpy()[:, :2].tolist()
    assert z.to_numpy()[:, 1:] == pytest.approx(pd.read_csv("z.csv").to_numpy()[:, 1:], abs=1e-6)


def test_what_a_sheet_cannot_hold_is_refused(tmp_path):
    pytest.importorskip("openpyxl")
    with pytest.raises(ValueError, match="holds 1048575 rows"):
        tables.check(["p.xlsx"], 2**20)
    for name in ("a\x01", "_x0041_"):
        with pytest.raises(ValueError, match="no cell can hold"):
            tables.write(str(tmp_path / "p.xlsx"), [tables.Column("id", [name])], "predictions")


def test_training_on_a_graph_file_or_on_labels_beside_one(command, tmp_path):
    nx = pytest.importorskip("networkx")
    club = nx.karate_club_graph()
    nx.write_graphml(club, "club.graphml")
    nx.write_adjlist(club, "club.adjlist")
    names = [name.replace("Mr. ", "é") for name in nx.get_node_attributes(club, "club").values()]
    (tmp_path / "y.txt").write_text("".join(f"{i} {n}\n" for i, n in enumerate(names)), "cp1252")
    runs = {
        "club.graphml": "--label-column club --weight-column none",
        "y.txt club.adjlist --encoding cp1252": "--symmetrize",
    }
    for files, flags in runs.items():
        command(f"train {files} {flags} --model renormalized --epochs 40 --save m.pt")
        assert "34 nodes, 156 edges" in command.said
        command(f"predict m.pt {files} --predictions p.csv")
        is_officer = pd.read_csv("p.csv").prediction == "Officer"
        assert (is_officer == [name == "Officer" for name in names]).mean() > 0.85
