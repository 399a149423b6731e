"""Multigrid that is kept, and the other forms of a solve's `preconditioner`."""

from __future__ import annotations

from typing import Any, TypeAlias

from .._arguments.checks import integer
from .._backends.base import COMPLEX, INEXACT, Array
from .._backends.select import backend_of
from .._pickling import pickled, unpickled
from .factorization import Factorization, Prepared
from .tensor import SparseTensor


class Multigrid(Prepared):
    """The levels of algebraic multigrid, from `amg`. Give it to `solve` as the `preconditioner`.

    Like a `Factorization`, it owns a copy of its inputs, and those are its leaves as a pytree.
    """

    _LEAVES = ("_matrix", "_vectors")

    def __init__(self, A: SparseTensor, B: Any = None, *, blocksize: int | None = None) -> None:
        A = SparseTensor._coerce(A)
        self._matrix = A.detach().clone() if isinstance(A, SparseTensor) else A
        self._settings = (None if blocksize is None else integer("amg", "blocksize", blocksize),)
        self._vectors = (
            None if B is None or not isinstance(A, SparseTensor) else like(A, B, "amg", "B")
        )
        if blocksize is not None and blocksize < 1:
            raise ValueError(f"amg: blocksize is {blocksize}, but it must be positive")
        self._factors = self._prepared()

    def _operands(self) -> list[Any]:
        return [self._matrix] if self._vectors is None else [self._matrix, self._vectors]

    def _prepared(self) -> Array:
        return SparseTensor._run("amg", self._operands(), {"blocksize": self._settings[0]})[2]

    def __repr__(self) -> str:
        return f"Multigrid(shape={getattr(self._matrix, 'shape', None)})"

    def __getstate__(self) -> dict[str, Any]:
        vectors = [] if self._vectors is None else [self._vectors]
        return pickled(matrix=self._matrix, vectors=vectors, settings=self._settings)

    def __setstate__(self, state: object) -> None:
        self._matrix, vectors, self._settings = unpickled(
            "Multigrid", state, matrix=SparseTensor, vectors=list, settings=tuple
        )
        self._vectors, self._factors = vectors[0] if vectors else None, None


def like(A: SparseTensor, B: Any, operation: str, name: str) -> Array:
    """A copy of `B` that does not widen the dtype of a solve with `A`."""
    xp, given = A._backend, SparseTensor._operand(operation, name, B)
    given = given.to_dense() if isinstance(given, SparseTensor) else given
    own = backend_of(given)
    if own is not xp:
        given = xp.from_numpy(own.to_numpy(given, operation), xp.device(A._array))
    dtype = xp.dtype(A._array)
    if xp.dtype(given) in COMPLEX and dtype not in COMPLEX:
        raise TypeError(f"{operation}: {name} is complex, but A is real")
    return xp.copy(xp.cast(xp.detach(given), dtype if dtype in INEXACT else xp.default_float()))


def amg(A: SparseTensor, B: Any = None, *, blocksize: int | None = None) -> Multigrid:
    """Sets up smoothed-aggregation multigrid for `A`, to precondition many solves.

    The columns of `B` are near-null vectors, which `A` maps almost to zero, such as the rigid
    motions of an elastic body. `blocksize` is the number of consecutive unknowns at a node, by
    default that of a BSR matrix. Without `B`, each of those unknowns gets a constant vector.
    """
    return Multigrid(A, B, blocksize=blocksize)


Block: TypeAlias = Factorization | Multigrid | SparseTensor


def _as_sparse(block: Any) -> Any:
    try:
        return SparseTensor._coerce(block)
    except TypeError:
        return None


def run_preconditioned(
    name: str, operands: list[Any], preconditioner: Any, settings: dict[str, Any]
) -> Array:
    """Runs an operation that takes a `preconditioner`."""
    if preconditioner is None or isinstance(preconditioner, str):
        return SparseTensor._apply(name, operands, preconditioner=preconditioner, **settings)
    others, blocks, residuals = _as_blocks(name, preconditioner)
    arguments = {**settings, "blocks": blocks}
    return SparseTensor._run(name, operands + others, arguments, (), residuals)[1]


def _as_blocks(operation: str, preconditioner: Any) -> tuple[list[Any], tuple[str, ...], Array]:
    """The operands of a preconditioner, the core's name for each of its blocks, and residuals.

    The state of the other blocks is found by their values, for as long as they live.
    """
    blocks = preconditioner if isinstance(preconditioner, (list, tuple)) else [preconditioner]
    if not blocks:
        raise ValueError(f"{operation}: preconditioner is an empty list")
    operands, names, states = [], [], []
    for block in blocks:
        if isinstance(block, Multigrid):
            operands += block._operands()
            names.append(f"amg {block._settings[0]}{'' if block._vectors is None else ' B'}")
        elif isinstance(block, Factorization):
            operands.append(block._matrix.detach())
            method, inner = block._settings[0], block._settings[3]
            names.append(method if inner is None else f"{method} {inner}")
        elif isinstance(inverse := _as_sparse(block), SparseTensor):
            operands.append(inverse.detach())
            names.append("inverse")
        else:
            raise TypeError(
                f"{operation}: preconditioner is a {type(block).__name__}, not a name, a "
                "Factorization, a Multigrid, a sparse matrix or a list of the last three"
            )
        states += [block._residuals()] if isinstance(block, Prepared) else []
    return operands, tuple(names), states[0] if states else None
