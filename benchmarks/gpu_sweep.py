"""Races the CUDA launch policy against the other launches that it could have picked.

`make gpu-sweep` runs it. In the table, "sweep" is the best of the others, with its launch.
"""

import argparse
import itertools
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import standard
import torch
from torch import Tensor

from gcn_ext import Graph, bench
from gcn_ext._info import describe
from gcn_ext._native import backend_for, policy
from gcn_ext.bench import _meters, _suite
from gcn_ext.bench._products import kernel_matrix
from gcn_ext.bench._race import Checked, Entrant, Race, ours
from gcn_ext.bench._workload import Workload, as_array


def entry(work: Workload, x: Tensor, out: Tensor, choose: policy.Policy) -> Checked:
    with policy.override(choose):  # a Graph of its own, because the plan follows the chunk length
        graph = Graph.from_edge_index(work.graph.edge_index, work.graph.num_nodes, work.weights())
        backend, matrix = kernel_matrix(work, graph)

    def launch() -> None:
        with policy.override(choose):
            backend.aggregate_into(matrix, x, None, False, out)

    step = replayed(launch) if x.is_cuda else launch

    def result() -> Tensor:
        out.fill_(torch.nan)
        step()
        return out

    return Checked(step, result)


def replayed(launch: Callable[[], None]) -> Callable[[], None]:
    """Python's share of a call would hide the differences on small graphs."""
    launch()
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        launch()
    return lambda buffers=launch: captured.replay()  # type: ignore[misc]


def race(work: Workload, width: int) -> Race:
    rows, columns = work.matrix.shape
    x, out, chosen = work.random(columns, width), work.random(rows, width), []

    def watched(problem: policy.Problem) -> policy.Launch:
        chosen.append(policy.choose(problem))
        return chosen[-1]

    entry(work, x, out, watched).results()
    usual = chosen[-1]
    entrants = [ours(partial(entry, work, x, out, policy.choose))._replace(form=_name(usual))]
    lanes = {min(max(usual.lanes * quarters // 4, 1), 32) for quarters in (1, 2, 4, 8)}
    chunks = usual.chunk // 4, usual.chunk, 4 * usual.chunk
    for shape in itertools.product(sorted(lanes), (4, 8), chunks):
        if (launch := policy.Launch(usual.vector, *shape)) != usual:
            prepare = partial(entry, work, x, out, partial(_fixed, launch))
            entrants.append(Entrant("sweep", _name(launch), prepare))
    return Race(entrants, lambda: [work.normalised @ as_array(x)])


def _fixed(launch: policy.Launch, problem: policy.Problem) -> policy.Launch:
    """Degrees are summed by the same kernel, at a width of 1."""
    return launch._replace(vector=min(launch.vector, problem.alignment // problem.itemsize))


def _name(launch: policy.Launch) -> str:
    return " ".join(f"{name}={value}" for name, value in launch._asdict().items())


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--widths", nargs="+", type=int, default=_suite.CASES["kernel"].widths)
    arguments, device = standard.gpu_arguments(parser, argv)
    if not backend_for(device).asynchronous:
        parser.error(f"{device} has no launch policy; use a GPU")
    if device.type == "cuda":
        torch.cuda.set_device(device)

    results = bench.Results(describe(), str(device), "float32", _meters.bandwidth(device), [])
    for graph in arguments.graphs:
        work = Workload.open(graph)
        work = replace(work, graph=work.graph.to(device))
        for width in arguments.widths:
            blank = _suite.blank(work, "policy", width)
            results.measurements.extend(race(work, width).run(blank, work.dtype, device, 0.02))
        results.save(arguments.json)
    results.show()
    if faults := [m for m in results.measurements if m.status != "ok"]:
        raise SystemExit("\n".join(f"{m.graph}, {m.width}, {m.form}: {m.note}" for m in faults))


if __name__ == "__main__":
    main()
