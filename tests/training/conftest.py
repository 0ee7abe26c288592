import pytest

from gcn_ext._cli import main


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs in an empty folder. Gives standard output or, if it `fails`, standard error.

    Standard error is also kept as `command.said`.
    """
    monkeypatch.chdir(tmp_path)

    def run(words, fails=False):
        status, output = main(words.split()), capsys.readouterr()
        assert status == fails, output
        run.said = output.err
        return output.err if fails else output.out

    return run
