"""The softmax over each node's in-edges."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .._graph.cache import topology_of
from .._graph.topology import Edges
from .._native.tensors import check_features, sum_type
from .._torch import in_forward_ad
from .dispatch import Gradients, NoOptions, Op, Tensors
from .heads import head_dots, head_sums


def softmax(edges: Edges, scores: Tensor) -> Tensor:
    """For `scores` [E, heads], in the type of sums. Scores of -inf alone give weights of 0."""
    return _SOFTMAX.apply(edges, (scores,), NoOptions())


class _Softmax(Op[Edges, NoOptions, Tensor]):
    name, tensors, options = "softmax", "Tensor scores", NoOptions

    def run(self, edges: Edges, tensors: Tensors, options: NoOptions) -> Tensor:
        topology = topology_of(edges)
        return topology.backend.kernels.softmax(topology.csr(False), *tensors)

    def fake(self, edges: Edges, tensors: Tensors, options: NoOptions) -> Tensor:
        (scores,) = tensors
        check_features("scores", scores, edges.index.shape[1], edges.index.device)
        return scores.new_empty(scores.shape, dtype=sum_type(scores.dtype))

    def keep(self, tensors: Tensors, options: NoOptions, out: Tensor) -> Tensors:
        return (out,)

    def backward(
        self, edges: Edges, kept: Tensors, options: NoOptions, needs: Sequence[bool], grads: Tensors
    ) -> Gradients:
        if torch.is_grad_enabled() or in_forward_ad():
            return (self.jvp(edges, (), options, kept[0], grads),)  # the Jacobian is symmetric
        return (_BACKWARD.apply(edges, (*kept, *grads), options),)

    def jvp(
        self, edges: Edges, tensors: Tensors, options: NoOptions, out: Tensor, tangents: Tensors
    ) -> Tensor:
        weighted, ones = out * tangents[0], out.new_ones((edges.num_sources, out.shape[1]))
        means = head_dots(edges, head_sums(edges, weighted, ones), ones, out.shape[1])
        return weighted.addcmul(out, means, value=-1)


class _SoftmaxBackward(Op[Edges, NoOptions, Tensor]):
    name, tensors, options = "softmax_backward", "Tensor weights, Tensor grad", NoOptions

    def run(self, edges: Edges, tensors: Tensors, options: NoOptions) -> Tensor:
        topology = topology_of(edges)
        return topology.backend.kernels.softmax_backward(topology.csr(False), *tensors)

    def fake(self, edges: Edges, tensors: Tensors, options: NoOptions) -> Tensor:
        return tensors[0].new_empty(tensors[0].shape)


_SOFTMAX, _BACKWARD = _Softmax(), _SoftmaxBackward()
