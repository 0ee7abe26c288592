"""Reads the sm_90 code in the built module."""

import os
import re
import shutil
import subprocess
import sysconfig

import pytest

from gcn_ext import _C

pytestmark = pytest.mark.skipif(
    _C.cuda is None or "sm_90" not in _C.cuda.architectures, reason="needs a build for sm_90"
)
ITEMSIZES = {"f": 4, "d": 8, "6__half": 2, "13__nv_bfloat16": 2}


def cuobjdump(option):
    """Each kernel's part of the listing, by its mangled name."""
    folders = [f"{sysconfig.get_path('platlib')}/nvidia/cu13/bin", *os.get_exec_path()]
    folders.append(f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin")
    environment = os.environ | {"PATH": os.pathsep.join(folders)}
    if not shutil.which("cuobjdump", path=environment["PATH"]):
        (pytest.fail if os.environ.get("GCN_EXT_CUDA") == "1" else pytest.skip)("needs cuobjdump")
    command = ["cuobjdump", "-arch=sm_90", option, _C.__file__]
    listing = subprocess.check_output(command, env=environment, text=True)
    parts = re.split(r"Function\s*:?\s*(\w+)", listing)[1:]
    kernels = dict(zip(parts[::2], parts[1::2], strict=True))
    # 13 pairs of type and vector length, each with two unrolls, a hub kernel and an SDDMM.
    assert len(kernels) == 13 * 4
    return kernels


@pytest.fixture(scope="module")
def code():
    return cuobjdump("-sass")


def test_wide_kernels_move_128_bits_at_a_time(code):
    checked = 0
    for name, text in code.items():
        match = re.search(
            r"(aggregate|sddmm)_kernelI(f|d|6__half|13__nv_bfloat16)Li(\d)E(?:Li(\d)E)?", name
        )
        if match and ITEMSIZES[match[2]] * int(match[3]) == 16:
            in_flight = int(match[4]) if match[1] == "aggregate" else 8
            assert text.count("LDG.E.128") >= in_flight, name
            if match[1] == "aggregate":
                between_sums = re.split(r"\b[FD]FMA\b", text)
                assert max(part.count("LDG.E.128") for part in between_sums) >= in_flight, name
            assert match[1] == "sddmm" or "STG.E.128" in text, name
            checked += 1
    assert checked == 4 * 3


def test_no_local_memory_and_no_atomics(code):
    for name, text in code.items():
        assert "EXIT" in text
        assert not re.search(r"\b(LDL|STL|ATOM[GS]?|REDG?)\b", text), name
    for name, usage in cuobjdump("-res-usage").items():
        assert re.search(r"STACK:0 .*LOCAL:0 ", usage), name
