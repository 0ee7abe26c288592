"""Every private name of torch that we use. Each is looked up once, on import.

Where a release of torch lacks one, a cautious stand-by takes its place. That turns a feature off,
which a warning and `gcn-ext info` say, and never changes a result.
"""

import sys
import warnings
from collections.abc import Callable, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import Function, forward_ad

# The features that can be turned off.
DIRECT_CALLS = "calling the kernels without the dispatcher"
TRACED_GRADIENTS = "gradients of compiled or transformed calls"
SKIPPING_MODULES = "replacing calls of modules"
WATCHING = "accelerating the torch calls in a model's own code"
STAND_INS = "accelerating gathers, scatters and other messages than products"
COO = "reading sparse COO tensors"
RANKS = "distributed graphs"
CUDA_GRAPHS = "keeping prepared graphs beside compiled CUDA code"
SHORTCUTS = "shortcuts that only save time"

FEATURES: dict[str, str] = {}  # of each name that has been looked up
MISSING: dict[str, str] = {}  # for each feature that is off, the name that it lacks


def why_off(feature: str) -> str | None:
    if feature in MISSING:
        return f"this release of torch has no {MISSING[feature]}, which turns off {feature}"
    return None


def _lacks(feature: str, name: str) -> None:
    if feature not in MISSING:
        MISSING[feature] = name
        warnings.warn(f"gcn_ext: {why_off(feature)}", stacklevel=2)


def _find(feature: str, path: str, otherwise: Any = None) -> Any:
    """torch.<path>. If that is missing: `otherwise`, or else a function that raises."""

    def refuse(*args: object, **kwargs: object) -> None:
        raise RuntimeError(f"{why_off(feature)}; use a release that gcn_ext supports")

    FEATURES[path] = feature
    try:
        return attrgetter(path)(torch)
    except AttributeError:
        _lacks(feature, f"torch.{path}")
        return refuse if otherwise is None else otherwise


def _perhaps(*args: object) -> bool:
    return True


def _no(*args: object) -> bool:
    return False


# What may be watching or transforming a call. csrc/python/modes.h asks the same.

in_functorch: Callable[[], bool] = _find(
    DIRECT_CALLS, "_C._are_functorch_transforms_active", _perhaps
)
dispatch_modes: Callable[[], int] = _find(DIRECT_CALLS, "_C._len_torch_dispatch_stack", _perhaps)
tracing_state: Callable[[], object] = _find(
    SHORTCUTS, "_C._get_tracing_state", torch.jit.is_tracing
)
has_storage: Callable[[Tensor], bool] = _find(DIRECT_CALLS, "_C._has_storage", _no)
_HAS_LEVEL = isinstance(_find(DIRECT_CALLS, "autograd.forward_ad._current_level"), int)


def in_forward_ad() -> bool:
    return not _HAS_LEVEL or forward_ad._current_level >= 0


# Ops

below_autograd = _find(TRACED_GRADIENTS, "_C._AutoDispatchBelowAutograd")
# The public function imports the compiler at once, which takes a second.
uncompiled = _find(SHORTCUTS, "_disable_dynamo", torch.compiler.disable)
is_lazy_zero: Callable[[Tensor], bool] = _find(SHORTCUTS, "Tensor._is_zerotensor", _no)
# The tensor that another is a view of, or None.
base_of = attrgetter("_base") if _find(SHORTCUTS, "Tensor._base", _no) is not _no else _no
# A patch of F.linear has run already by the time that a call of it reaches us.
stock_linear: Callable[..., Tensor] = _find(
    SHORTCUTS, "_C._nn.linear", torch.ops.aten.linear.default
)
stored_indices: Callable[[Tensor], Tensor] = _find(COO, "Tensor._indices")
stored_values: Callable[[Tensor], Tensor] = _find(COO, "Tensor._values")
_native_function = _find(SHORTCUTS, "_C._FunctionBase", object)


def light_apply(function: Any) -> Callable[..., Any]:
    """`function.apply` without torch's Python wrappers, which serve only function transforms."""
    if _native_function is object or not hasattr(function, "_backward_cls"):
        return function.apply
    function._backward_cls.apply = function.backward
    return super(Function, function).apply


def stays_put(tensor: Tensor) -> Tensor:
    """Does what torch._dynamo.mark_static_address does, without importing dynamo.

    A compiled CUDA graph then reads the tensor itself, by whose address we find it. If the mark
    were ignored, the capture would meet a copy that we do not know, and raise.
    """
    tensor._dynamo_static_input_type = "unguarded"  # type: ignore[attr-defined]
    return tensor


# Modules


def _hooks_in(namespace: dict[str, Any]) -> tuple[str, ...]:
    """They are found by their names, so that a kind that torch adds later counts too."""
    names = [name for name in namespace if name.endswith("_hooks") and "ward_" in name]
    for kind in ("forward", "forward_pre", "backward", "backward_pre"):
        if not any(name.endswith(f"_{kind}_hooks") for name in names):
            _lacks(SKIPPING_MODULES, f"_{kind}_hooks")
    return tuple(names)


# A call of a module runs only its forward while these are empty. None stands for the module.
HOOKS: tuple[tuple[Any, str], ...] = (
    *((nn.modules.module, name) for name in _hooks_in(vars(nn.modules.module))),
    *((None, name) for name in (*_hooks_in(vars(nn.Module())), "_compiled_call_impl")),
)
_find(SKIPPING_MODULES, "nn.Module._compiled_call_impl")
initialise_lazy = _find(SHORTCUTS, "nn.modules.lazy.LazyModuleMixin._infer_parameters", _no)

# Function modes

function_modes: Callable[[], int] = _find(WATCHING, "_C._len_torch_function_stack", _no)
function_mode_at = _find(WATCHING, "_C._get_function_stack_at")
pop_function_mode = _find(WATCHING, "_C._pop_torch_function_stack")
push_function_mode = _find(WATCHING, "_C._push_on_torch_function_stack")

# Stand-ins

without_storage = _find(STAND_INS, "Tensor._make_wrapper_subclass")
forbid_data_ptr = _find(STAND_INS, "_C._set_throw_on_mutable_data_ptr")
no_torch_function = _find(STAND_INS, "_C._disabled_torch_function_impl")
no_torch_dispatch = _find(STAND_INS, "_C._DisableTorchDispatch")
share_memory: Callable[[Tensor, Tensor], bool] = _find(STAND_INS, "_C._is_alias_of")
storage_of: Callable[[Tensor], int] = _find(STAND_INS, "_C._storage_id")
swap_insides = _find(STAND_INS, "_C._swap_tensor_impl")
unsafe_view = _find(STAND_INS, "ops.aten._unsafe_view")
version_of: Callable[[Tensor], int] = attrgetter("_version")
schema_of = attrgetter("_schema")
_use_count = _find(STAND_INS, "Tensor._use_count")
_backward_pass = _find(STAND_INS, "_C._current_graph_task_id", lambda: -1)
# Whether the backward pass that is running has retain_graph=True.
keeps_graph: Callable[[], bool] = _find(
    SHORTCUTS, "_C._autograd._get_current_graph_task_keep_graph", _perhaps
)
_saved_tensor_hooks = _find(STAND_INS, "_C._autograd._top_saved_tensors_default_hooks")
for _path in (
    "Tensor._version",
    "Tensor._backward_hooks",
    "ops.aten.mul.Tensor._schema",
    "ops.aten.mul._qualified_op_name",
):
    _find(STAND_INS, _path)


def namespace_of(op: object) -> str:
    """Of a registered op, such as "aten". Any other function has none."""
    return str(getattr(op, "_qualified_op_name", "")).partition("::")[0]


def saved_tensor_hooks() -> tuple[Any, Any] | None:
    """Those that pack and unpack autograd's saved tensors now, as in both runs of a checkpoint."""
    return _saved_tensor_hooks(True)


def can_swap(tensor: Tensor) -> bool:
    """Not while C++ has a weak reference to it, as the profiler does when it records shapes."""
    try:
        swap_insides(tensor, tensor)
    except RuntimeError:
        return False
    return True


def has_gradient_hooks(tensor: Tensor) -> bool:
    return bool(tensor._backward_hooks) or tensor.retains_grad


def in_backward() -> bool:
    return bool(_backward_pass() >= 0)


def held_by_python(references: Sequence[Callable[[], Tensor | None]]) -> list[Tensor]:
    """Those of some weakly referenced tensors that a program can still name.

    The others are gone, or held by autograd alone.
    """
    # The first two show how many references this function adds, and how many torch does while C++
    # holds a tensor. That depends on the versions of Python and torch.
    alive = [Tensor(), Tensor(), *(t for t in (ref() for ref in references) if t is not None)]
    alive[0].grad = alive[1]
    alone, shared, *counts = map(sys.getrefcount, alive)
    pairs = zip(alive[2:], counts, strict=True)
    return [t for t, count in pairs if count > (shared if _use_count(t) > 1 else alone)]


# Ranks

no_functorch = _find(RANKS, "_C._DisableFuncTorch")


def store_and_timeout(group: Any, device: torch.device) -> tuple[Any, Any]:
    """Of a process group. Not every build of torch has these, so they are looked up here."""
    store = _find(RANKS, "distributed.distributed_c10d._get_process_group_store")(group)
    backend = _find(RANKS, "distributed.ProcessGroup._get_backend")(group, device)
    return store, getattr(backend.options, "_timeout", torch.distributed.default_pg_timeout)


# CUDA. A build without it lacks these, so they are looked up when a card is first used.


def cuda_functions() -> tuple[Callable[[int], int], Callable[[int], int], Callable[[int], int]]:
    """One gives a device's stream. The others change the device, and give the previous one."""

    def stream(index: int) -> int:
        return torch.cuda.current_stream(index).cuda_stream

    def exchange(index: int) -> int:
        previous = torch.cuda.current_device()
        torch.cuda.set_device(index)
        return previous

    return (
        _find(SHORTCUTS, "_C._cuda_getCurrentRawStream", stream),
        _find(SHORTCUTS, "cuda._exchange_device", exchange),
        _find(SHORTCUTS, "cuda._maybe_exchange_device", exchange),
    )


_has_thread_state = _find(CUDA_GRAPHS, "_C._is_key_in_tls")
if not Path(torch.__file__).with_name("_inductor").joinpath("cudagraph_trees.py").exists():
    _lacks(CUDA_GRAPHS, "torch._inductor.cudagraph_trees")


def may_be_warming_up(index: int, stream: int) -> bool:
    """Whether mode="reduce-overhead" is running a graph, in a pool of memory that it will reuse."""
    if CUDA_GRAPHS in MISSING:
        return "torch._inductor" in sys.modules
    if "torch._inductor.cudagraph_trees" not in sys.modules:
        return False
    get_manager = _find(CUDA_GRAPHS, "_inductor.cudagraph_trees.get_manager", _no)
    # torch keeps its managers for each thread, and before 2.13 fails in a thread without any.
    if not _has_thread_state("tree_manager_containers"):
        return False
    manager = get_manager(index, False)
    return CUDA_GRAPHS in MISSING or bool(manager and manager.stream.cuda_stream == stream)


def has_dynamo() -> bool:
    """Whether anything has imported the compiler."""
    return "torch._dynamo" in sys.modules
