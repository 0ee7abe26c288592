"""The manual's examples run, and its links lead somewhere."""

import re
import shlex

import pytest
from helpers import ROOT

from gcn_ext import _cli

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / name).read_text(), re.DOTALL)


@pytest.mark.parametrize(
    "name", ["README.md", "docs/api.md", "docs/faster.md", "docs/small-graphs.md"]
)
def test_python_examples(name):
    assert blocks(name, "python")
    exec("\n".join(blocks(name, "python")), {})


def test_the_readmes_commands(tmp_path, monkeypatch):
    """Only gcn-ext is run. The other commands install the project or run these tests."""
    monkeypatch.chdir(tmp_path)
    links = [(node, (node + step) % 60) for node in range(60) for step in (2, 4)]
    (tmp_path / "edges.csv").write_text("source,target\n" + "".join(f"{a},{b}\n" for a, b in links))
    (tmp_path / "nodes.csv").write_text(
        "id,size,label\n" + "".join(f"{n},{n % 2 + n / 99},{'ab'[n % 2]}\n" for n in range(60))
    )
    lines = [
        shlex.split(line, comments=True)
        for block in blocks("README.md", "sh")
        for line in block.splitlines()
    ]
    for program, *arguments in lines:
        if program == "gcn-ext":
            assert not _cli.main(arguments)
        elif program == "make":
            assert re.search(f"^{arguments[0]}:", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert len((tmp_path / "classes.csv").read_text().splitlines()) == 61


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
