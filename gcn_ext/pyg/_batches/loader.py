"""PyG's DataLoader, with its batches gathered in native code."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.utils import data as torch_data
from torch_geometric import loader
from torch_geometric.data import Batch, Data, HeteroData, InMemoryDataset
from torch_geometric.loader.dataloader import Collater

from ..._graph.cache import edges_of
from ..._graph.modes import is_eager
from ..._graph.topology import Topology
from ..._torch import function_modes
from .._internals import attributes_by_store, is_stock_collation, is_stock_dataset
from .collate import collate
from .graphs import from_items, from_storage

_SUBSET: Any = torch_data.Subset  # as from random_split


class DataLoader(loader.DataLoader):  # type: ignore[misc]
    """`torch_geometric.loader.DataLoader`, with the same batches in the same order.

    Each batch's graph is prepared for our kernels. A graph that lacks an attribute, has it in
    another width, or names a node that it does not have gets an error that names both.
    """

    __module__ = "gcn_ext.pyg"

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        shuffle: bool = False,
        follow_batch: list[str] | None = None,
        exclude_keys: list[str] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(dataset, batch_size, shuffle, follow_batch, exclude_keys, **kwargs)
        self.collate_fn = _Collater(dataset, follow_batch, exclude_keys)
        self._reader: Any = None

    def __iter__(self) -> Iterator[Any]:
        reader = self._copy_that_reads_batches() if self._reader is None else self._reader
        self._reader = reader if self.persistent_workers else None
        batches: Iterator[Any] = loader.DataLoader.__iter__(reader)
        is_for_gpu = self.pin_memory and torch.cuda.is_available()
        return batches if is_for_gpu else _Prepared(batches)

    def _copy_that_reads_batches(self) -> Any:
        """torch shows a batch's indices only to the dataset, but ours must stay the user's own."""
        reader: Any = copy.copy(self)
        dataset = self.dataset
        # A worker_init_fn may ask torch for the dataset, and torch itself shards a pipe.
        if not (
            type(self.collate_fn) is not _Collater
            or self.batch_sampler is None
            or isinstance(dataset, (torch_data.IterableDataset, torch_data.MapDataPipe))
            or (self.num_workers and self.worker_init_fn)
        ):
            vars(reader).update(dataset=_Batches(dataset, self.collate_fn), collate_fn=_as_it_is)
        return reader


def _may_read_tensors() -> bool:
    """A function mode, such as that of a default device, would change what PyG makes."""
    return is_eager() and not function_modes()


class _Collater(Collater):  # type: ignore[misc]
    def __call__(self, batch: Any, numbers: Sequence[Any] | None = None) -> Any:
        first = batch[0] if isinstance(batch, (list, tuple)) else None
        if (
            isinstance(first, (Data, HeteroData))
            and not isinstance(first, Batch)
            and len(set(map(type, batch))) == 1
            and is_stock_collation(type(first))
            and _may_read_tensors()
        ):
            graphs = from_items(list(batch), numbers, set(self.exclude_keys or ()))
            return collate(graphs, set(self.follow_batch or ()))
        return super().__call__(batch)


class _Batches:
    """A dataset that answers a batch's indices with the batch."""

    def __init__(self, dataset: Any, collater: _Collater) -> None:
        self.dataset, self.collater = dataset, collater

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitems__(self, numbers: Any) -> Any:
        dataset, collater = self.dataset, self.collater
        worker: Any = torch_data.get_worker_info()
        if worker and worker.dataset is self:
            object.__setattr__(worker, "dataset", dataset)  # for a transform that asks torch
        places = numbers = list(numbers)
        while type(dataset) is _SUBSET:
            dataset, places = dataset.dataset, [dataset.indices[place] for place in places]
        if fetch := getattr(dataset, "__getitems__", None):
            return collater(fetch(places), numbers)
        if (
            isinstance(dataset, InMemoryDataset)
            and is_stock_dataset(dataset)
            and _may_read_tensors()
        ):
            graphs = from_storage(dataset, places, numbers, set(collater.exclude_keys or ()))
            if graphs:
                return collate(graphs, set(collater.follow_batch or ()))
        return collater([dataset[place] for place in places], numbers)


def _as_it_is(batch: Any) -> Any:
    return batch


class _Prepared:
    """Prepares each batch as it arrives, since what a worker prepared would stay in its process."""

    def __init__(self, batches: Any) -> None:
        self.batches = batches

    def __iter__(self) -> "_Prepared":
        return self

    def __len__(self) -> int:
        return len(self.batches)

    def __next__(self) -> Any:
        batch = next(self.batches)
        _prepare(batch)
        return batch


def _prepare(batch: Any) -> None:
    """Leaves both CSRs of each edge_index in the cache, where they live as long as it does."""
    if isinstance(batch, (Data, HeteroData)):
        stores = attributes_by_store(batch)
        for key, attributes in stores.items():
            ends = (key[0], key[2]) if isinstance(key, tuple) else (key, key)
            index, sources, targets = (
                attributes.get("edge_index"),
                stores.get(ends[0], {}).get("batch"),
                stores.get(ends[1], {}).get("batch"),
            )
            if type(index) is type(sources) is type(targets) is Tensor and index.is_cpu:
                # A subclass may keep anything under that name. A layer that needs it will object.
                with suppress(IndexError, TypeError, ValueError):
                    edges = edges_of(index, sources.numel(), targets.numel())
                    if isinstance(edges, Topology):
                        edges.csr(False), edges.csr(True)
    elif isinstance(batch, (list, tuple, Mapping)):
        for part in batch.values() if isinstance(batch, Mapping) else batch:
            _prepare(part)
