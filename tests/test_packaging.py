"""An sdist holds all that a build needs, and its wheel runs from anywhere."""

import os
import shutil
import tarfile
import zipfile

from helpers import ROOT, run_python

USE = """
import torch, gcn_ext
from gcn_ext._cli import main
print(gcn_ext.__file__)
print(gcn_ext.spmm(torch.tensor([[0, 0], [1, 1]]), torch.ones(2, 1)).tolist())
main(["info"])
"""


def test_a_wheel_from_the_sdist_without_cuda(tmp_path):
    source, site = tmp_path / "with space", tmp_path / "site"
    unwanted = shutil.ignore_patterns(".*", "build", "data", "*.so", "*.egg-info")
    shutil.copytree(ROOT, source, ignore=unwanted)
    environment = os.environ | {"GCN_EXT_CUDA": "0", "CXXFLAGS": "-O0"}
    run_python("-m", "build", "--no-isolation", source, env=environment)

    with tarfile.open(next(source.glob("dist/*.tar.gz"))) as sdist:
        packed = {name.partition("/")[2] for name in sdist.getnames()}
    assert {str(path.relative_to(ROOT)) for path in ROOT.glob("csrc/**/*.*")} <= packed
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        assert all(name.startswith(("gcn_ext/", "gcn_ext-")) for name in wheel.namelist())
        wheel.extractall(site)
    assert b"libtorch" not in next(site.glob("gcn_ext/_C*.so")).read_bytes()

    output = run_python("-c", USE, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)})
    assert output.startswith(f"{site}/gcn_ext/__init__.py\n[[0.0], [2.0]]\n")
    assert "built without CUDA" in output
