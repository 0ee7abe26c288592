"""What differs in a table still differs in the model's inputs and classes."""

import numpy as np
import pandas as pd
import pytest
from helpers import close

from gcn_ext import GCN
from gcn_ext.training import TrainedModel, _data, load_dataset


@pytest.fixture
def write(tmp_path):
    def write(**columns):
        pd.DataFrame(columns).to_csv(tmp_path / "t.csv", index=False)
        return tmp_path / "t.csv"

    return write


@pytest.mark.filterwarnings("ignore:column 'label'")
@pytest.mark.parametrize(
    ("counts", "values"),
    [
        ({"AA": 10, "Aa": 20, "aa": 10}, 3),
        ({"AA": 200, "Aa": 12, "aa": 2}, 3),
        ({"Co": 200, "CO": 4}, 2),
        ({"AaBbCc": 5, "AABbCc": 5, "aabbcc": 5}, 3),
        ({"1.1": 9, "1.10": 9, "1.2": 9}, 3),
        ({"1": 9, "01": 9, "x": 9}, 3),
        ({"Cat": 30, "cat": 1, "Dog": 30}, 2),
        ({"US": 30, "us": 1, "UK": 30}, 2),
        ({"Yes": 9, "yes": 9, "No": 9, "NO": 9}, 2),
        ({"1": 9, "1.0": 9, "x": 9}, 2),
    ],
)
def test_spellings_are_one_value_and_codes_are_not(write, counts, values):
    cells = np.repeat([*counts], [*counts.values()])
    data = _data.read(write(label=cells, f=[f" {cell}" for cell in cells]), None)
    assert len(data.classes) == len(set(data.labels)) == values
    if not cells[0][0].isdigit():
        assert data.features["f"].nunique() == values


def test_a_model_keeps_codes_apart_in_rows_that_have_only_one_of_them(write, tmp_path):
    data = load_dataset(write(label=[*"xyz"] * 20, gene=["AA", "Aa", "aa"] * 20))
    TrainedModel(GCN(3, 4, 3), data).save(tmp_path / "m.pt")
    close(TrainedModel.load(tmp_path / "m.pt").read(write(gene=["Aa"])).x[0], data.x[1])


def test_na_among_codes_is_not_dropped(write):
    with pytest.raises(ValueError, match="'NA' may be a class or a missing label"):
        load_dataset(write(label=["EU", "NA", "AS"], f=[1, 2, 3]))


@pytest.mark.parametrize("style", ["%d/%m/%y", "%d.%m.%y", "%d-%b-%y", "%m/%d/%y %H:%M"])
def test_years_of_two_digits(write, style):
    def years(name, *given):
        cells = pd.to_datetime([f"{year}-03-25" for year in given]).strftime(style)
        return _data.read(write(n=1, **{name: cells}), None).features[name].dt.year.tolist()

    assert years("DateOfBirth", 1938, 1940, 1968, 1970, 2005) == [1938, 1940, 1968, 1970, 2005]
    assert years("expiry", 1999, 2055) == [1999, 2055]
    assert years("seen", 1970, 2031) == [1970, 2031]
    with pytest.raises(ValueError, match=r"1900s or the 2000s.*four digits"):
        years("seen", 1955, 1990)


@pytest.mark.parametrize("offset", [1_700_000_000, 1_700_000_000_000, -1e9 + 0.5])
@pytest.mark.parametrize("skewed", [False, True])
def test_numbers_are_centred_before_they_are_rounded(write, tmp_path, offset, skewed):
    k = np.append(np.arange(60.0), [900] * skewed)
    np.savez(tmp_path / "a.npz", edge_index=[[0], [1]], x=offset + k[:, None])
    for path in (write(f=offset + k), tmp_path / "a.npz"):
        np.testing.assert_allclose(load_dataset(path).x[:, 0], (k - k.mean()) / k.std(), atol=1e-3)
