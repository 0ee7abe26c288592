"""Message passing with a weight for each relation. Its two ops are each other's derivatives.

The CPU has kernels that do all of it at once. A GPU sums into a row for each pair of a relation and
a target, multiplies those rows in one batch, and sums them into the targets.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .. import _C
from .._graph.cache import topology_of
from .._graph.modes import is_eager, without_autocast
from .._graph.relations import Relations, Tiles, check_types, relations_of
from .._graph.topology import Edges
from .._native import backend_for
from .._native.tensors import check_device, check_features, sum_type
from .dispatch import Gradients, Op, Tensors
from .messages import reduce_messages
from .spmm import aggregate


class _Form(NamedTuple):
    relations: int
    blocks: int
    mean: str  # as in Relations
    # If so, x has a row for each relation, and the weight is [inputs, sources, outputs].
    swapped: bool


class _Product(NamedTuple):
    form: _Form
    transposed: bool


def relation_product(edges: Edges, types: Tensor, x: Tensor, weight: Tensor, mean: str) -> Tensor:
    """Σ x[source] @ weight[type] over each target's edges, with `mean` as in Relations.

    `weight` is [relations, blocks, inputs, outputs]. Each block takes its own columns of `x`.
    """
    return _start(edges, types, x, weight, _Form(weight.shape[0], weight.shape[1], mean, False))


def basis_sums(edges: Edges, types: Tensor, shares: Tensor, bases: Tensor, mean: str) -> Tensor:
    """Σ shares[type] @ bases[:, source], without the table for every relation and source."""
    return _start(edges, types, shares, bases, _Form(shares.shape[0], 1, mean, True))


def table_sums(edges: Edges, types: Tensor, table: Tensor, mean: str) -> Tensor:
    """Σ table[type, source]. It cannot be traced."""
    found = relations_of(edges, types, table.shape[0], mean).table(sum_type(table.dtype))
    return aggregate(found.edges, found.weight, table.flatten(0, 1))


def relation_extremes(
    edges: Edges, types: Tensor, x: Tensor, weight: Tensor, reduce: str
) -> Tensor:
    """`relation_product` of the "max" or "min" in each pair. It cannot be traced."""
    tiles = relations_of(edges, types, weight.shape[0], "none").tiles(torch.float32)
    extremes = reduce_messages(tiles.gather.edges, x, None, None, reduce)
    return relation_product(tiles.scatter, tiles.types(), extremes, weight, "none")


def _start(edges: Edges, types: Tensor, x: Tensor, weight: Tensor, form: _Form) -> Tensor:
    x, weight = _autocast(x), _autocast(weight)
    if is_eager(edges.index, types):
        # Backward gets the private copy, which needs no comparison and cannot have been edited.
        edges = topology_of(edges)
        types = relations_of(edges, types, form.relations, form.mean).types
    else:  # the op reads the types on the host, so a CUDA graph may not capture it even on a Graph
        edges = Edges(edges.index, edges.num_sources, edges.num_targets)
    return _PRODUCT.apply(edges, (types, x, weight), _Product(form, False))


def _autocast(x: Tensor) -> Tensor:
    """As torch's products take their operands."""
    is_lowered = torch.is_autocast_enabled(x.device.type) and x.dtype != torch.float64
    return x.to(torch.get_autocast_dtype(x.device.type)) if is_lowered else x


class _RelationProduct(Op[Edges, _Product, Tensor]):
    name, options = "relation_product", _Product
    tensors = "Tensor types, Tensor x, Tensor weight"

    def run(self, edges: Edges, tensors: Tensors, options: _Product) -> Tensor:
        (types, x, weight), (form, transposed) = tensors, options
        _check(edges, tensors, options)
        relations, sums = _relations(edges, types, form), sum_type(x.dtype)
        if _has_kernels(x):
            walk, matrix = relations.walk(transposed, sums), weight.flatten(0, -2)
            sizes = _by_group(weight, form).shape[1:]
            out = _C.cpu.relation_product(walk, x.to(sums), matrix, sizes, form.swapped, transposed)
            return out.to(x.dtype)
        tiles = relations.tiles(sums)
        weights = _by_group(weight, form).index_select(0, tiles.owners.borrow().index[1])
        with without_autocast():
            rows = _tiled(tiles, x, form, transposed) @ (weights.mT if transposed else weights)
        rows = rows.transpose(1, 2).flatten(2).flatten(0, 1)
        if transposed:
            return aggregate(*tiles.gather, rows, transposed=True)
        return aggregate(tiles.scatter, None, rows)

    def fake(self, edges: Edges, tensors: Tensors, options: _Product) -> Tensor:
        (_, x, weight), (form, transposed) = tensors, options
        _check(edges, tensors, options)
        width = form.blocks * _by_group(weight, form).shape[2 if transposed else 3]
        return x.new_empty((_rows(edges, form, not transposed), width))

    def backward(
        self, edges: Edges, kept: Tensors, options: _Product, needs: Sequence[bool], grads: Tensors
    ) -> Gradients:
        (types, x, weight), (form, transposed), (grad,) = kept, options, grads
        d_x = d_weight = None
        if needs[1]:
            d_x = self.apply(edges, (types, grad, weight), _Product(form, not transposed))
        if needs[2]:
            d_weight = _OUTER.apply(edges, (types, *((grad, x) if transposed else (x, grad))), form)
        return None, d_x, d_weight

    def jvp(
        self, edges: Edges, tensors: Tensors, options: _Product, out: Tensor, tangents: Tensors
    ) -> Tensor:
        (types, x, weight), (_, d_x, d_weight) = tensors, tangents
        change = self.apply(edges, (types, d_x, weight), options)
        return change + self.apply(edges, (types, x, d_weight), options)


class _RelationOuter(Op[Edges, _Form, Tensor]):
    """Σ x[source]ᵀ y[target] over each relation's edges, in the shape of the weight."""

    name, options = "relation_outer", _Form
    tensors = "Tensor types, Tensor x, Tensor y"

    def run(self, edges: Edges, tensors: Tensors, options: _Form) -> Tensor:
        (types, x, y), shape = tensors, _weight_shape(edges, tensors, options)
        relations, sums = _relations(edges, types, options), sum_type(x.dtype)
        if _has_kernels(x):
            walk, blocks = relations.walk(False, sums), options.blocks
            out = _C.cpu.relation_outer(walk, x.to(sums), y.to(sums), blocks, options.swapped)
            return out.view(shape).to(x.dtype)
        tiles = relations.tiles(sums)
        with without_autocast():
            products = _tiled(tiles, x, options, False).mT @ _tiled(tiles, y, options, True)
        out = aggregate(tiles.owners, None, products.flatten(1))
        if options.swapped:
            return out.view(shape[1], shape[0], shape[2]).transpose(0, 1).contiguous()
        return out.view(shape)

    def fake(self, edges: Edges, tensors: Tensors, options: _Form) -> Tensor:
        return tensors[1].new_empty(_weight_shape(edges, tensors, options))

    def backward(
        self, edges: Edges, kept: Tensors, options: _Form, needs: Sequence[bool], grads: Tensors
    ) -> Gradients:
        (types, x, y), (grad,) = kept, grads
        d_x = _PRODUCT.apply(edges, (types, y, grad), _Product(options, True)) if needs[1] else None
        d_y = (
            _PRODUCT.apply(edges, (types, x, grad), _Product(options, False)) if needs[2] else None
        )
        return None, d_x, d_y

    def jvp(
        self, edges: Edges, tensors: Tensors, options: _Form, out: Tensor, tangents: Tensors
    ) -> Tensor:
        (types, x, y), (_, d_x, d_y) = tensors, tangents
        change = self.apply(edges, (types, d_x, y), options)
        return change + self.apply(edges, (types, x, d_y), options)


_PRODUCT, _OUTER = _RelationProduct(), _RelationOuter()


def _relations(edges: Edges, types: Tensor, form: _Form) -> Relations:
    relations = relations_of(edges, types, form.relations, form.mean)
    return relations.swapped() if form.swapped else relations


def _has_kernels(x: Tensor) -> bool:
    return backend_for(x.device).kernels is _C.cpu


def _rows(edges: Edges, form: _Form, of_targets: bool) -> int:
    if of_targets:
        return edges.num_targets
    return form.relations if form.swapped else edges.num_sources


def _by_group(weight: Tensor, form: _Form) -> Tensor:
    """As [relations or sources, blocks, inputs, outputs]."""
    return weight.transpose(0, 1).unsqueeze(1) if form.swapped else weight


def _weight_shape(edges: Edges, tensors: Tensors, form: _Form) -> tuple[int, ...]:
    inputs, outputs = (rows.shape[1] // form.blocks for rows in tensors[1:])
    if form.swapped:
        return inputs, edges.num_sources, outputs
    return form.relations, form.blocks, inputs, outputs


def _tiled(tiles: Tiles, x: Tensor, form: _Form, from_targets: bool) -> Tensor:
    """The pairs' rows as [tiles, blocks, height, features]."""
    if from_targets:
        rows = aggregate(tiles.scatter, None, x, transposed=True)
    else:
        rows = aggregate(*tiles.gather, x)
    shape = tiles.owners.num_sources, tiles.height, form.blocks, x.shape[1] // form.blocks
    return rows.view(shape).transpose(1, 2)


def _check(edges: Edges, tensors: Tensors, options: _Product) -> None:
    (types, x, weight), (form, transposed) = tensors, options
    check_types(edges, types)
    check_features("x", x, _rows(edges, form, transposed), edges.index.device)
    check_device("weight", weight, edges.index.device)
    if x.dtype != weight.dtype:
        raise TypeError(f"x has dtype {x.dtype}, but the layer's weight has {weight.dtype}")
    width = form.blocks * _by_group(weight, form).shape[3 if transposed else 2]
    if x.shape[1] != width:
        raise ValueError(f"x has {x.shape[1]} features, but the layer has in_channels={width}")
