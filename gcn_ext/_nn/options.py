"""The options that PyG's layers inherit from MessagePassing."""

from typing import Any

from torch import nn

AGGREGATIONS = ("add", "sum", "mean")
_FLOWS = ("source_to_target", "target_to_source")


class Propagating(nn.Module):
    def __init__(
        self,
        aggr: Any,
        *,
        aggr_kwargs: dict[str, Any] | None = None,
        flow: str = "source_to_target",
        node_dim: int = -2,
        decomposed_layers: int = 1,  # saves memory in PyG; here there are no messages to split
    ) -> None:
        super().__init__()
        if not isinstance(aggr, str) or aggr not in AGGREGATIONS or aggr_kwargs:
            raise ValueError(
                f"aggr is {aggr!r}, but the kernels run only {AGGREGATIONS}, without aggr_kwargs; "
                "use the layers in gcn_ext.pyg, which hand any other to PyG"
            )
        if flow not in _FLOWS:
            raise ValueError(f"flow is {flow!r}; use one of {_FLOWS}")
        self.aggr, self.flow, self.node_dim = aggr, flow, node_dim
