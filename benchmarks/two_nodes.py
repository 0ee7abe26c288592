"""Trains across a slow link, loses a node, resumes, and compares the result with one process's.

    sudo python benchmarks/two_nodes.py DATA.npz [--rate 100mbit]

Two network namespaces on this machine stand for two machines. A rate-limited veth pair joins them,
and each runs its own torchrun of examples/distributed.py. It needs Linux, root and iproute2, and
removes the namespaces when it ends.
"""

import argparse
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import torch

EXAMPLE = Path(__file__).resolve().parent.parent / "examples/distributed.py"
ADDRESSES = "192.0.2.1", "192.0.2.2"  # reserved for examples, and known only in the namespaces
LINK = "wire"
TOLERANCE = 1e-3  # of the largest weight; the ranks add float32 terms in another order


def run(command: str) -> str:
    return subprocess.run(command.split(), check=True, stdout=subprocess.PIPE, text=True).stdout


@contextmanager
def network(rate: str) -> Iterator[list[str]]:
    names = [f"gcn-ext-{os.getpid()}-{node}" for node in range(2)]
    with ExitStack() as undo:
        for name in names:
            run(f"ip netns add {name}")
            undo.callback(run, f"ip netns delete {name}")  # its end of the link goes with it
            undo.callback(kill_all, name)
        run(f"ip -n {names[0]} link add {LINK} type veth peer name {LINK} netns {names[1]}")
        for name, address in zip(names, ADDRESSES, strict=True):
            run(f"ip -n {name} address add {address}/24 dev {LINK}")
            run(f"ip -n {name} link set lo up")
            run(f"ip -n {name} link set {LINK} up")
            run(f"tc -n {name} qdisc add dev {LINK} root tbf rate {rate} burst 32kb latency 400ms")
        yield names


def kill_all(namespace: str) -> None:
    for process in run(f"ip netns pids {namespace}").split():
        with suppress(ProcessLookupError):
            os.kill(int(process), signal.SIGKILL)


def bytes_sent(namespace: str) -> int:
    return json.loads(run(f"ip -n {namespace} -j -s link show {LINK}"))[0]["stats64"]["tx"]["bytes"]


class Job:
    """One torchrun in each namespace. The first node's output is kept and shown."""

    def __init__(self, namespaces: list[str], options: list[str], folder: Path) -> None:
        self.lines: list[str] = []
        self.logs = [folder / f"node-{node}.log" for node in range(len(namespaces))]
        self.nodes = []
        for node, (name, log) in enumerate(zip(namespaces, self.logs, strict=True)):
            command = ["ip", "netns", "exec", name, sys.executable, "-m", "torch.distributed.run"]
            command += [f"--nnodes={len(namespaces)}", f"--node-rank={node}"]
            command += [f"--master-addr={ADDRESSES[0]}", str(EXAMPLE), *options]
            variables = os.environ | {"GLOO_SOCKET_IFNAME": LINK, "OMP_NUM_THREADS": "1"}
            with log.open("w") as errors:
                self.nodes.append(
                    subprocess.Popen(
                        command, env=variables, stdout=subprocess.PIPE, stderr=errors, text=True
                    )
                )

    def until(self, start: str) -> str:
        """Waits for a line that starts so."""
        for line in self.nodes[0].stdout or ():
            self.lines.append(line)
            print("   ", line, end="", flush=True)
            if line.startswith(start):
                return line
        raise SystemExit("".join([*map(Path.read_text, self.logs), f"no line has {start!r}"]))

    def finish(self) -> str:
        """The last loss and the test accuracy."""
        self.until("test accuracy")
        require(not any(node.wait() for node in self.nodes), "a node failed at its end")
        return ", ".join(line.strip() for line in self.lines[-2:])


def require(condition: object, failure: str) -> None:
    if not condition:
        raise SystemExit(f"FAILED: {failure}")


def main(data: Path, rate: str, epochs: int, folder: Path) -> None:
    def start(namespaces: list[str], checkpoint: str) -> Job:
        # Without dropout, since each rank would draw its own.
        options = [str(data), "--dropout=0", f"--epochs={epochs}", "--timeout=60"]
        return Job(namespaces, [*options, f"--checkpoint={folder / checkpoint}"], folder)

    with network(rate) as nodes:
        print("One process:")
        expected = start(nodes[:1], "alone.pt").finish()

        print(f"Two nodes at {rate}, of which the second is killed:")
        job = start(nodes, "together.pt")
        job.until("epoch 20:")
        begin = time.monotonic()
        job.until("epoch 40:")
        epoch = (time.monotonic() - begin) / 20
        time.sleep(1.5 * epoch)
        kill_all(nodes[1])
        killed = time.monotonic()
        require(job.nodes[0].wait() != 0, "the first node ended without an error")
        print(f"    an epoch took {epoch * 1e3:.0f} ms")
        print(f"    the first node ended {time.monotonic() - killed:.1f} s after the kill")
        for message in re.findall(r"RuntimeError: (.*)", job.logs[0].read_text())[-1:]:
            print(f"    its error: {message}")

        print("Both nodes again:")
        job = start(nodes, "together.pt")
        job.until("resuming after epoch")
        found = job.finish()
        sent = [bytes_sent(node) for node in nodes]

    ours, theirs = (
        torch.load(folder / name, weights_only=True)["model"]
        for name in ("together.pt", "alone.pt")
    )
    error = max(float((ours[k] - theirs[k]).abs().max() / theirs[k].abs().max()) for k in theirs)
    print(f"The link carried {sent[0] / 1e6:.0f} MB and {sent[1] / 1e6:.0f} MB.")
    print(f"The weights differ from one process's by at most {error:.1e} of the largest.")
    require(error < TOLERANCE, "the weights differ")
    require(found == expected, f"two nodes gave {found}, but one process gave {expected}")
    print(f"PASSED: both gave {found}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path, help="an archive that the example can read")
    parser.add_argument("--rate", default="100mbit", help="in each direction, as tc writes it")
    parser.add_argument("--epochs", type=int, default=100)
    arguments = parser.parse_args()
    if arguments.epochs < 60:
        parser.error("--epochs must be at least 60, since the kill comes after epoch 40")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the namespaces go then too
    with tempfile.TemporaryDirectory() as folder:
        main(arguments.data, arguments.rate, arguments.epochs, Path(folder))
