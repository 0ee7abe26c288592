"""The graphs that the benchmarks run on when none is named, and the GPU scripts' arguments."""

import argparse
import os
from pathlib import Path

import torch

from gcn_ext._native import usable_device
from gcn_ext._output import check_outputs
from gcn_ext.bench._graphs import KINDS

NAMES = "cora pubmed amazon_computers tolokers soc_slashdot0902 web_cnr2000 tu_dd"


def graphs() -> list[str]:
    """The standard set if GCN_EXT_DATA is set, and otherwise the generated graphs."""
    data = os.environ.get("GCN_EXT_DATA")
    return (
        [str(Path(data, "graphs", f"{name}.npz")) for name in NAMES.split()] if data else [*KINDS]
    )


def gpu_arguments(
    parser: argparse.ArgumentParser, argv: list[str] | None = None
) -> tuple[argparse.Namespace, torch.device]:
    parser.add_argument("graphs", nargs="*", default=graphs())
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--json", required=True)
    arguments = parser.parse_args(argv)
    try:
        device = usable_device(arguments.device)
        check_outputs([arguments.json], None, arguments.graphs)
    except (ValueError, OSError) as error:
        parser.error(str(error))
    return arguments, device
