"""The sparse matrix of a function between pytrees, which count as vectors."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._autodiff.jacobian import SparseDerivative
from .._backends.base import Array
from .._backends.detection import Report
from .._backends.select import backend_named
from .._engine.pattern import Pattern, wrapped
from .._tensor.functions import cat
from .._tensor.generate import eye
from .._tensor.tensor import SparseTensor

NAME = "LinearSolver"


def size_of(tree: Any) -> int:
    return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(tree))


def raveled(tree: Any) -> Array:
    return jnp.concatenate([jnp.ravel(leaf) for leaf in jax.tree.leaves(tree)])


def unraveled(vector: Array, like: Any) -> Any:
    """Undoes `raveled` for a tree with the shapes and dtypes of `like`."""
    leaves, structure = jax.tree.flatten(like)
    parts = jnp.split(vector, np.cumsum([math.prod(leaf.shape) for leaf in leaves[:-1]], dtype=int))
    pairs = zip(parts, leaves, strict=True)
    return jax.tree.unflatten(structure, [p.reshape(x.shape).astype(x.dtype) for p, x in pairs])


def _real_zeros(like: Any) -> Array:
    return jnp.zeros(size_of(like), jax.tree.leaves(like)[0].dtype).real


def detected(f: Callable[[Any], Any], like: Any) -> Pattern:
    """The pattern of the Jacobian of `f` at any tree with the shapes and dtypes of `like`."""

    def real(x: Array, _: Any) -> Array:
        y = raveled(f(unraveled(x, like)))
        return y.real + y.imag if jnp.iscomplexobj(y) else y

    report = Report(NAME, has_integer_arguments=True)
    return wrapped(backend_named("jax").detector.detect(real, _real_zeros(like), [], report))


def ones_on(pattern: Pattern) -> SparseTensor:
    return SparseTensor(pattern, np.ones(pattern._values_shape))


def as_matrix(pattern: Pattern, columns: int) -> SparseTensor:
    """Ones on a pattern of shape `output.shape + input.shape`, as a matrix in CSR."""
    if columns not in [math.prod(pattern.shape[k:]) for k in range(len(pattern.shape))]:
        raise ValueError(
            f"{NAME}: the pattern has shape {pattern.shape}, but there are {columns} unknowns"
        )
    return ones_on(pattern).reshape(math.prod(pattern.shape) // columns, columns).tocsr()


def completed(pattern: Pattern, rows: int, columns: int) -> Pattern:
    """The pattern of a Jacobian `J`, with the entries that solvers add to that matrix.

    An implicit step solves with `I − h J`, and Levenberg-Marquardt with `J` stacked on `λ I`.
    """
    ones, identity = as_matrix(pattern, columns), eye(columns, layout="csr")
    if rows == ones.shape[0] + columns:
        return cat([ones, identity]).pattern
    if rows != ones.shape[0]:
        raise ValueError(
            f"{NAME}: the pattern has shape {pattern.shape}, but the operator {(rows, columns)}"
        )
    whole: SparseTensor = ones + identity if rows == columns else ones
    return whole.pattern


def matrix_of(linear: Callable[[Any], Any], like: Any, pattern: Pattern) -> SparseTensor:
    """The matrix of a linear function, by one product for each colour of `pattern`."""

    def part(take: Callable[[Array], Array]) -> SparseTensor:
        jacobian = SparseDerivative(
            lambda x: take(raveled(linear(unraveled(x, like)))), pattern=pattern
        )
        jacobian._problem.name, jacobian._problem.is_detached = NAME, True
        matrix: SparseTensor = jacobian(_real_zeros(like)).detach()
        return matrix

    real = part(jnp.real)
    if not jnp.iscomplexobj(jax.tree.leaves(like)[0]):
        return real
    return real._like(jax.lax.complex(real._array, part(jnp.imag)._array))
