"""Makes a graph undirected."""

import numpy as np

from .records import Edges


def symmetrized(edges: Edges) -> Edges:
    """As `load_graph` describes it, sorted by target. A symmetric graph keeps its weights."""
    count, targets = edges.num_nodes
    if count != targets:
        raise ValueError(f"a graph of {count} sources and {targets} targets cannot be symmetrized")
    source, target = edges.ends.astype(np.int64, copy=False)
    keys, weight = target * count + source, edges.weight
    if weight is not None:
        keys, place = np.unique(keys, return_inverse=True)
        weight = np.bincount(place, weight).astype(weight.dtype)
    keys = np.concatenate([keys, keys % count * count + keys // count])
    if weight is None:
        keys.sort()
        keys = keys[np.diff(keys, prepend=-1) > 0]
    else:
        keys, place = np.unique(keys, return_inverse=True)
        both, weight = np.tile(weight, 2), np.full(len(keys), -np.inf, dtype=weight.dtype)
        np.maximum.at(weight, place, both)
    return edges._replace(ends=np.stack([keys % count, keys // count]), weight=weight)
