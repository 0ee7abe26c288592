"""An sdist holds all that a build needs, and its wheel runs from anywhere."""

import os
import shlex
import shutil
import zipfile

import pytest
from helpers import ROOT, run_python

USE = """
import re, torch, gcn_ext
from gcn_ext._cli import main
print(gcn_ext.__file__)
print(gcn_ext.spmm(torch.tensor([[0, 0], [1, 1]]), torch.ones(2, 1)).tolist())
main(["info"])
pools = {line.split()[-1] for line in open("/proc/self/maps") if re.search(r"/lib[gi]?omp", line)}
print(len(pools), "OpenMP runtime")
"""


def test_a_wheel_from_the_sdist_without_cuda(tmp_path):
    pytest.importorskip("build.env")  # "build" alone would find the folder of that name
    checkout, site = tmp_path / "checkout", tmp_path / "site"
    unwanted = shutil.ignore_patterns(".*", "build", "dist", "data", "*.so", "*.egg-info")
    shutil.copytree(ROOT, checkout, ignore=unwanted)
    run_python("-m", "build", "--no-isolation", "--sdist", checkout)
    shutil.unpack_archive(next(checkout.glob("dist/*.tar.gz")), tmp_path / "with space")
    (source,) = (tmp_path / "with space").iterdir()
    assert all((source / path.relative_to(ROOT)).exists() for path in ROOT.glob("csrc/**/*.*"))

    # Ninja keeps the objects whose sources and commands are the same. The rest is compiled without
    # optimisation, by a stand-in for c++, because another flag would change every command.
    if (ROOT / "build/native").exists():
        shutil.copytree(ROOT / "build/native", source / "build/native")
    # The stand-in restores the PATH, or ccache would call it again, for ever.
    path = shlex.quote(os.environ["PATH"])
    (tmp_path / "c++").write_text(f'#!/bin/sh\nPATH={path}\nexec c++ "$@" -O0\n')
    (tmp_path / "c++").chmod(0o755)
    environment = os.environ | {"GCN_EXT_CUDA": "0", "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    run_python("-m", "build", "--no-isolation", "--wheel", source, env=environment)

    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        assert all(name.startswith(("gcn_ext/", "gcn_ext-")) for name in wheel.namelist())
        wheel.extractall(site)
    assert b"libtorch" not in next(site.glob("gcn_ext/_C*.so")).read_bytes()

    output = run_python("-c", USE, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)})
    assert output.startswith(f"{site}/gcn_ext/__init__.py\n[[0.0], [2.0]]\n")
    assert "built without CUDA" in output
    assert output.endswith("\n1 OpenMP runtime\n")
