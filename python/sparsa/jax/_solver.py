"""A lineax solver that recovers an operator's sparse matrix and factorises it."""

from __future__ import annotations

import dataclasses
from typing import Any

import equinox
import jax
import jax.numpy as jnp
import lineax

from .._engine.pattern import Pattern
from .._errors import reported_as
from .._tensor.factorization import Factorization
from .._tensor.functions import block
from .._tensor.generate import eye
from .._tensor.tensor import SparseTensor
from ._matrix import NAME, completed, detected, matrix_of, raveled, size_of, unraveled


class _State(equinox.Module):
    """The factors of a square matrix `M`, or of `[[I, M], [Mᴴ, 0]]` for a tall one.

    The operator is `M` or its adjoint, and may be conjugated.
    """

    factors: Factorization
    input: Any = equinox.field(static=True)
    """The operator's input structure, as `jax.tree.flatten` gives it."""
    output: Any = equinox.field(static=True)
    is_adjoint: bool = equinox.field(static=True)
    is_conjugated: bool = equinox.field(static=True)


def _packed(structure: Any) -> Any:
    leaves, tree = jax.tree.flatten(structure)
    return tuple(leaves), tree


def _detached(leaf: Any) -> Any:
    """Stops a gradient, and leaves a constant known."""
    return jax.lax.stop_gradient(leaf) if isinstance(leaf, jax.core.Tracer) else leaf


class LinearSolver(lineax.AbstractLinearSolver[_State]):  # type: ignore[misc]
    """A sparse solver for lineax, and so for optimistix and diffrax.

    It finds an operator's entries from a few products, as `sparsa.jacobian` does, and solves by
    `method`, as `sparsa.linalg.solve` does. `pattern` replaces detection; for a nonlinear
    problem it is that of the function's Jacobian. An operator that is not square gets the
    least-squares or minimum-norm solution. A numerical failure, such as a lack of full rank, gives
    NaN and `lineax.RESULTS.singular`.
    """

    method: str = equinox.field(static=True)
    pattern: Pattern | None = equinox.field(static=True)

    def __init__(self, method: str = "auto", pattern: Any = None) -> None:
        # This refuses an unknown method now, and not in the middle of another library's trace.
        reported_as(NAME)(Factorization)(eye(1), method)
        if pattern is not None:
            pattern, batch, dense = reported_as(NAME)(SparseTensor._mask_structure)(NAME, pattern)
            if batch or dense:
                raise ValueError(f"{NAME}: every dimension of the pattern must be sparse")
        self.method, self.pattern = method, pattern

    def init(self, operator: Any, options: dict[str, Any]) -> _State:
        """Computes the matrix of `operator`. The first solve factorises it."""
        input, output = operator.in_structure(), operator.out_structure()
        dtypes = sorted({str(leaf.dtype) for leaf in jax.tree.leaves((input, output))})
        if len(dtypes) != 1:
            raise TypeError(f"{NAME}: the operator has the dtypes {dtypes}, but one is needed")
        rows, columns = size_of(output), size_of(input)
        product = jax.tree.map(_detached, operator).mv
        if self.pattern is None:
            pattern = detected(product, input)
        else:
            pattern = completed(self.pattern, rows, columns)
        matrix = matrix_of(product, input, pattern)
        if rows != columns:
            tall = matrix if rows > columns else matrix.adjoint()
            identity = eye(tall.shape[0], layout="csr")
            identity = identity._like(jnp.ones(identity.nnz, dtypes[0]))
            matrix = block([[identity, tall], [tall.adjoint(), None]])
        factors = Factorization(matrix, self.method, on_failure="nan")
        return _State(factors, _packed(input), _packed(output), rows < columns, False)

    def compute(
        self, state: _State, vector: Any, options: dict[str, Any]
    ) -> tuple[Any, Any, dict[str, Any]]:
        """Solves for `vector`. lineax reports a solution that is not finite as a failure."""
        input = state.input[1].unflatten(state.input[0])
        b, columns = raveled(vector), size_of(input)
        b = b.conj() if state.is_conjugated else b
        if b.size == columns:
            x = state.factors.solve(b, state.is_adjoint)
        elif state.is_adjoint:
            x = state.factors.solve(jnp.pad(b, (columns, 0)))[:columns]
        else:
            x = state.factors.solve(jnp.pad(b, (0, columns)))[b.size :]
        solution = unraveled(x.conj() if state.is_conjugated else x, input)
        return solution, lineax.RESULTS.successful, {}

    def transpose(self, state: _State, options: dict[str, Any]) -> tuple[_State, dict[str, Any]]:
        """The state of the transposed operator, which shares the factors."""
        adjoint = dataclasses.replace(
            state, input=state.output, output=state.input, is_adjoint=not state.is_adjoint
        )
        return self.conj(adjoint, options)

    def conj(self, state: _State, options: dict[str, Any]) -> tuple[_State, dict[str, Any]]:
        """The state of the conjugated operator, which shares the factors."""
        return dataclasses.replace(state, is_conjugated=not state.is_conjugated), {}

    def assume_full_rank(self) -> bool:
        """True, since a solve fails without full rank."""
        return True
