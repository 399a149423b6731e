"""Reverse mode on trees of dense and sparse tensors."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from numbers import Number
from typing import Any

import numpy as np

from .._arguments.arrays import as_array, unified
from .._arguments.checks import checked_function
from .._backends.base import COMPLEX, Array, Leaves
from .._backends.interfaces import Backend
from .._backends.select import backend_of
from .._tensor.base import array_of
from .._tensor.functions import sparse_mask
from .._tensor.tensor import SparseTensor
from . import tree


def common_backend(operation: str, primals: Any) -> tuple[Backend, Leaves]:
    """The framework and the arrays of the differentiable leaves."""
    leaves = tree.arrays(primals)
    if not leaves:
        raise TypeError(
            f"{operation}: no input is a floating-point array of PyTorch or JAX; NumPy has no "
            "derivatives, so use `to_backend` first"
        )
    return unified(operation, leaves)


def _is_framework_array(leaf: Any) -> bool:
    return backend_of(array_of(leaf)).name != "numpy"


def vjp(
    f: Callable[..., Any], *primals: Any, strict: bool = True
) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """`f(*primals)`, and the function that takes its cotangent to one gradient for each primal.

    Primals and outputs are trees of dictionaries, lists and tuples with dense or sparse leaves. A
    leaf that is not a floating-point array of the framework has the gradient None.

    None stands for zero anywhere in a cotangent, and that branch is not computed. The cotangent of
    a sparse output may be dense, or sparse on any pattern. Any other mismatch is an error that
    names its path, unless `strict` is false: then missing keys count as zero, extra keys are
    ignored, sequences pair up to the shorter, and a cotangent may broadcast to its output.
    """
    backend, leaves = common_backend("vjp", primals)
    traced: list[Any] = []
    checked_function("vjp", f)

    def flat(*arrays: Array) -> Leaves:
        traced.append(f(*tree.refilled(primals, arrays)))
        return tree.arrays(traced[-1], _is_framework_array)

    outputs, flat_pullback = backend.autodiff.vjp(flat, leaves)
    output = tree.refilled(traced.pop(), outputs, _is_framework_array)

    def pullback(cotangent: Any) -> tuple[Any, ...]:
        grads = flat_pullback(_paired(output, cotangent, "cotangent", strict))
        return tuple(tree.refilled(primals, grads, others=lambda leaf: None))

    return output, pullback


def _paired(output: Any, cotangent: Any, path: str, strict: bool) -> list[Array]:
    """The cotangent of each array of `output`, or None."""
    if cotangent is None:
        return [None] * len(tree.arrays(output, _is_framework_array))
    if isinstance(output, Mapping) and isinstance(cotangent, Mapping):
        odd = [key for key in (*output, *cotangent) if (key in output) != (key in cotangent)]
        if strict and odd:
            fault = "is missing" if odd[0] in output else "has no output"
            raise ValueError(f"vjp: {path}[{odd[0]!r}] {fault}; pass strict=False to allow it")
        pairs = [(key, item, cotangent.get(key)) for key, item in output.items()]
    elif isinstance(output, (list, tuple)) and isinstance(cotangent, (list, tuple)):
        if strict and len(output) != len(cotangent):
            raise ValueError(
                f"vjp: {path} has {len(cotangent)} items, but the output has {len(output)}"
            )
        pairs = [
            (k, item, cotangent[k] if k < len(cotangent) else None) for k, item in enumerate(output)
        ]
    elif isinstance(output, (Mapping, list, tuple)) or isinstance(cotangent, Mapping):
        raise ValueError(
            f"vjp: {path} is a {type(cotangent).__name__}, but the output is a "
            f"{type(output).__name__}"
        )
    elif _is_framework_array(output):
        return [_leaf(output, cotangent, path, strict) if tree.is_differentiable(output) else None]
    elif isinstance(output, SparseTensor | np.ndarray | np.generic | Number | str | None):
        return []
    else:
        raise TypeError(
            f"vjp: {path} belongs to a {type(output).__name__}, whose arrays cannot be reached; "
            "return dictionaries, lists or tuples, or give None for it"
        )
    return [
        array
        for key, item, given in pairs
        for array in _paired(item, given, f"{path}[{key!r}]", strict)
    ]


def _leaf(output: Any, cotangent: Any, path: str, strict: bool) -> Array:
    if not isinstance(cotangent, SparseTensor):
        cotangent = as_array("vjp", path, cotangent)
    shape, given = tuple(output.shape), tuple(cotangent.shape)
    padded = (1,) * (len(shape) - len(given)) + given
    fits = len(padded) == len(shape) and all(size in (1, shape[k]) for k, size in enumerate(padded))
    if given != shape and (strict or not fits):
        raise ValueError(f"vjp: {path} has shape {given}, but the output has shape {shape}")
    if isinstance(output, SparseTensor):
        cotangent = sparse_mask(cotangent, output).values()
    elif isinstance(cotangent, SparseTensor):
        cotangent = cotangent.to_dense()
    backend, (array, cotangent) = unified("vjp", [array_of(output), cotangent])
    if backend.dtype(cotangent) in COMPLEX and backend.dtype(array) not in COMPLEX:
        raise TypeError(f"vjp: {path} is complex, but the output is real")
    return backend.expand(backend.cast(cotangent, backend.dtype(array)), tuple(array.shape))
