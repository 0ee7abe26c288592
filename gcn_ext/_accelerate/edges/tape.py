"""What the stand-ins of one call of a model share. It sees every torch call while they live."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from ..._graph.modes import is_eager, without_autocast
from ..._ops.linear import linear
from ..._ops.rowwise import Chain
from ..._torch import has_gradient_hooks, held_by_python
from ..handlers import HANDLERS, Mode
from . import calls
from .gradients import bypassing, of_aggregate, put_off, repeated
from .graphs import Graphs
from .operands import Operands, is_shared
from .stand_in import MOST_STEPS, StandIn, become_ordinary
from .steps import Context, Ends, Interest, Step
from .values import Evaluation, chain_of, is_hidden, product_of


class Tape:
    """One call may be a whole loop over batches, so this keeps nothing large of earlier steps."""

    def __init__(self, outer: "Tape | None" = None) -> None:
        self.outer = outer  # of the call around a checkpoint, whose operands this one guards too
        self.operands: Operands = outer.operands if outer else Operands()
        # One for each stand-in, the oldest first.
        self.interests: WeakKeyDictionary[Interest, None] = WeakKeyDictionary()
        self.graphs = Graphs(self.operands.new)
        # From the latest evaluation. Edge features that go from layer to layer build on these.
        self._formed: dict[Step, Tensor] = {}
        self.cause: object = None  # the latest operation that needed real values
        self.miss: str | None = None  # the latest reason for forming each edge's message
        self.evaluations = self.savings = 0  # of ours, and those that spared the edges some work

    def call(self, mode: Mode, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Lets a call wait if it can, and otherwise gives it ordinary tensors."""
        kind = calls.kind_of(func)
        if kind.only_looks:
            return func(*args, **kwargs)
        writes = kind.writes or bool(kwargs.get("inplace"))
        if writes or kwargs:
            self.operands.before_write(_tensors_in(calls.written(func, writes, args, kwargs)))
        if kind.asks_for_gradient:
            self._show_interest(_tensors_in((args, kwargs)))
        read = args[:1] if calls.takes_only_shapes(kind) else (args, kwargs) if kwargs else args
        found = [x for x in _tensors_in(read) if type(x) is StandIn]
        if not found:
            return self._run(mode, kind, func, args, kwargs)

        handler = HANDLERS.get(func)
        if all(x.waiting_step() for x in found) and mode.may_wait():
            if calls.keeps_values(kind, args, kwargs):
                return func(*args, **kwargs)
            if handler and handler.takes_stand_ins:
                out = handler.run(mode, *args, **kwargs)
                if out is not NotImplemented:
                    return out
            if (out := self._put_off(mode, kind, func, args, kwargs)) is not None:
                return out
        self.cause = kind.name or func
        if kind.is_foreign or (not writes and (kind.is_pure or (handler and handler.is_pure))):
            args, kwargs = self.ordinary((args, kwargs), may_change=kind.is_foreign)
        for x in found:
            self.settle(x)
        return self._run(mode, kind, func, args, kwargs)

    def _run(
        self, mode: Mode, kind: calls.Kind, func: Any, args: Any, kwargs: dict[str, Any]
    ) -> Any:
        # A handler may make a stand-in, which must not take these hooks for its context.
        may_save = kind.is_pure and func not in HANDLERS
        if may_save and self.operands.has_recipe(_tensors_in(args)) and is_eager():
            with self.operands.saving():
                return func(*args, **kwargs)
        return mode.call(func, args, kwargs)

    def chained(self, chain: Chain, x: Tensor, *vectors: Tensor | None) -> Tensor:
        """chain(x). With a row for each edge, it is worth computing again for backward."""
        if x.shape[:-1].numel() in self.graphs.lengths:
            return self.operands.recomputable(chain, x, *vectors)
        return chain(x, *vectors)

    def _put_off(
        self, mode: Mode, kind: calls.Kind, func: Any, args: Any, kwargs: dict[str, Any]
    ) -> Tensor | None:
        first = _step_of(args[0]) if args else None
        if kind.name in ("matmul", "bmm") and len(args) == 2 and not kwargs and _is_filter(*args):
            shape = args[0].shape[0], 1, args[1].shape[2]
            return put_off(self, torch.bmm, args, shape)
        if not calls.may_wait(kind, args, kwargs) or (kind.writes and first is None):
            return None
        if first and (
            kind.name == "relu" or (kind.name in ("sum", "mean") and first.func is linear)
        ):
            return self.unless_final(mode, func(*args, **kwargs))
        is_product = kind.name in ("linear", "matmul", "mm", "mv")

        def can_wait(x: object) -> bool:
            step = _step_of(x)
            # A long line of steps ends here, on our ops, well before it would have to be replayed.
            if not (step and step.gather and step.count <= MOST_STEPS // 3):
                return False
            return not (is_product and is_hidden(step))

        if not any(map(can_wait, _tensors_in(args))) or (kind.writes and not can_wait(args[0])):
            return None
        args = _mapped(args, lambda x: x if can_wait(x) else self._ordinary(x, False))
        args = tuple(map(_unshared, args))
        if kind.name.startswith(("cat", "concat")):
            args = [self._as_gather(part) for part in args[0]], *args[1:]
        return func(*args, **kwargs)

    def unless_final(self, mode: Mode, x: Tensor) -> Tensor:
        """A stand-in without gathers lives only as long as a next step may join its pass."""
        step = _step_of(x)
        if step and not step.gather and (found := chain_of(step)):
            chain = found[0]
            if chain.rate or (chain.activation and not mode.moves_dropout()):
                self.settle(x)
        return x

    def _as_gather(self, x: Tensor) -> Tensor:
        """x.unsqueeze(1).expand(...) gathers each node's own row, once for each neighbour."""
        if type(x) is not Tensor or x.dim() != 3 or x.stride(1) or x.stride(2) != 1:
            return x
        rows, columns, _ = x.shape
        if rows * columns not in self.graphs.lengths or not (x.is_floating_point() and is_eager(x)):
            return x
        if x.requires_grad and (x.is_leaf or has_gradient_hooks(x)):
            return x
        return repeated(self, x, self.graphs.table(rows, columns, x.device))

    def settle(self, x: Any) -> None:
        """Turns a stand-in into an ordinary tensor, unless a gradient may be on its way to it."""
        if type(x) is not StandIn or not x.linked or x.contents.real is not None:
            return
        contents, step = x.contents, x.contents.step
        if contents.is_pinned or (
            x.requires_grad and (contents.is_read or contents.interest.is_shown)
        ):
            return
        now = Context.now()
        # A checkpoint has saved the stand-in itself, and both of its runs must get the same class.
        if not now.is_eager or now.hooks != contents.context.hooks:
            return
        if x.requires_grad and now != contents.context:
            return
        assert step is not None
        with_grad = x.requires_grad
        passed = [interest for interest in step.interests if interest is not contents.interest]
        with torch.inference_mode(contents.context.is_inference), torch.set_grad_enabled(with_grad):
            with self._evaluation(step) as evaluation:
                value = evaluation.value(step)
            self._formed.pop(step, None)  # the program may now edit it
            become_ordinary(contents, value, partial(bypassing, interests=passed))

    def ordinary(self, values: Any, may_change: bool = False) -> Any:
        """The same values without stand-ins. Unless they `may_change`, they can be copies."""
        return _mapped(values, lambda x: self._ordinary(x, may_change))

    def for_writing(self, x: Tensor) -> Tensor:
        """For code of ours that changes a tensor in place, where the mode does not see it."""
        self.operands.before_write([x])
        return self._ordinary(x, True)

    def _ordinary(self, x: Any, may_change: bool) -> Any:
        self.settle(x)
        if type(x) is not StandIn or not is_eager():  # a transform allows no Function of ours
            return x
        step, contents = x.waiting_step(), x.contents
        if may_change or step is None or contents.interest.is_shown:
            return x.real_tensor(self.cause)
        if contents.computed is None:
            with self._evaluation(step) as evaluation:
                contents.computed = evaluation.value(step)
        contents.is_read = True
        return bypassing(contents.computed.view(x.shape), x, step.interests)

    def reduced(self, x: Tensor, targets: Ends, dim: int, reduce: str) -> Tensor:
        """The sum, mean, max or min of `x` along `dim`, for each of the targets."""
        step = _step_of(x)
        if step is None or any(interest.is_shown for interest in step.interests):
            step, x = None, self._ordinary(x, False)
        with self._evaluation(step) as evaluation:
            out = evaluation.reduced(step or x, targets, dim, reduce)
        if step is None:
            return out
        x.contents.is_read = True  # type: ignore[attr-defined]
        return bypassing(out, x, step.interests, of_aggregate(step, targets, dim, reduce))

    def why_formed(self) -> str:
        """Why each edge's message was formed. It follows the words "its message"."""
        cause = getattr(getattr(self.cause, "overloadpacket", None), "__name__", self.cause)
        if self.miss or not cause:
            return (
                self.miss or "does not go straight from the neighbours' features to the aggregation"
            )
        return f"needs each edge's features, for {cause}"

    @contextmanager
    def _evaluation(self, step: Step | None) -> Iterator[Evaluation]:
        steps = step.with_earlier() if step and self._formed else ()
        self._formed = {each: self._formed[each] for each in steps if each in self._formed}
        evaluation = Evaluation(self.graphs, self.chained, dict(self._formed))
        with without_autocast(), self.operands.saving():
            yield evaluation
        self._formed = evaluation.formed()
        self.evaluations += 1
        self.savings += evaluation.has_saved
        self.miss = evaluation.miss or self.miss

    def _show_interest(self, tensors: list[Tensor]) -> None:
        for x in tensors:
            self.settle(x)
        wanted = set(map(id, tensors))
        for interest in self.interests:
            interest.is_shown |= any(id(reference()) in wanted for reference in interest.tensors)
        if self.outer:
            self.outer._show_interest(tensors)

    def close(self) -> None:
        """The stand-ins that the program keeps get their values."""
        for interest in reversed(list(self.interests)):
            for x in held_by_python(interest.tensors):
                self.settle(x)
                interest.is_shown = bool(interest.tensors)
                if type(x) is StandIn:
                    x.contents.make_real(None)
        self.interests.clear()
        self._formed = {}
        self.operands.forget_recipes()


def tape_of(mode: Mode) -> Tape:
    mode.tape = mode.tape or Tape()
    return mode.tape


def _step_of(x: object) -> Step | None:
    return x.waiting_step() if type(x) is StandIn else None


def _unshared(value: Any) -> Any:
    """A step is noted below autograd, so a copy that needs a gradient must be made before."""
    if type(value) in (tuple, list):
        return type(value)(map(_unshared, value))
    must_copy = isinstance(value, Tensor) and value.requires_grad and is_shared(value)
    return value.clone() if must_copy else value


def _is_filter(rows: object, matrices: object) -> bool:
    """Whether this multiplies each edge's gathered row by a matrix from a linear layer."""
    a, b = _step_of(rows), _step_of(matrices)
    if not (a and b and a.gather and len(b.shape) == 3 and a.dtype == b.dtype):
        return False
    return a.shape == (b.shape[0], 1, b.shape[1]) and product_of(b.unviewed()) is not None


def _tensors_in(values: Any) -> list[Tensor]:
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, (tuple, list)):
            found += _tensors_in(value)
        elif type(value) is dict:
            found += _tensors_in(value.values())
    return found


def _mapped(value: Any, function: Callable[[Tensor], Tensor]) -> Any:
    if type(value) is StandIn:
        return function(value)
    if type(value) in (tuple, list):
        return type(value)(_mapped(item, function) for item in value)
    if type(value) is dict:
        return {key: _mapped(item, function) for key, item in value.items()}
    return value
