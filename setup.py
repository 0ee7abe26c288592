"""Builds gcn_ext._C with ninja. The environment variables are described in docs/install.md."""

import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import warnings
from pathlib import Path

import pybind11
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent
SOURCES = ROOT / "csrc"
# Not the folder that setuptools offers, which pip discards after an editable install.
BUILD = ROOT / "build" / "native"
AVX = ["-mavx2", "-mfma", "-mf16c"]
# The instruction sets of each processor besides the portable one, and their flags.
ISAS: dict[str, dict[str, list[str]]] = {
    "x86_64": {
        "avx512": [*AVX, "-mavx512f", "-mavx512vl", "-mavx512bw", "-mavx512dq"],
        "avx2": AVX,
    },
    "aarch64": {"neon": ["-DGCN_NEON"]},
    "arm64": {"neon": ["-DGCN_NEON"]},
}
CUDA_ARCHS = ["sm_75", "sm_80", "sm_90", "sm_100", "sm_120"]  # Turing to Blackwell
# Apple's compiler ships no OpenMP, so there the kernels use one thread.
OPENMP = [] if sys.platform == "darwin" else ["-fopenmp"]


def find_nvcc() -> str | None:
    wanted = os.environ.get("GCN_EXT_CUDA", "")
    if wanted not in ("", "0", "1"):
        raise SystemExit(f"GCN_EXT_CUDA is {wanted!r}; use 0, 1 or leave it unset")
    if wanted == "0":
        return None
    home = os.environ.get("CUDA_HOME")
    nvcc = shutil.which("nvcc", path=f"{home}/bin" if home else None)
    if wanted == "1" and not nvcc:
        raise SystemExit("GCN_EXT_CUDA=1, but nvcc was not found: set CUDA_HOME or PATH")
    return nvcc


def cuda_targets(nvcc: str) -> list[str]:
    """Machine code for each architecture, and PTX for the newest so that later cards run too."""
    known = subprocess.check_output([nvcc, "--list-gpu-code"], text=True).split()
    usual = " ".join(name for name in CUDA_ARCHS if name in known)
    text = os.environ.get("GCN_EXT_CUDA_ARCHS") or usual
    names = re.findall(r"[^\s,;]+", re.sub(r"\.|sm_|\+PTX", "", text))
    if not names or not all(name.isdigit() for name in names):
        raise SystemExit(f"GCN_EXT_CUDA_ARCHS is {text!r}; write it like '80 90' or '8.0;9.0'")
    archs = sorted({int(name) for name in names})
    return [f"sm_{arch}" for arch in archs] + [f"compute_{archs[-1]}"]


def build_commands() -> tuple[list[tuple[Path, list[str]]], list[str]]:
    """The command that compiles each source, and the one that links them."""
    cxx = shlex.split(os.environ.get("CXX", "c++"))
    common = ["-std=c++17", "-O3"]
    host = [*cxx, *common, *OPENMP, "-fPIC", "-fvisibility=hidden", "-ffp-contract=off"]
    host += ["-Wall", "-Wextra", *shlex.split(os.environ.get("CXXFLAGS", ""))]
    includes = [pybind11.get_include(), sysconfig.get_path("include")]
    module = [*host, *(f"-isystem{path}" for path in includes)]
    link = [*cxx, "-shared", *OPENMP]
    if sys.platform == "darwin":
        link += ["-undefined", "dynamic_lookup"]

    # The slowest files come first, so that no core idles at the end.
    isas: dict[str, list[str]] = ISAS.get(platform.machine(), {}) | {"portable": []}
    kernels = sorted(SOURCES.glob("cpu/kernels/*.cpp"), key=lambda path: -path.stat().st_size)
    commands = [(SOURCES / "python/module.cpp", module)]
    for source in kernels:
        commands += [(source, [*host, *flags, f"-DGCN_ISA={name}"]) for name, flags in isas.items()]
    if nvcc := find_nvcc():
        targets = cuda_targets(nvcc)
        driver = [nvcc, "-ccbin", cxx[-1]] if "CXX" in os.environ else [nvcc]
        driver += [f"-gencode=arch=compute_{name.split('_')[1]},code={name}" for name in targets]
        device = [
            *driver,
            *common,
            "-lineinfo",
            "-Xfatbin=-compress-all",
            "-Xcompiler=-fPIC,-fvisibility=hidden",
        ]
        commands += [(source, device) for source in sorted(SOURCES.glob("cuda/*.cu"))]
        module.append(f'-DGCN_EXT_WITH_CUDA="{" ".join(targets)}"')
        # A private, static runtime lets the module load beside any torch, and without a driver.
        link = [*driver, "-shared", "-cudart=static", "-Xcompiler=-fopenmp"]
        link += ["-Xlinker=--exclude-libs=ALL"]

    commands += [(source, host) for source in sorted(SOURCES.glob("cpu/*.cpp"))]
    return commands, link


def ninja_file(commands: list[tuple[Path, list[str]]], link: list[str]) -> str:
    def quote(words: list[str]) -> str:
        return shlex.join(words).replace("$", "$$")

    lines = [
        "rule compile\n  command = $cc -MD -MF $out.d -c $in -o $out",
        "  depfile = $out.d\n  deps = gcc\n  description = compiling $name",
        f"rule link\n  command = {quote(link)} $in -o $out\n  description = linking",
    ]
    objects = []
    for source, command in commands:
        # Named by its command, an object outlives a build for another Python or without CUDA.
        objects.append(f"{source.name}.{hashlib.sha256(quote(command).encode()).hexdigest()[:8]}.o")
        lines.append(f"build {objects[-1]}: compile {os.path.relpath(source, BUILD)}")
        lines.append(f"  cc = {quote(command)}\n  name = {source.relative_to(ROOT)}")
    return "\n".join([*lines, f"build module.so: link {' '.join(objects)}\n"])


class NinjaBuild(build_ext):  # type: ignore[misc]
    def build_extension(self, ext: Extension) -> None:
        BUILD.mkdir(parents=True, exist_ok=True)
        (BUILD / "build.ninja").write_text(ninja_file(*build_commands()))
        # The scripts folder is not on PATH when an environment is used without activating it.
        path = os.pathsep.join([*os.get_exec_path(), sysconfig.get_path("scripts")])
        subprocess.run([shutil.which("ninja", path=path) or "ninja"], cwd=BUILD, check=True)
        target = Path(self.get_ext_fullpath(ext.name))
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(BUILD / "module.so", target)


warnings.filterwarnings("ignore", "Editable installation")  # general advice, on every such install
setup(ext_modules=[Extension("gcn_ext._C", sources=[])], cmdclass={"build_ext": NinjaBuild})
