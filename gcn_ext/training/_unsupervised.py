"""Training from the graph alone: nodes that meet on a walk get close, and random pairs apart."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from .._graph.graph import Graph
from .._ops.functional import sddmm
from ._loop import Fanout, History, NodeOutputs, Progress, optimise, require_at_least
from ._stopping import stopping_rule
from ._walks import Walker


def fit_unsupervised(
    encoder: nn.Module,
    x: Tensor,
    graph: Graph,
    *,
    epochs: int | None = None,
    lr: float = 0.01,
    weight_decay: float = 0.0,
    walk_length: int = 5,
    negatives: int = 1,
    batch_size: int | None = None,
    fanout: Fanout = 10,
    progress: Progress | None = None,
) -> History:
    """Trains the embeddings `encoder(x, graph)` by a logistic loss on their dot products.

    An epoch starts one walk at every node. The start is paired with each node on its walk, and
    with `negatives` random nodes for each of those. It runs 200 epochs by default, and the other
    arguments are as in `fit`.
    """
    outputs, walk = NodeOutputs(encoder, x, graph, batch_size, fanout), Walker(graph)
    require_at_least(1, walk_length=walk_length, negatives=negatives)
    if not graph.num_edges:
        raise ValueError("the graph has no edges, so there is nothing to learn from without labels")
    all_nodes = torch.arange(walk.csr.rows, device=graph.device)

    def loss(starts: Tensor) -> Tensor:
        near = walk(starts, walk_length)[:, 1:]
        shape = len(starts), negatives * walk_length
        others = torch.cat([near, torch.randint(len(all_nodes), shape, device=starts.device)], 1)
        pairs = torch.stack([others, starts.unsqueeze(1).expand_as(others)]).flatten(1)
        nodes, pairs = (
            (all_nodes, pairs) if batch_size is None else pairs.unique(return_inverse=True)
        )
        z = outputs(nodes)
        scores = sddmm(pairs, z, z).view_as(others)
        moved = near != starts.unsqueeze(1)  # a node's product with itself teaches nothing
        attraction = (logsigmoid(scores[:, :walk_length]) * moved).sum()
        return -(attraction + logsigmoid(-scores[:, walk_length:]).sum()) / near.numel()

    def losses() -> Iterator[Tensor]:
        return map(loss, outputs.batches(all_nodes, shuffle=True))

    return optimise(
        encoder,
        losses,
        None,
        stopping_rule("paper", epochs, 0, 1),
        lr=lr,
        weight_decay=weight_decay,
        progress=progress,
    )
