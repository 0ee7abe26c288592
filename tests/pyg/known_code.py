"""Adds the installed PyG's code to gcn_ext/pyg/_known.py. Keep that only if the tests then pass."""

from pathlib import Path

import torch_geometric.nn as pyg
from torch_geometric.data import Data, InMemoryDataset

from gcn_ext.pyg import (
    _aggregations,
    _convs,
    _gps,
    _handover,
    _internals,
    _known,
    _messages,
    _product,
    _sage_sums,
)
from gcn_ext.pyg._convs import hgt


def installed():
    """The digest of what each replacement skips."""
    found = [(_convs.LINEAR, pyg.Linear), (_messages.SKIPPED, pyg.LGConv)]
    found += [(_product.SKIPPED, pyg.LGConv), (_messages.AGGREGATE, pyg.LGConv)]
    found += [(skipped, kind) for kind, skipped in _handover.AGGREGATIONS.items()]
    found += [(skipped, kind) for kind, skipped in _aggregations.SKIPPED.items()]
    found += [(_convs.whole_of(kind)[1], kind) for kind in _convs.WHOLES]
    found += [(skipped, kind) for kind, skipped in hgt.PARTS.items()]
    found += [(_internals.COLLATION, Data), (_internals.DATASET, InMemoryDataset)]
    found += [(_gps.SKIPPED, pyg.GPSConv)]
    found += [(_sage_sums.SKIPPED, pyg.HeteroConv)]
    digests = {skipped.name: skipped.inspect(kind).digest for skipped, kind in found}
    return digests | {"templates": _internals.TEMPLATES}


if __name__ == "__main__":
    path = Path(_known.__file__)
    lines = [path.read_text().partition("KNOWN")[0] + "KNOWN = {"]
    for name, digest in installed().items():
        digests = list(dict.fromkeys([*_known.KNOWN.get(name, ()), digest]))
        lines.append(f'    "{name}": {digests},'.replace("'", '"'))
    path.write_text("\n".join([*lines, "}\n"]))
