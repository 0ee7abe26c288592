"""The files that the commands write."""

from pathlib import Path

import pandas as pd
import pytest

from gcn_ext._output import all_or_none, replacing


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def test_signs_are_written_as_they_are_and_apostrophes_are_counted(command):
    ids = [f"@u{i}" if i < 7 else f"u{i}" for i in range(40)]
    pd.DataFrame({"id": ids, "label": [*"+-"] * 20, "f": [0, 9] * 20}).to_csv("t.csv", index=False)
    command("train t.csv --epochs 40 --predictions p.csv")
    written = pd.read_csv("p.csv")
    assert (written.prediction.tolist(), written.id[0]) == ([*"+-"] * 20, "'@u0")
    assert "7 cells of the predictions, like '@u0', got an apostrophe" in command.said


@pytest.mark.parametrize("failing", ["write_files", "draw"])
def test_a_failed_output_leaves_the_metrics_and_every_old_file(
    tmp_path, monkeypatch, capsys, failing
):
    from gcn_ext._cli import main, train

    def fail(*_):
        raise OSError("the disk is full")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(train if failing == "draw" else train.files, failing, fail)
    for name in ("m.pt", "p.csv"):
        (tmp_path / name).write_text("old")
    words = "train --epochs 1 --save m.pt --predictions p.csv --embeddings z.csv --plot a.png"
    assert main(words.split()) == 1
    assert "test accuracy: " in capsys.readouterr().out
    assert contents(tmp_path) == {"m.pt": "old", "p.csv": "old"}


def test_a_failed_move_undoes_the_earlier_ones(tmp_path, monkeypatch):
    def write_all():
        with all_or_none():
            for name in "abc":
                with replacing(tmp_path / name) as draft:
                    draft.write_text("new")

    def replace(source, target, real=Path.replace):
        if target.name == "c":
            raise PermissionError(1, "Operation not permitted")
        return real(source, target)

    for name in "ac":
        (tmp_path / name).write_text("old")
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace)
        with pytest.raises(PermissionError, match=r"cannot write .*c: Operation not permitted"):
            write_all()
    assert contents(tmp_path) == {"a": "old", "c": "old"}
    write_all()
    assert contents(tmp_path) == dict.fromkeys("abc", "new")
