"""Compiles the CUDA source for the CPU. Objects are cached in build/, by their inputs."""

import hashlib
import os
import re
import shutil
import subprocess
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pybind11
import pytest
from filelock import FileLock
from helpers import ROOT

HERE = Path(__file__).parent
CACHE = ROOT / "build" / "emulation"
SANITIZE = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
# ASan catches the accesses that these three warn of. They, and its own checks as inline code, would
# more than treble the time to compile.
SANITIZE += ["-fno-sanitize=null,pointer-overflow,object-size"]
SANITIZE += ["--param=asan-instrumentation-with-call-threshold=0"]


def nvcc():
    home = os.environ.get("CUDA_HOME")
    found = shutil.which("nvcc", path=f"{home}/bin" if home else None)
    if not found:
        missing = pytest.fail if os.environ.get("GCN_EXT_CUDA") == "1" else pytest.skip
        missing("needs the CUDA toolkit")
    return found


def _toolkit_headers():
    plan = subprocess.run([nvcc(), "--dryrun", "-c", "any.cu"], capture_output=True, text=True)
    return re.search(r'INCLUDES="-I([^"]+)"', plan.stderr)[1]


def _make(command, inputs, suffix):
    digest = hashlib.sha256(" ".join(command).encode())
    for path in inputs:
        digest.update(path.read_bytes())
    target = CACHE / (digest.hexdigest()[:20] + suffix)
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(target.with_suffix(".lock")):  # pytest's workers all want it at once
        if not target.exists():
            subprocess.run([*command, "-o", target.with_suffix(".part")], check=True)
            target.with_suffix(".part").replace(target)
    return target


def build(sanitized, spmm=ROOT / "csrc/cuda/spmm.cu"):
    """The path of the module. `spmm` may be a changed copy, with changed headers beside it."""
    system = [_toolkit_headers(), pybind11.get_include(), sysconfig.get_path("include")]
    common = ["g++", "-std=c++17", "-Og", "-fPIC", "-fvisibility=hidden", "-fno-strict-aliasing"]
    common += [f"-isystem{path}" for path in system]
    common += [
        f"-I{HERE}",
        f"-I{ROOT}/csrc",
        f"-I{ROOT}/csrc/cuda",
        '-DGCN_EXT_WITH_CUDA="emulated"',
    ]
    common.append('-DGCN_EXT_DEVICE_TYPE="cpu"')
    checks = SANITIZE if sanitized else []
    kernel = [*checks, "-include", str(HERE / "cuda_on_cpu.h"), "-x", "c++"]
    kernels = [spmm, *(p for p in sorted(ROOT.glob("csrc/cuda/*.cu")) if p.name != "spmm.cu")]
    sources = {HERE / "module.cpp": ["-O0"], HERE / "scheduler.cpp": []}
    sources |= dict.fromkeys(kernels, kernel)
    patterns = ["*.h", "cuda/*h", "python/*.h"]
    headers = sorted(p for pattern in patterns for p in (ROOT / "csrc").glob(pattern))
    headers += [HERE / "cuda_on_cpu.h", *HERE.glob("cub/**/*.cuh")]

    def compile_one(source):
        inputs = [source, *sorted(source.parent.glob("*.cuh")), *headers]
        return _make([*common, *sources[source], "-c", str(source)], inputs, ".o")

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = list(pool.map(compile_one, sources))
    return _make(["g++", "-shared", *checks, *map(str, objects)], [], ".so")


def sanitizer_environment(module):
    """For a Python process that loads the sanitized `module`."""
    libraries = [
        subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    return os.environ | {
        "GCN_EXT_EMULATED_MODULE": str(module),
        "LD_PRELOAD": " ".join(libraries),
        "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0:malloc_context_size=0",
    }
