"""The options that PyG's layers inherit from MessagePassing, and a guard for all that ours lack."""

import sys
from types import FrameType
from typing import Any, ClassVar

from torch import fx, nn

_FLOWS = ("source_to_target", "target_to_source")
_STEPS = ("message", "aggregate", "message_and_aggregate", "update", "propagate")
_STEPS += ("edge_update", "edge_updater", "explain_message")  # type: ignore[assignment]
_EXPLAINERS = "torch_geometric.explain.", "torch_geometric.utils.embedding"
_ADVICE = "use PyG's layer with gcn_ext.accelerate, or a layer of gcn_ext.pyg"


class Propagating(nn.Module):
    aggregations: ClassVar[tuple[str, ...]] = ("add", "sum", "mean")
    _own_step: ClassVar[str | None] = None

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
        if not isinstance(aggr, str) or aggr not in self.aggregations or aggr_kwargs:
            raise ValueError(
                f"aggr is {aggr!r}, but this layer runs only {self.aggregations}, without "
                f"aggr_kwargs; {_ADVICE}"
            )
        if flow not in _FLOWS:
            raise ValueError(f"flow is {flow!r}; use one of {_FLOWS}")
        self.aggr, self.flow, self.node_dim = aggr, flow, node_dim

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._own_step = next((step for step in _STEPS if hasattr(cls, step)), None)

    def _reduction(self) -> str:
        """Each forward asks, so this also refuses what the kernels would ignore."""
        if self._own_step:
            raise TypeError(
                f"{type(self).__name__} has its own {self._own_step}(), which gcn_ext's layers "
                f"never call; {_ADVICE}"
            )
        return "sum" if self.aggr == "add" else self.aggr

    def __setattr__(self, name: str, value: Any) -> None:
        if (name in _STEPS and callable(value)) or (name == "explain" and value):
            raise TypeError(
                f"{type(self).__name__} is no MessagePassing, and would ignore {name}; {_ADVICE}"
            )
        super().__setattr__(name, value)

    def named_modules(self, *args: Any, **kwargs: Any) -> Any:
        """PyG's explainers look through a model for MessagePassing layers, and pass over others."""
        frame: FrameType | None = sys._getframe(1)
        while frame and frame.f_code.co_name in ("modules", "named_modules"):
            frame = frame.f_back
        caller = frame.f_globals.get("__name__", "") if frame else ""
        if frame and caller.startswith(_EXPLAINERS) and frame.f_code.co_name != "clear_masks":
            raise TypeError(
                f"{type(self).__name__} is no MessagePassing, so PyG's explainer would leave its "
                f"edges out; {_ADVICE}"
            )
        return super().named_modules(*args, **kwargs)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if args and isinstance(args[0], fx.Proxy) and _in_pyg_transformer(args[0]):
            raise TypeError(f"to_hetero needs layers that are MessagePassing; {_ADVICE}")
        return super().__call__(*args, **kwargs)


def _in_pyg_transformer(proxy: fx.Proxy) -> bool:
    return type(proxy.tracer).__module__.startswith("torch_geometric.")
