"""Runs each example as a user would. tests/distributed runs examples/distributed.py."""

import re
import runpy
import sys

import pytest
from helpers import ROOT

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def example(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_demo(example):
    output = example("demo.py")
    assert int(re.search(r"places (\d+) of 32", output)[1]) >= 29
    assert re.search(r"backward +torch.sparse +[\d.]+×", output)
    assert max(map(len, output.splitlines())) <= 100


def test_cora(example, data):
    output = example("cora.py", data / "planetoid/Cora", "--runs", 2)
    assert float(re.search(r"test accuracy: ([\d.]+)", output)[1]) > 80


def test_gat(example, data):
    output = example("gat.py", data / "planetoid/Cora", "--runs", 1, "--epochs", 80)
    assert float(re.search(r"test accuracy: ([\d.]+)", output)[1]) > 75


def test_proteins(example, data):
    output = example("proteins.py", data / "graphs/tu_proteins.npz", "--epochs", 8)
    assert float(re.search(r"test accuracy: ([\d.]+)", output)[1]) > 66  # one class has 60%


def test_paper_table(example, data):
    output = example("paper_table.py", data / "graphs/cora.npz", "--runs", 1, "--epochs", 20)
    assert len(re.findall(r"\| [\d.]+ ± 0.0 \| \d\d\.\d \|", output)) == 7


def test_learned_edge_weights_beat_equal_ones(example):
    equal, learned = map(float, re.findall(r"([\d.]+)%", example("edge_features.py")))
    assert learned > equal + 8


def test_the_tables_tell_who_will_buy_again(example):
    output = example("purchases.py", "--customers", 600, "--epochs", 3)
    guessed, learned = map(float, re.findall(r"([\d.]+)%", output))
    assert learned > guessed + 15
