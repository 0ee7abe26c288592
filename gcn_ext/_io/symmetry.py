"""Makes a graph undirected."""

import numpy as np

from .records import Array, Edges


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


def mirrored(edges: Edges, undirected: Array | bool) -> Edges:
    """Appends the reverse of each edge that is `undirected`. A loop stays one edge."""
    if not np.any(undirected):
        return edges
    back = (edges.ends[0] != edges.ends[1]) & undirected
    weight = None if edges.weight is None else np.concatenate([edges.weight, edges.weight[back]])
    return edges._replace(ends=np.hstack([edges.ends, edges.ends[::-1, back]]), weight=weight)
