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
from torch_geometric.nn import MessagePassing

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
    ignored = ("explain_message",)  # explain mode always runs PyG's code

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


def has_gcn_cache(layer: Any) -> bool:
    return layer._cached_edge_index is not None


def set_gcn_cache(layer: Any, normalised: object) -> None:
    layer._cached_edge_index, layer._cached_adj_t = normalised, None
