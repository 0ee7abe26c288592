"""Every private name of PyG that we use, and the releases of its code that we know.

Nothing here is needed for a right result. With a name missing, PyG's code is no longer one that we
know, so each call runs PyG's own.
"""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from types import FunctionType
from typing import Any

import torch
import torch_geometric
from torch_geometric.data import Batch, Data, HeteroData, InMemoryDataset
from torch_geometric.data.storage import EdgeStorage, NodeStorage
from torch_geometric.loader.dataloader import Collater
from torch_geometric.nn import MessagePassing

from .. import _C
from .._stock import Place, Skipped, short_hash
from ._known import KNOWN

GATHER = "_index_select"
# PyG switches a layer between the last two when explain mode changes.
PROPAGATES = "propagate", "_orig_propagate", "_jinja_propagate"
_SETTINGS = MessagePassing.__init__.__code__.co_names
STEP_HOOKS = tuple((None, name) for name in _SETTINGS if name.endswith("_hooks"))
_FOLDER = Path(torch_geometric.__file__).parent
TEMPLATES = short_hash([path.read_text() for path in sorted(_FOLDER.glob("nn/conv/*.jinja"))])


class SkippedInPyg(Skipped):
    library = str(_FOLDER) + os.sep
    # Explain mode always runs PyG's code, and the other two are typing's names for classes.
    ignored = ("explain_message", "Mapping", "Sequence")

    def __init__(self, name: str, **options: Any) -> None:
        super().__init__(known=KNOWN.get(name, ()), **options)
        self.name = name

    def sources_of(self, function: FunctionType, kind: type) -> Sequence[Place] | None:
        """PyG writes `propagate` and `edge_updater` anew for each class, each in a module."""
        code = function.__code__
        for name in ("propagate", "edge_updater"):
            for base in kind.__mro__:
                module = sys.modules.get(f"{base.__module__}_{base.__name__}_{name}")
                if (
                    module
                    and code.co_filename == module.__file__
                    and hasattr(module, "CollectArgs")
                ):
                    is_known = TEMPLATES in KNOWN["templates"] and code.co_name in vars(module)
                    # That is where the original goes if the base class itself is ever instantiated.
                    name = f"_orig_{name}" if f"_orig_{name}" in vars(MessagePassing) else name
                    return [(MessagePassing, name)] if is_known else None
        return None

    def unknown_release(self) -> str:
        return f"gcn_ext has not been tested with its code in PyG {torch_geometric.__version__}"


def initialise_linear(module: Any, x: Any) -> None:
    if "_hook" in module.__dict__:
        module.initialize_parameters(module, (torch.empty(0, x.shape[-1]),))


def initialise_linears(module: Any, x_dict: Any) -> None:
    """For a lazy HeteroDictLinear."""
    if "_hook" in module.__dict__:
        module.initialize_parameters(module, (x_dict,))


def note_rgcn_call(layer: Any) -> None:
    """RGCNConv's forward sets this, and TorchScript cannot compile a layer that lacks it."""
    vars(layer).setdefault("_use_segment_matmul_heuristic_output", False)


def reduces_by_pointers(aggregation: Any) -> bool:
    """Whether it prefers `ptr` when it is given `index` too."""
    return getattr(aggregation, "_deterministic", False)


def has_gcn_cache(layer: Any) -> bool:
    return layer._cached_edge_index is not None


def set_gcn_cache(layer: Any, normalised: object) -> None:
    layer._cached_edge_index, layer._cached_adj_t = normalised, None


# Batches of whole graphs

_COLLATION = sys.modules["torch_geometric.data.collate"]
_FROM_DATA_LIST = vars(Batch)["from_data_list"]
COLLATION = SkippedInPyg(
    "collation",
    also=[
        (Collater, "__call__"),
        (_FROM_DATA_LIST, "__func__"),
        (type(Batch), "__call__"),
        (EdgeStorage, "size"),
        *((kind, name) for kind in (Data, HeteroData) for name in ("__inc__", "__cat_dim__")),
        *((getter, "fget") for getter in (NodeStorage.num_nodes, NodeStorage.can_infer_num_nodes)),
    ],
)
DATASET = SkippedInPyg("InMemoryDataset", methods=["__getitem__"])


def is_stock_collation(kind: type) -> bool:
    """Whether PyG would collate this subclass of Data or HeteroData with code that we know."""
    found, base = COLLATION.inspect(Data), Data if issubclass(kind, Data) else HeteroData
    if not found or found.reason or vars(Batch)["from_data_list"] is not _FROM_DATA_LIST:
        return False
    return kind is base or all(
        getattr(kind, n) is getattr(base, n) for n in ("stores", "stores_as")
    )


def is_stock_dataset(dataset: InMemoryDataset) -> bool:
    """Whether its items are only parts of its storage."""
    return dataset.transform is None and not DATASET.check(dataset)[0] and is_stock_collation(Data)


def storage_of(dataset: InMemoryDataset) -> tuple[Any, Any, Any]:
    """All the graphs as one, where each attribute is cut, and the graphs that were made so far."""
    own = vars(dataset)
    return own.get("_data"), own.get("slices"), own.get("_data_list")


def packed_stores(data: Any) -> list[tuple[Any, dict[str, Any], list[int] | None]]:
    """Each store's key, its attributes, and each graph's `num_nodes` if the graphs had that."""
    return [(store._key, store._mapping, vars(store).get("_num_nodes")) for store in data.stores]


def attributes_of(graphs: list[Data]) -> list[Any]:
    return _C.cpu.pluck(_C.cpu.pluck(graphs, "_store"), "_mapping")


def attributes_by_store(graph: Any) -> dict[Any, dict[str, Any]]:
    return {store._key: store._mapping for store in graph.stores}


def fill_store(store: Any, values: dict[str, Any]) -> None:
    store._mapping.update(values)


def set_node_counts(store: Any, counts: list[int]) -> None:
    store._num_nodes = counts


def finish_batch(batch: Any, count: int, cuts: dict[Any, Any], shifts: dict[Any, Any]) -> None:
    """With what `to_data_list` needs."""
    vars(batch.stores[0]).update(_num_graphs=count, _slice_dict=cuts, _inc_dict=shifts)


def collate_attribute(name: str, values: list[Any], graphs: list[Any], stores: list[Any]) -> Any:
    return _COLLATION._collate(name, values, graphs, stores, True)


def batch_and_ptr(cuts: Any, device: torch.device | None) -> Any:
    return _COLLATION._batch_and_ptr(cuts, device)
