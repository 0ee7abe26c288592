"""An edge list, and its validated form with the structures that are derived from it."""

import weakref
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

import torch
from torch import Tensor

from .._native import backend_for
from .._native.backend import Shared, Survey
from .._torch import stays_put
from .checks import check_size
from .modes import outside_inference
from .weights import FixedWeights, same_view

if TYPE_CHECKING:
    from .._C import Csr


class Sized(Protocol):
    def nbytes(self) -> int: ...


Made = TypeVar("Made", bound=Tensor | Sized)


class Edges:
    """All that tracing sees of a graph. An op validates it when it runs."""

    def __init__(
        self, index: Tensor, num_sources: int, num_targets: int, known: bool = False
    ) -> None:
        self.index, self.num_sources, self.num_targets = index, num_sources, num_targets
        self.known = known  # `index` is a Topology's own, so its address is enough to find that


class Loops(NamedTuple):
    per_node: Tensor | None  # the number of self loops; None if there are none
    keep: Tensor | None  # False for each loop that a later one repeats; None if none is repeated


class Topology(Edges):
    """Holds a private copy of the edges, so nothing that the caller does later can reach a kernel.

    Derived structures are made on first use. Two threads may both make one, which is harmless,
    whereas a lock could be inherited shut by a forked process.
    """

    def __init__(self, survey: Survey, flip_of: "Topology | None" = None) -> None:
        super().__init__(stays_put(survey.index), survey.num_sources, survey.num_targets, True)
        self.device = device = survey.index.device
        self.backend = backend = backend_for(device)
        self.num_loops, self._survey = survey.loops, survey
        self.edge_list = backend.edge_list(survey)
        self.weights = FixedWeights(backend)
        self._derived: dict[Hashable, tuple[Any, Shared | None]] = {}
        # Reversed edges have the same two CSRs, in the other order.
        self._csr: list[Csr | None] = flip_of._csr if flip_of else [None, None]
        self._is_flipped: bool = not flip_of._is_flipped if flip_of else False
        self._loops: Loops | None = None
        _by_address[device, self.index.data_ptr()] = self
        self.shared = None
        if backend.asynchronous:  # a later call may be on another stream, or inside a capture
            made = [self.index, self.csr(False), self.csr(True), *self.loops()]
            self.shared, self._survey = backend.share(made, device), survey._replace(degrees=())

    @staticmethod
    def of(
        source: Tensor, target: Tensor, sources: int, targets: int, like: "Topology | None" = None
    ) -> "Topology":
        """`like`, which must have the same sizes, if it has the same edges; or else a new one."""
        # A GPU compares them in the pass that validates them, so as to wait only once.
        if like and not like.backend.asynchronous:
            if like.backend.same((source, target), like.index.unbind()):
                return like
            like = None
        survey = surveyed(source, target, sources, targets, like.borrow().index if like else None)
        return like if survey is None else Topology(survey)  # type: ignore[return-value]

    @staticmethod
    def owner_of(edges: Edges) -> "Topology | None":
        """The topology that `edges` came from, before a passage through torch.ops."""
        found = _by_address.get((edges.index.device, edges.index.data_ptr()))
        sizes = edges.num_sources, edges.num_targets
        if found and (found.num_sources, found.num_targets) == sizes:
            return found if same_view(found.index, edges.index) else None
        return None

    def borrow(self) -> "Topology":
        """Call before reading any of its tensors: this may be another CUDA stream, or a capture."""
        if self.shared:
            self.shared.borrow()
            self.weights.borrow()
        return self

    def derive(
        self, name: Hashable, make: Callable[[], Made], fits: Callable[[Made], bool] | None = None
    ) -> Made:
        """What `make` computes from these edges, which is kept under `name` where it may be.

        It is made anew if what was kept no longer `fits`.
        """
        made, shared = self.borrow()._derived.get(name, (None, None))
        if shared:
            shared.borrow()
        if made is None or (fits and not fits(made)):
            with torch.inference_mode(False):  # a later call may train
                made = make()
            if self.backend.may_keep(self.device):
                tensors: list[Tensor] = [made] if isinstance(made, Tensor) else []
                self._derived[name] = made, self.backend.share(tensors, self.device)
        return made

    def nbytes(self) -> int:
        """About all that it holds, counting both CSRs whether or not they are made yet."""
        edges, nodes = self.index.shape[1], self.num_sources + self.num_targets
        total = 24 * edges + 4 * nodes + self.weights.nbytes(edges + nodes)
        for made, _ in list(self._derived.values()):
            total += made.nbytes if isinstance(made, Tensor) else made.nbytes()
        return total

    def flipped(self) -> "Topology":
        return Topology(self._survey.flipped(), flip_of=self)

    def with_loops(self, index: Tensor) -> "Topology":
        """`index` is these edges, and then a loop for each node that is both source and target."""
        check_size(self.num_targets, index.shape[1], self.device, self.backend.memory(self.device))
        return Topology(self.backend.survey_with_loops(index, self._survey))

    def csr(self, transposed: bool) -> "Csr":
        """Rows are targets or, if `transposed`, sources."""
        place = transposed != self._is_flipped
        csr = self._csr[place]
        if csr is None:
            csr = self._csr[place] = self.backend.compress(self._survey, transposed)
        return csr

    def targets_in_use(self) -> int:
        """The targets from this one on have no edges. On a GPU, this waits."""
        targets = self.index[1]
        return int(self.derive("last target", targets.max)) + 1 if len(targets) else 0

    def trimmed(self) -> "Topology":
        """The same edges on the CPU, without those targets. One target always stays."""

        def make() -> Topology:
            smaller = {"index": self.index.clone(), "num_targets": max(self.targets_in_use(), 1)}
            return Topology(self._survey._replace(**smaller))  # type: ignore[arg-type]

        return self.derive("trimmed", make)

    def in_csr_order(self, per_edge: Tensor, transposed: bool) -> Tensor:
        order = self.csr(transposed).order
        return per_edge if order is None else per_edge.index_select(0, order)

    def loops(self) -> Loops:
        if self._loops is None:
            with torch.inference_mode(False):
                self._loops = self._find_loops()
        return self._loops

    def _find_loops(self) -> Loops:
        if self.num_sources != self.num_targets or not self.num_loops:
            return Loops(None, None)
        source, target = self.index.unbind()
        is_loop = source == target
        place = is_loop.nonzero_static(size=self.num_loops).squeeze(1)
        node = source.index_select(0, place).long()
        count = source.new_zeros(self.num_targets).index_add_(0, node, source.new_ones(len(node)))
        if not self.backend.asynchronous and count.max() == 1:
            return Loops(count, None)
        last = place.new_zeros(self.num_targets).scatter_reduce_(0, node, place, "amax")
        return Loops(count, is_loop.logical_not_().index_fill_(0, last.index_select(0, node), True))


_by_address: "weakref.WeakValueDictionary[tuple[torch.device, int], Topology]"
_by_address = weakref.WeakValueDictionary()


def surveyed(
    source: Tensor, target: Tensor, sources: int, targets: int, like: Tensor | None = None
) -> Survey | None:
    """Backend.survey, for edges that fit in memory and are in range."""
    device = source.device
    backend = backend_for(device)
    check_readable(device)
    check_size(max(sources, targets), source.shape[0], device, backend.memory(device))
    with outside_inference():
        survey = backend.survey(source, target, sources, targets, like)
    if survey and not survey.in_range:
        check_range("source", source, sources)
        check_range("target", target, targets)
        raise RuntimeError("edge_index was changed while it was read")
    return survey


def check_readable(device: torch.device) -> None:
    if backend_for(device).is_capturing(device):
        raise RuntimeError(
            "a CUDA graph cannot capture the check of an edge_index or a sparse matrix, so its "
            "replays would miss an edit. Build a gcn_ext.Graph before the capture, and pass that"
        )


def check_range(role: str, indices: Tensor, limit: int) -> None:
    outside = ((indices < 0) | (indices >= limit)).nonzero()
    if len(outside):
        edge = int(outside[0])
        node = int(indices[edge])
        fix = "cannot be negative" if node < 0 else "count from 0 and must be below num_nodes"
        raise IndexError(
            f"edge {edge} of edge_index has {role} {node}, but there are {limit} nodes; ids {fix}"
        )
