"""Products of plain matrices, which skip the planner.

They are the inner loop of training, where planning would cost as much as a small kernel. Under
`torch.compile` they also take their pattern as an input, so that a new one needs no new graph.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ._backend import Array, Backend, Shape, backend_of, is_compiling
from ._pattern import Pattern
from ._primitives import Product
from ._stored import Stored

# A taller matrix goes to the planner, which checks the result against memory before it plans.
TALLEST = 1 << 27

SHORTCUTS: dict[type, Callable[[Stored, Any], Array | None]] = {}
"""A framework's own route for `a @ x`, by the type of `x`. It gives None for other work."""


def product_of(pattern: Pattern, form: tuple[bool, int]) -> Product:
    """`form` says whether the matrix is transposed, and which operand is computed."""
    product = pattern._products.get(form)
    if product is None:
        product = pattern._products[form] = Product(pattern._native.product(form[0]), form[1])
    return product


def _backend_if_plain(first: Array, second: Array) -> Backend | None:
    """The backend of two arrays that the kernel takes as they are."""
    backend = backend_of(first)
    if backend.name == "numpy" and is_compiling():
        return None
    return backend if backend.is_plain_pair(first, second) else None


def _call(
    xp: Backend, pattern: Pattern, form: tuple[bool, int], arrays: list[Array], shape: Shape
) -> Array:
    if is_compiling():
        from ._torch.compile import product_in_graph

        return product_in_graph(pattern, form, arrays, shape)
    return xp.call(product_of(pattern, form), arrays, shape)


def plain_matmul(a: Stored, x: Any, from_left: bool) -> Array | None:
    """`a @ x`, or `x @ a`, if `a` is a plain matrix and `x` a matrix or vector that fits it."""
    shortcut = None if from_left or is_compiling() else SHORTCUTS.get(type(x))
    y = None if shortcut is None else shortcut(a, x)
    if y is not None:
        return y
    pattern, values = a._pattern, a._values
    if len(pattern.shape) != 2 or a._batch or a._dense:
        return None
    xp = _backend_if_plain(values, x)
    if xp is None or values.shape != pattern._values_shape or x.ndim not in (1, 2):
        return None
    rows, cols = pattern.shape[::-1] if from_left else pattern.shape
    if x.shape[-1 if from_left else 0] != cols or rows > TALLEST:
        return None
    columns = x.reshape(cols, 1) if x.ndim == 1 else x.T if from_left else x
    flat = values if values.ndim == 1 else values.reshape(-1)
    y = _call(xp, pattern, (from_left, 2), [flat, columns], (rows, columns.shape[1]))
    return y.reshape(rows) if x.ndim == 1 else y.T if from_left else y


def plain_sampled_matmul(left: Any, right: Any, pattern: Pattern) -> Array | None:
    """The values of `left @ right` on `pattern`, if those are matrices that fit it."""
    xp = _backend_if_plain(left, right)
    if xp is None or left.ndim != 2 or right.ndim != 2 or left.shape[1] != right.shape[0]:
        return None
    if (left.shape[0], right.shape[1]) != pattern.shape:
        return None
    values = _call(xp, pattern, (False, 0), [right.T, left], (pattern.nnz,))
    return values if len(pattern._values_shape) == 1 else values.reshape(pattern._values_shape)
