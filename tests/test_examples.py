"""Runs each example as a user would. tests/distributed runs examples/distributed.py."""

import re

from helpers import ROOT, run_python


def example(name, *arguments):
    return run_python("-Werror::UserWarning", ROOT / "examples" / name, *arguments)


def test_demo():
    output = example("demo.py")
    assert int(re.search(r"places (\d+) of 32", output)[1]) >= 29
    assert re.search(r"backward +torch.sparse +[\d.]+×", output)
    assert max(map(len, output.splitlines())) <= 100


def test_cora(data):
    output = example("cora.py", data / "planetoid/Cora", "--runs", 2)
    assert float(re.search(r"test accuracy: ([\d.]+)", output)[1]) > 80


def test_gat(data):
    output = example("gat.py", data / "planetoid/Cora", "--runs", 1, "--epochs", 30)
    assert float(re.search(r"test accuracy: ([\d.]+)", output)[1]) > 75


def test_paper_table(data):
    output = example("paper_table.py", data / "graphs/cora.npz", "--runs", 1, "--epochs", 20)
    assert len(re.findall(r"\| [\d.]+ ± 0.0 \| \d\d\.\d \|", output)) == 7


def test_learned_edge_weights_beat_equal_ones():
    equal, learned = map(float, re.findall(r"([\d.]+)%", example("edge_features.py")))
    assert learned > equal + 8
