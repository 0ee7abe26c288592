"""Reruns the emulated kernel tests under ASan and UBSan, and shows that those catch faults."""

import subprocess
import sys

import pytest
from emulation.build import build, sanitizer_environment
from helpers import ROOT

KERNEL_TESTS = ["tests/test_aggregate.py", "tests/test_sddmm.py", "tests/cuda/test_kernels.py"]


def run_sanitized(module, order, *selection, **variables):
    environment = sanitizer_environment(module) | {"GCN_EXT_EMULATED_ORDER": order} | variables
    command = [sys.executable, "-m", "pytest", "-qxs", "-m", "emulated", *selection]
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    return result.returncode, result.stdout + result.stderr


@pytest.mark.parametrize("order", ["forward", "reverse"])
def test_the_kernels_are_clean(order):
    status, output = run_sanitized(build(sanitized=True), order, *KERNEL_TESTS)
    assert status == 0, output
    assert " passed" in output


# Each fault, what it replaces, and what must then be seen. One build holds all three.
FAULTS = {
    "bounds": (
        "u < count ? __ldg(col + u) : 0",
        'u < count || planted("bounds") ? __ldg(col + u) : 0',
        "heap-buffer-overflow",
    ),
    "alignment": (
        "static_cast<const T*>(args.x) + column);",
        'static_cast<const T*>(args.x) + column + (kVector > 1 && planted("alignment")));',
        "misaligned address",
    ),
    "barrier": ("__syncthreads();", 'if (!planted("barrier")) __syncthreads();', "not close"),
}
PLANTED = """
#include <cstdlib>
static bool planted(const char* name) { return !std::strcmp(std::getenv("FAULT"), name); }
"""


@pytest.fixture(scope="module")
def faulty_module():
    source = (ROOT / "csrc/cuda/aggregate.cu").read_text()
    for sound, faulty, _ in FAULTS.values():
        assert source.count(sound) == 1
        source = source.replace(sound, faulty)
    path = ROOT / "build" / "faulty.cu"
    path.parent.mkdir(exist_ok=True)
    path.write_text(PLANTED + source)
    return build(sanitized=True, aggregate=path)


@pytest.mark.parametrize("fault", [*FAULTS, "none"])
def test_planted_faults_are_caught(faulty_module, fault):
    test = "tests/cuda/test_kernels.py::test_every_launch"
    status, output = run_sanitized(faulty_module, "forward", test, "-k", "dtype0", FAULT=fault)
    assert (status == 0) == (fault == "none"), output
    assert fault == "none" or FAULTS[fault][2] in output, output
