"""<a[target], b[source]> for every edge. Its derivatives are itself and the sparse product."""

from collections.abc import Sequence

from torch import Tensor

from .._graph.cache import topology_of
from .._graph.topology import Edges
from .._native.tensors import check_features, sum_type
from .dispatch import GRAPH, Gradients, Op, Options, Tensors
from .spmm import aggregate


def edge_dots(edges: Edges, a: Tensor, b: Tensor) -> Tensor:
    """In the type of sums."""
    return _SDDMM.apply(edges, (a, b))


class _Sddmm(Op[Edges, Tensor]):
    schema = f"sddmm({GRAPH}, Tensor a, Tensor b) -> Tensor"

    def run(self, edges: Edges, tensors: Tensors, options: Options) -> Tensor:
        topology = topology_of(edges)
        return topology.backend.kernels.sddmm(topology.edge_list, *tensors)

    def fake(self, edges: Edges, tensors: Tensors, options: Options) -> Tensor:
        a, b = tensors
        check_features("a", a, edges.num_targets, edges.index.device)
        check_features("b", b, edges.num_sources, edges.index.device)
        return a.new_empty(edges.index.shape[1], dtype=sum_type(a.dtype))

    def backward(
        self, edges: Edges, kept: Tensors, options: Options, needs: Sequence[bool], grads: Tensors
    ) -> Gradients:
        (a, b), (grad,) = kept, grads
        return (
            aggregate(edges, grad, b) if needs[0] else None,
            aggregate(edges, grad, a, transposed=True) if needs[1] else None,
        )

    def jvp(
        self, edges: Edges, tensors: Tensors, options: Options, out: Tensor, tangents: Tensors
    ) -> Tensor:
        (a, b), (d_a, d_b) = tensors, tangents
        return self.apply(edges, (d_a, b), options) + self.apply(edges, (a, d_b), options)


_SDDMM = _Sddmm()
