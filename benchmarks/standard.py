"""The graphs that the benchmarks run on when none is named."""

import os
from pathlib import Path

from gcn_ext.bench._graphs import KINDS

NAMES = "cora pubmed amazon_computers tolokers soc_slashdot0902 web_cnr2000 tu_dd"


def graphs() -> list[str]:
    """The standard set if GCN_EXT_DATA is set, and otherwise the generated graphs."""
    data = os.environ.get("GCN_EXT_DATA")
    return (
        [str(Path(data, "graphs", f"{name}.npz")) for name in NAMES.split()] if data else [*KINDS]
    )
