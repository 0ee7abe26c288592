"""The ordinary tensors that a step or a backward pass will read later."""

import weakref
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks

from ..._ops.rowwise import Chain
from ..._torch import has_storage, saved_tensor_hooks, storage_of, version_of


class Operand:
    """A tensor with the values that it had at that moment."""

    __slots__ = ("__weakref__", "is_copy", "tensor", "version")

    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self.is_copy = tensor, False
        self.version = None if tensor.is_inference() else version_of(tensor)

    def copy(self) -> None:
        """Call before the tensor is changed in place."""
        if self.version is None or version_of(self.tensor) == self.version:
            with torch.inference_mode(self.tensor.is_inference()), torch.enable_grad():
                self.tensor, self.is_copy, self.version = self.tensor.clone(), True, None

    def get(self) -> Tensor:
        if self.version is not None and version_of(self.tensor) != self.version:
            raise RuntimeError(
                "a tensor was modified by an inplace operation after the model used it, in a way "
                "that gcn_ext could not see coming; clone that tensor first, or call "
                "gcn_ext.restore on the model"
            )
        return self.tensor


class _Recipe(NamedTuple):
    """How to compute a tensor again, from inputs that backward keeps anyway."""

    storage: "weakref.ref[torch.UntypedStorage]"  # of the result, with which the recipe goes
    chain: Chain
    inputs: list[Operand | None]


class _Recomputed(NamedTuple):
    recipe: _Recipe
    layout: tuple[Any, ...]  # of the view that was saved

    def get(self) -> Tensor:
        x, *vectors = (each and each.get() for each in self.recipe.inputs)
        return self.recipe.chain(x, *vectors).as_strided(*self.layout)  # type: ignore[arg-type]


class Operands:
    """Those of one call of a model, by their storage."""

    def __init__(self) -> None:
        self._operands: dict[int, weakref.WeakSet[Operand]] = defaultdict(weakref.WeakSet)
        self._recipes: dict[int, _Recipe] = {}

    def new(self, tensor: Tensor) -> Operand:
        operand = Operand(tensor)
        if is_shared(tensor):
            operand.copy()
        else:
            self._operands[storage_of(tensor)].add(operand)
        return operand

    def before_write(self, targets: Iterable[Tensor]) -> None:
        for storage in map(storage_of, filter(_is_in_memory, targets)):
            self._recipes.pop(storage, None)
            for operand in list(self._operands.pop(storage, ())):
                operand.copy()

    def recomputable(self, chain: Chain, x: Tensor, *vectors: Tensor | None) -> Tensor:
        """chain(x), which backward computes again if that saves keeping it for each edge."""
        with self.saving():
            out = chain(x, *vectors)
        keeps_input = (
            out.requires_grad
            and (chain.norm or chain.activation)
            and not (chain.keeps_result or chain.keeps_signs)
        )
        if keeps_input and out.is_cpu and not self._recipe_of(x):
            inputs = [t if t is None else self.new(t.detach()) for t in (x, *vectors)]
            key, recipes = storage_of(out), self._recipes
            storage = weakref.ref(out.untyped_storage(), lambda _: recipes.pop(key, None))
            recipes[key] = _Recipe(storage, chain, inputs)
        return out

    def has_recipe(self, tensors: Iterable[Tensor]) -> bool:
        return bool(self._recipes) and any(map(self._recipe_of, filter(_is_in_memory, tensors)))

    def _recipe_of(self, tensor: Tensor) -> _Recipe | None:
        recipe = self._recipes.get(storage_of(tensor))
        is_same = recipe and recipe.storage() is tensor.untyped_storage()
        return recipe if is_same and version_of(tensor) == 0 else None

    def saving(self) -> saved_tensors_hooks:
        """Inside this, what autograd saves is an operand, or is computed again.

        Our ops keep tensors that torch's would not, which the model may well edit later.
        """
        outer = saved_tensor_hooks()
        if outer and outer[0] != self._pack:  # as in a checkpoint

            def pack(tensor: Tensor) -> Any:
                may_change = _is_in_memory(tensor) and self._operands.get(storage_of(tensor))
                return outer[0](tensor.clone() if may_change else tensor)

            return saved_tensors_hooks(pack, outer[1])
        return saved_tensors_hooks(self._pack, _unpack)

    def _pack(self, tensor: Tensor) -> Operand | _Recomputed:
        if not _is_in_memory(tensor):
            return Operand(tensor.detach())
        if recipe := self._recipe_of(tensor):
            return _Recomputed(recipe, (tensor.shape, tensor.stride(), tensor.storage_offset()))
        return self.new(tensor.detach())

    def forget_recipes(self) -> None:
        self._recipes.clear()


def is_shared(tensor: Tensor) -> bool:
    """Whether NumPy may write to these features unseen. torch then marks them as not resizable."""
    is_plain = tensor.is_floating_point() and _is_in_memory(tensor)
    return is_plain and not tensor.untyped_storage().resizable()


def _unpack(packed: Operand | _Recomputed) -> Tensor:
    return packed.get()


def _is_in_memory(tensor: Tensor) -> bool:
    """Of any subclass but one that dispatches itself, as a stand-in does."""
    dispatches = type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__
    return not dispatches and tensor.layout == torch.strided and has_storage(tensor)
