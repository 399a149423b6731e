"""Operations on edge lists. Their indices are data, so one compiled graph serves all edges."""

from __future__ import annotations

from typing import Any

from .._arguments.arrays import as_array
from .._arguments.checks import integer
from .._arguments.indices import indices_as_data
from .._backends.base import Array, is_compiling
from .._backends.select import backend_of
from .._errors import OutOfRangeError
from .tensor import SparseTensor


def _targets(name: str, dim_size: Any) -> tuple[None, tuple[()], tuple[int]]:
    """The operand that carries `dim_size`, which may be symbolic, as its shape."""
    if not is_compiling() and type(dim_size).__name__ != "SymInt":
        dim_size = integer(name, "dim_size", dim_size)
        if not 0 <= dim_size < 2**63:
            raise OutOfRangeError(f"{name}: dim_size is {dim_size}, which is out of range")
    return None, (), (dim_size,)


def _needed_size(name: str, index: Array, ignore_index: int | None) -> int:
    """The greatest index plus one."""
    xp = backend_of(index)
    if not is_compiling() and not xp.tracing.is_concrete(index):
        raise ValueError(f"{name}: index is traced, so dim_size is needed")
    if 0 in index.shape:
        return 0
    with xp.untraced():
        if ignore_index is not None:
            padding = integer(name, "ignore_index", ignore_index)
            index = xp.module.where(index == padding, -1, index)
        return max(int(index.max()) + 1, 0)


def _grouped(name: str, src: Any, index: Any, dim_size: Any, **arguments: Any) -> Array:
    index = indices_as_data(name, "index", index, src)
    if dim_size is None:
        dim_size = _needed_size(name, index, arguments["ignore_index"])
    return SparseTensor._apply(name, [src, index], mask=_targets(name, dim_size), **arguments)


def scatter(
    src: Array,
    index: Array,
    dim: int = 0,
    dim_size: int | None = None,
    reduce: str = "sum",
    *,
    ignore_index: int | None = None,
) -> Array:
    """Reduces the slices of `src` along `dim` that have the same `index`, which is a vector.

    `reduce` is `"sum"`, `"mean"`, `"max"` or `"min"`. The result has `dim_size` slices, by default
    the greatest index plus one; a traced index needs it. A group without a slice gives 0, and ties
    share the gradient. Slices with the index `ignore_index` are padding, and are not read.
    """
    return _grouped(
        "scatter", src, index, dim_size, dim=dim, reduce=reduce, ignore_index=ignore_index
    )


def scatter_softmax(
    src: Array,
    index: Array,
    dim: int = 0,
    dim_size: int | None = None,
    *,
    ignore_index: int | None = None,
) -> Array:
    """The softmax over the slices of `src` along `dim` that have the same `index`.

    The arguments are those of `scatter`. The result has the shape of `src`, with zeros for padding.
    """
    return _grouped("scatter_softmax", src, index, dim_size, dim=dim, ignore_index=ignore_index)


def propagate(
    edge_index: Array,
    x: Array,
    edge_attr: Array = None,
    *,
    combine: str = "mul",
    activation: str | None = None,
    reduce: str = "sum",
    dim_size: int | None = None,
    ignore_index: int | None = None,
) -> Array:
    """For each target, the reduction of `activation(x[source] ∘ edge_attr)` over its edges.

    `edge_index` has the shape `(2, edges)`, with the sources first. `∘` is `"mul"` or `"add"`,
    `activation` may be `"relu"`, and `reduce` is as in `scatter`. For `x` of shape `(n, heads, d)`,
    `edge_attr` is `(edges,)`, `(edges, heads)` or `(edges, heads, d)`. No array of messages is
    formed, in any derivative either.

    There are `dim_size` targets, by default as many as `x` has rows. An edge with `ignore_index` at
    either end is padding: it contributes nothing, and gets a zero gradient.
    """
    if dim_size is None:
        x = x if hasattr(x, "shape") else as_array("propagate", "x", x)
        dim_size = x.shape[0] if x.shape else 0
    index = indices_as_data("propagate", "edge_index", edge_index, x)
    return SparseTensor._apply(
        "propagate",
        [x, index] if edge_attr is None else [x, edge_attr, index],
        mask=_targets("propagate", dim_size),
        combine=combine,
        activation=activation,
        reduce=reduce,
        ignore_index=ignore_index,
    )


def edge_dot(edge_index: Array, x: Array, y: Array, *, ignore_index: int | None = None) -> Array:
    """`(x[source] * y[target]).sum(-1)` for each edge, without the gathered arrays.

    `edge_index` is as in `propagate`. Padding gets zeros.
    """
    index = indices_as_data("edge_dot", "edge_index", edge_index, x)
    return SparseTensor._apply("edge_dot", [x, y, index], ignore_index=ignore_index)


def gather_mm(x: Array, weight: Array, index: Array) -> Array:
    """Row `k` of the result is `x[k] @ weight[index[k]]`, without the gathered matrices.

    The shapes are `(n, a)`, `(matrices, a, b)` and `(n,)`.
    """
    index = indices_as_data("gather_mm", "index", index, x)
    return SparseTensor._apply("gather_mm", [x, weight, index])


def gather(x: Array, index: Array) -> Array:
    """`x[index]` for a vector of indices that are not negative. Its gradient is a `scatter`."""
    index = indices_as_data("gather", "index", index, x)
    return SparseTensor._apply("gather", [x, index], ignore_index=None)


def edge_sum(
    edge_index: Array, x: Array, y: Array, edge_attr: Array = None, activation: str | None = None
) -> Array:
    """`activation(x[source] + y[target] + edge_attr)` for each edge, in one pass."""
    index = indices_as_data("edge_sum", "edge_index", edge_index, x)
    operands = [x, y, index] if edge_attr is None else [x, y, edge_attr, index]
    return SparseTensor._apply("edge_sum", operands, activation=activation, ignore_index=None)
