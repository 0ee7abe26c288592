"""One of gpu_check's races. It saves after every case, and fails if a value of ours is wrong."""

import argparse
import sys
from dataclasses import replace

import standard

from gcn_ext import bench
from gcn_ext.bench._records import OURS
from gcn_ext.bench._workload import Workload

PEERS = ["torch.sparse", "torch.sparse, cached transpose", "PyG"]
# PyG's E × F messages would take most of the time in the products, where it has no chance.
PRODUCTS = {"forward", "backward", "kernel"}


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", required=True)
    parser.add_argument("--widths", nargs="+", type=int)
    parser.add_argument("--most", type=int, help="race only this many of the graphs")
    arguments, device = standard.gpu_arguments(parser, argv)
    measurements: list[bench.Measurement] = []
    for graph in arguments.graphs[: arguments.most]:
        work = Workload.open(graph)
        for case in arguments.cases:
            print(work.name, case, flush=True)
            peers = PEERS[:2] if case in PRODUCTS else PEERS
            options = {"widths": arguments.widths, "peers": peers, "seconds": 0.03}
            results = bench.run([work], cases=[case], device=device, **options)
            measurements += results.measurements
            replace(results, measurements=measurements).save(arguments.json)
    faults = [m for m in measurements if m.contender == OURS and m.status in ("wrong", "failed")]
    for m in faults:
        print(f"{m.case} on {m.graph}, width {m.width}: {m.status}: {m.note}")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
