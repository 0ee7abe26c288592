"""Tables as they are exported become features without preparation."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import close
from hypothesis import given
from hypothesis import strategies as st

from gcn_ext import GCN
from gcn_ext._stored.tables import link_new_rows
from gcn_ext.training import TrainedModel, _data, _neighbours, load_dataset

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def write(path, **columns):
    pd.DataFrame(columns).to_csv(path, index=False, sep=";")
    return path


def read(folder, cells, **options):
    path = write(folder / "t.csv", id=range(len(cells)), f=cells)
    return _data.read(path, None, **options).features["f"]


@pytest.mark.parametrize(
    "cells",
    [
        ["1234.5", "", "-12", "2000"],
        ["1234,5", "NA", "−12", "2000"],
        ["$1,234.50", "null", "($12.00)", "$2,000"],
        ["1.234,50 €", "-", "12,00-", "2.000,00 €"],
        ["1 234,5 kg", "n/a", "-12 kg", "2 000 kg"],
        ["1234.5%", "\\N", "-12%", "2000%"],
    ],
)
def test_spellings_of_numbers(tmp_path, cells):
    np.testing.assert_array_equal(read(tmp_path, cells), [1234.5, np.nan, -12, 2000])


@pytest.mark.parametrize(
    "cells", [["0.5", "0.2", "50%"], ["5", "7", "3 k"], ["1", "$2", "3", "€4"]]
)
def test_mixed_units_are_refused(tmp_path, cells):
    with pytest.raises(ValueError, match="is not a finite number"):
        read(tmp_path, cells)


@given(
    st.lists(st.integers(0, 15_000_000), min_size=1, max_size=5),
    st.sampled_from(
        [
            "%Y-%m-%dT%H:%M:%SZ",
            "%Y/%m/%d %H:%M",
            "%d.%m.%Y %H:%M",
            "%d/%m/%y %H:%M",
            "%m/%d/%Y %I:%M %p",
            "%d %b %Y %H:%M",
        ]
    ),
)
def test_spellings_of_dates(tmp_path_factory, minutes, style):
    times = pd.Timestamp("1999-12-31") + pd.to_timedelta([0, *minutes], "min")
    found = read(tmp_path_factory.getbasetemp(), [*times.strftime(style), ""])
    assert found[:-1].tolist() == times.tolist()
    assert found.isna().iloc[-1]


def test_a_date_that_can_be_read_in_two_ways(tmp_path):
    cells = ["01/02/2024", "03/04/2024"]
    with pytest.raises(ValueError, match=r"'01/02/2024' may start with the day.*--day-first"):
        read(tmp_path, cells)
    assert read(tmp_path, cells, day_first=True).dt.month.tolist() == [2, 4]
    assert read(tmp_path, cells, day_first=False).dt.month.tolist() == [1, 3]
    with pytest.raises(ValueError, match="'01/13/2024' is not a date"):
        read(tmp_path, ["13/01/2024", "01/13/2024"])


def test_the_kind_of_each_column(tmp_path):
    rows = np.arange(40)
    columns = {
        "rooms": np.array(["1", "2", "3+"])[rows % 3],
        "store_id": rows % 2 + 7,
        "region": rows % 2,
        "flag": np.array(["TRUE", "false", ""])[rows % 3],
        "city": np.array(["Oslo", "oslo ", "NA", ""])[rows % 4],
        "note": [f"called on day {i}" for i in rows],
        "ticket": [f"PC {i}" if i % 3 == 0 else str(i) for i in rows],
        "same": "yes",
        "nothing": "",
    }
    data = _data.read(write(tmp_path / "t.csv", **columns), None, categorical=["region"])
    assert list(data.left_out) == ["note", "ticket", "same", "nothing"]
    np.testing.assert_array_equal(data.features.pop("flag")[:3], [1, 0, np.nan])
    assert {name: list(cells.cat.categories) for name, cells in data.features.items()} == {
        "rooms": ["1", "2", "3+"],
        "store_id": ["7", "8"],
        "region": ["0", "1"],
        "city": ["", "na", "oslo"],
    }


def test_a_model_encodes_new_rows_as_it_did_the_old(tmp_path):
    days = ["01/02/2024", "15/02/2024"] * 2
    old = {"label": [*"abab"], "n": [1, None, 5, 3], "city": [*"xxyy"], "day": days}
    data = load_dataset(write(tmp_path / "old.csv", **old), scaling="none")
    close(
        data.x, torch.tensor([[1, 0, 1, 0, 0], [3, 1, 1, 0, 14], [5, 0, 0, 1, 0], [3, 0, 0, 1, 14]])
    )
    TrainedModel(GCN(5, 4, 2), data).save(tmp_path / "m.pt")
    new = write(tmp_path / "new.csv", day=["03/02/2024", "01/01/2030"], city=[*"yz"], n=[None, 4])
    with pytest.warns(UserWarning, match=r"'city': 1 rows have a new category \('z'\)"):
        x = TrainedModel.load(tmp_path / "m.pt").read(new).x
    close(x[:2], torch.tensor([[3, 1, 0, 1, 2], [4, 0, 0, 0, 14]]))
    with pytest.warns(UserWarning, match="'n': most values are far outside"):
        TrainedModel.load(tmp_path / "m.pt").read(write(new, day=days, city="x", n=5000))


def test_all_problems_are_reported_at_once(tmp_path):
    rows = ["a,1,2,train", "b,x,3,val", "a,2,4,tset", "c,3,inf,", "d,4,5,,9", "e,5", "f,y,6,"]
    (tmp_path / "t.csv").write_text("\n".join(["id,f,g,split", *rows]))
    with pytest.raises(ValueError, match="6 problems") as caught:
        load_dataset(tmp_path / "t.csv")
    parts = "'x'", "next in line 8", "'a' repeats", "'tset'", "'inf'", "6 has 5", "7 has 2"
    assert [part for part in parts if part not in str(caught.value)] == []


def test_a_row_of_data_is_not_taken_for_the_header(tmp_path):
    (tmp_path / "t.csv").write_text("shop,open,size\nTarget,Y,3\nTarget,N,4\nCorner,Y,5\n")
    assert len(load_dataset(tmp_path / "t.csv").ids) == 3


def test_words_are_scaled_by_row_and_measurements_by_column(tmp_path):
    random = np.random.default_rng(0)
    words = {f"w{i}": random.poisson(0.3, 80) + (np.arange(80) % 30 == i) for i in range(30)}
    close(load_dataset(write(tmp_path / "t.csv", **words)).x.sum(1), torch.ones(80))
    for columns in (words | {"age": random.integers(18, 80, 80)}, {"w0": words["w0"]}):
        x = load_dataset(write(tmp_path / "t.csv", **columns)).x
        close(x.std(0, correction=0), torch.ones(len(columns)))


@pytest.mark.parametrize(
    ("cells", "message", "classes"),
    [(["Cat", "Cat", "cat"], "'cat' as 'Cat'", ["Cat"]), (["cat", "NA"], "'NA' as no", ["cat"])],
)
def test_merged_and_dropped_classes_are_said(tmp_path, cells, message, classes):
    with pytest.warns(UserWarning, match=message):
        assert load_dataset(write(tmp_path / "t.csv", label=cells, f=-1)).classes == classes


@pytest.mark.parametrize("width", [5, 40])
def test_the_search_in_cells_finds_most_of_the_nearest_rows(monkeypatch, width):
    random = np.random.default_rng(0)
    rows = (random.normal(size=(5000, 5)) @ random.normal(size=(5, width))).astype(np.float32)
    exact = _neighbours.link_rows(rows, 5, None, None)
    monkeypatch.setattr(_neighbours, "EXACT_UP_TO", 4000)
    monkeypatch.setattr(_neighbours, "_CELL_ROWS", 50)
    cells = _neighbours.cells_of(rows)
    found = _neighbours.link_rows(rows, 5, cells, None)
    assert len(cells[1]) > 2 * _neighbours._CELLS_PER_ROW
    assert torch.isin(exact[0] * 5000 + exact[1], found[0] * 5000 + found[1]).double().mean() > 0.95
    joined = link_new_rows(rows[7:8], rows, found, 5, cells, None)
    assert sorted(joined[0, joined[1] == 0] - 1) == sorted(found[0, found[1] == 7])


def test_the_search_returns_to_python_in_steps(monkeypatch):
    """Python notices Ctrl-C only between calls of native code."""
    rows, steps = np.random.default_rng(0).normal(size=(300, 4)).astype(np.float32), []
    whole = _neighbours.link_rows(rows, 3, None, None)
    monkeypatch.setattr(_neighbours, "_WORK_PER_STEP", 100_000)
    assert torch.equal(_neighbours.link_rows(rows, 3, None, lambda n, _: steps.append(n)), whole)
    assert steps[-1] == 300
    assert np.diff(steps, prepend=0).max() <= 30
