"""Reads the compiled CUDA kernels, and prints what their main loops cost per nonzero."""

import os
import re
import shutil
import subprocess
import sysconfig
from typing import NamedTuple

from gcn_ext import _C

ITEMSIZES = {"float": 4, "double": 8, "__half": 2, "__nv_bfloat16": 2}


class Sum(NamedTuple):
    name: str
    type: str
    bytes: int  # in each gather
    unroll: int
    shuffle: bool
    in_flight: int  # gathers of 16 bytes that start before a sum needs one
    loop: list[str]  # one round of `unroll` nonzeros, with the instructions of every branch


def cuobjdump() -> str | None:
    folders = [f"{sysconfig.get_path('platlib')}/nvidia/cu13/bin", *os.get_exec_path()]
    folders.append(f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin")
    return shutil.which("cuobjdump", path=os.pathsep.join(folders))


def listing(option: str, arch: str = "sm_90") -> dict[str, str]:
    """Each kernel's part of what cuobjdump prints, by its name."""
    program = str(cuobjdump())
    path = os.pathsep.join([os.path.dirname(program), *os.get_exec_path()])  # it calls nvdisasm
    command = [program, f"-arch={arch}", option, _C.__file__]
    text = subprocess.check_output(command, env=os.environ | {"PATH": path}, text=True)
    parts = re.split(r"Function\s*:?\s*(\w+)", text)[1:]
    names = subprocess.check_output(["c++filt", *parts[::2]], text=True).splitlines()
    return dict(zip(names, parts[1::2], strict=True))


def sum_kernels(code: dict[str, str]) -> list[Sum]:
    found = []
    for name, text in code.items():
        if match := re.search(r"rows_kernel<.*?Sum<(\w+), (\d), (\d), (true|false)>", name):
            loop = _main_loop(text)
            in_flight = max(p.count("LDG.E.128") for p in re.split(r"[FD]FMA", " ".join(loop)))
            size = ITEMSIZES[match[1]] * int(match[2])
            found.append(
                Sum(name, match[1], size, int(match[3]), match[4] == "true", in_flight, loop)
            )
    return found


def _main_loop(text: str) -> list[str]:
    """The shortest stretch that ends in a jump back, and both loads and multiplies."""
    lines = [(int(at, 16), line) for at, line in re.findall(r"/\*(\w{4,})\*/\s+(.*?);", text)]
    loops = [
        [line for at, line in lines if int(back[1], 16) <= at <= end]
        for end, jump in lines
        if (back := re.search(r"BRA .*?0x(\w+)", jump))
    ]
    return min((loop for loop in loops if re.search("LDG.*[FD]FMA", " ".join(loop))), key=len)


if __name__ == "__main__":
    usage = listing("-res-usage")
    print("| Indices | Gathers in flight | Registers | Instructions | Loads |")
    print("|---" * 5 + "|")
    for kernel in sorted(sum_kernels(listing("-sass")), key=lambda kernel: kernel[3:5]):
        if (kernel.type, kernel.bytes) == ("float", 16):
            registers = re.findall(r"REG:(\d+)", usage[kernel.name])[0]
            counts = len(kernel.loop), sum("LDG" in line for line in kernel.loop)
            cells = [
                "shuffled" if kernel.shuffle else "loaded by each lane",
                kernel.in_flight,
                registers,
            ]
            print(
                "|",
                " | ".join(map(str, [*cells, *(f"{n / kernel.unroll:.1f}" for n in counts)])),
                "|",
            )
