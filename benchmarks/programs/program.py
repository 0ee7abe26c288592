"""What a program is given, and what it returns."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn


class Side(NamedTuple):
    """All that may differ between PyG's run of a program and ours: one call and two imports."""

    accelerate: Callable[[nn.Module], nn.Module]
    DataLoader: Callable[..., Iterable[Any]]
    knn_graph: Callable[..., Tensor]


class Program(NamedTuple):
    model: nn.Module
    forward: Callable[[], tuple[Tensor, Tensor]]  # loads a batch, and gives its output and loss


def shuffled(loader: Callable[..., Iterable[Any]], *data: Any, **options: Any) -> Iterator[Any]:
    """Full batches, epoch after epoch. The order is the same on both sides, whatever they draw."""
    generator = torch.Generator().manual_seed(0)
    epoch = loader(*data, shuffle=True, drop_last=True, generator=generator, **options)

    def batches() -> Iterator[Any]:
        while True:
            yield from epoch

    return batches()


@torch.no_grad()
def knn_graph(x: Tensor, k: int, batch: Tensor, loop: bool = False) -> Tensor:
    """What people write in place of PyG's function of this name, which needs an add-on."""
    sources, start = [], 0
    for cloud in x.split(batch.bincount().tolist()):
        distances = torch.cdist(cloud, cloud)
        if not loop:
            distances.fill_diagonal_(torch.inf)
        sources.append(distances.topk(k, largest=False).indices.flatten() + start)
        start += len(cloud)
    return torch.stack([torch.cat(sources), torch.arange(len(x)).repeat_interleave(k)])
