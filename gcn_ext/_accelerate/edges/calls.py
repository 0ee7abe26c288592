"""Tells what a torch function means for stand-ins, from its name and its arguments."""

from functools import lru_cache
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..._torch import namespace_of

_OPERATORS = "add", "sub", "mul", "truediv", "div", "floordiv", "mod", "pow", "and", "or", "xor"
_WRITES = {"__setitem__", "__set__", "numpy", "__array__", *(f"__i{op}__" for op in _OPERATORS)}
_ATTRIBUTES = {"shape", "dtype", "device", "ndim", "layout", "requires_grad", "is_leaf", "is_cpu"}
_ATTRIBUTES |= {"is_cuda", "is_meta", "is_nested", "is_sparse", "is_sparse_csr", "is_quantized"}
_LOOKS = {"size", "dim", "ndimension", "numel", "nelement", "__len__", "stride", "element_size"}
_LOOKS |= {"is_contiguous", "is_floating_point", "is_complex", "get_device", "__hash__"}
_LOOKS |= {f"new_{kind}" for kind in ("empty", "zeros", "ones", "full")}
_LOOKS |= {f"{kind}_like" for kind in ("empty", "zeros", "ones", "full", "rand", "randn")}
_GRADIENTS = {"register_hook", "retain_grad", "grad", "backward", "grad_fn"}
_RESHAPES = {"view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "contiguous"}
_RESHAPES |= {"view_as", "reshape_as"}
_ARITHMETIC = {"add", "sub", "mul", "div", "truediv", "neg", "relu", "clone", "einsum", "dropout"}
_PRODUCTS = {"linear", "matmul", "mm", "mv", "bmm"}
_JOINS = {"cat", "concat", "concatenate"}
_SUMS = {"sum", "mean"}
_PURE = _ARITHMETIC - {"einsum", "dropout"} | _PRODUCTS | _JOINS | _SUMS | {"pow", "norm", "stack"}


class Kind(NamedTuple):
    name: str  # without underscores, or the "r" or "i" of an operator such as __radd__
    writes: bool  # to its first argument
    only_looks: bool  # at shapes and types
    asks_for_gradient: bool
    is_pure: bool  # its result is new, and it changes nothing
    is_foreign: bool  # it is another library's op


def _kind_of_name(name: str, namespace: str, is_attribute: bool) -> Kind:
    writes = name in _WRITES or (name.endswith("_") and not name.endswith("__"))
    bare = name.strip("_")
    if name.startswith("__") and bare[0] in "ri" and bare[1:] in (*_OPERATORS, "matmul"):
        bare = bare[1:]
    is_foreign = namespace not in ("", "aten")
    looks = name in (_ATTRIBUTES if is_attribute else _LOOKS) and not is_foreign
    is_pure = bare in _PURE and not (writes or is_foreign)
    return Kind("" if is_foreign else bare, writes, looks, name in _GRADIENTS, is_pure, is_foreign)


@lru_cache(1024)
def kind_of(func: Any) -> Kind:
    packet = getattr(func, "overloadpacket", func)
    name = getattr(packet, "__name__", "")
    if name == "__get__":
        return _kind_of_name(getattr(func.__self__, "__name__", ""), "", True)
    return _kind_of_name(name, namespace_of(packet), False)


def written(func: Any, in_place: bool, args: Any, kwargs: dict[str, Any]) -> list[Any]:
    """The arguments that a call may change. `in_place` is about its first."""
    if (getattr(func, "__module__", None) or "").startswith("torch.distributed"):
        return [args, kwargs]
    found = [kwargs.get("out"), kwargs.get("running_mean"), kwargs.get("running_var")]
    if in_place:
        found.append(args[0] if args else kwargs)
    if kwargs.get("max_norm") is not None or func is F.batch_norm:
        found.append(args[1:3])  # an embedding's weight, or the running statistics
    return found


def keeps_values(kind: Kind, args: Any, kwargs: dict[str, Any]) -> bool:
    """Whether the call gives its first argument back, perhaps in another shape."""
    name, x = kind.name, args[0] if args else None
    if kind.writes or not isinstance(x, Tensor):
        return False
    if name in _RESHAPES:
        return not any(isinstance(arg, torch.dtype) for arg in (*args, *kwargs.values()))
    if name == "getitem":
        parts = args[1] if type(args[1]) is tuple else (args[1],)
        return all(part is None or is_whole(part) for part in parts)
    if name == "dropout":
        return kwargs.get("p") == 0 or kwargs.get("training") is False
    if name in ("float", "double"):
        return x.dtype == getattr(torch, name)
    if name in ("to", "type_as") and len(args) == 2 and not kwargs:
        like = args[1]
        if isinstance(like, Tensor):
            return (like.dtype, like.device) == (x.dtype, x.device)
        return like is x.dtype or (type(like) is torch.device and like == x.device)
    return False


def is_whole(index: object) -> bool:
    """Whether this part of an index takes all of its dimensions."""
    if type(index) is slice:
        return index.start is None and index.stop is None and index.step is None
    return index is ...


def takes_only_shapes(kind: Kind) -> bool:
    """From the arguments after its first."""
    return kind.name in ("expand_as", "view_as", "reshape_as", "type_as", "to")


def may_wait(kind: Kind, args: Any, kwargs: dict[str, Any]) -> bool:
    """Whether the call is likely to consist of steps that stand-ins put off."""
    name, options = kind.name, set(kwargs)
    if name in _JOINS:
        dim = args[1] if len(args) > 1 else kwargs.get("dim", kwargs.get("axis", 0))
        return bool(args) and "out" not in options and dim in (-1, args[0][0].dim() - 1)
    if name in _SUMS:
        return (len(args) > 1 or "dim" in options) and options <= {"dim", "keepdim"}
    if name in _PRODUCTS:
        return len(args) > 1 and type(args[1]) in (Tensor, torch.nn.Parameter) and args[1].dim() < 3
    return name in _ARITHMETIC and options <= {"inplace", "p", "training"}
