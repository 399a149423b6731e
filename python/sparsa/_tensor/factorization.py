"""A matrix with its factors."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

from .._backends.base import COMPLEX, Array, is_compiling
from .._backends.select import backend_of
from .._engine.eager import Arguments, Result
from .._pickling import pickled, unpickled
from .tensor import SparseTensor

Settings: TypeAlias = tuple[str, float | None, int | None, str | None, str]
_SETTINGS = ("method", "rtol", "maxiter", "preconditioner", "on_failure")


class SlogdetResult(NamedTuple):
    """A determinant as `sign * exp(logabsdet)`."""

    sign: Array
    logabsdet: Array


def slogdet_result(both: Array) -> SlogdetResult:
    xp = backend_of(both)
    sign, log = xp.detach(both[0]), both[1]
    if xp.dtype(both) in COMPLEX:
        return SlogdetResult(sign * xp.module.exp(1j * log.imag), log.real)
    return SlogdetResult(sign, log)


class Factorization:
    """A matrix with its factors, from `factorize`. Each result is differentiable in the matrix.

    It owns a copy of the values, so later changes to the matrix do not reach it. As a pytree it has
    that copy as its only leaf. The factors are looked up by those values, so it can be passed to
    `jit` and carried through `scan`.
    """

    def __init__(
        self,
        A: SparseTensor,
        method: str = "auto",
        *,
        rtol: float | None = None,
        maxiter: int | None = None,
        preconditioner: str | None = None,
        on_failure: str = "raise",
    ) -> None:
        A = SparseTensor._coerce(A)
        self._matrix = A.clone() if isinstance(A, SparseTensor) else A
        self._settings: Settings = (method, rtol, maxiter, preconditioner, on_failure)
        self._factors = SparseTensor._run("factorize", [self._matrix], self._arguments())[2]

    @classmethod
    def _unflatten(cls, settings: Any, children: Any) -> Factorization:
        """Rebuilds it from a pytree. The factors are looked up or computed on first use."""
        made = cls.__new__(cls)
        (made._matrix,), made._settings, made._factors = children, tuple(settings), None
        return made

    def _flatten(self) -> tuple[list[Any], Settings]:
        return [self._matrix], self._settings

    @property
    def _sparse_values(self) -> SparseTensor:
        """What `torch_tracking` looks for among the arguments of an `autograd.Function`."""
        return self._matrix

    def _arguments(self) -> Arguments:
        """The settings by name. Pickles and pytrees hold them as a tuple."""
        return {name: self._settings[k] for k, name in enumerate(_SETTINGS)}

    def _residuals(self) -> Array:
        if self._factors is None and not is_compiling():
            matrix = self._matrix.detach()
            if matrix._backend.tracing.is_concrete(matrix._array):
                factors = SparseTensor._run("factorize", [matrix], self._arguments())[2]
                # Inside a trace, even known values give a tracer, which must not outlive it.
                if factors is None or not matrix._backend.tracing.is_concrete(factors):
                    return factors
                self._factors = factors
        return self._factors

    def _run(self, name: str, others: list[Any], arguments: Arguments) -> Result:
        """Runs an operation on the matrix and the `others`, with the factors as its residuals."""
        return SparseTensor._run(name, [self._matrix, *others], arguments, (), self._residuals())

    def solve(self, b: Any, adjoint: bool = False, *, x0: Any = None) -> Array:
        """As `sparsa.linalg.solve`, or with `adjoint` for the conjugate transpose of the matrix."""
        arguments = {**self._arguments(), "adjoint": adjoint}
        _, x, factors = self._run("solve", [b] if x0 is None else [b, x0], arguments)
        # The factors are new if `b` has a wider dtype.
        if factors is not None and not is_compiling():
            self._factors = factors
        return x

    def logdet(self) -> Array:
        """As `sparsa.linalg.logdet`."""
        return self._run("logdet", [], self._arguments())[1]

    def slogdet(self) -> SlogdetResult:
        """As `sparsa.linalg.slogdet`."""
        return slogdet_result(self._run("slogdet", [], self._arguments())[1])

    def selected_inverse(self) -> SparseTensor:
        """As `sparsa.linalg.selected_inverse`."""
        inverse: SparseTensor = SparseTensor._wrapped(
            self._run("selected_inverse", [], self._arguments())
        )
        return inverse

    def sample(self, z: Any) -> Array:
        """Turns standard normal `z`, shaped like `b`, into samples with covariance `inv(A)`.

        The matrix must be positive definite.
        """
        return self._run("sample", [z], {"on_failure": self._arguments()["on_failure"]})[1]

    def __repr__(self) -> str:
        shape = getattr(self._matrix, "shape", None)
        return f"Factorization(shape={shape}, method={self._settings[0]!r})"

    def __getstate__(self) -> dict[str, Any]:
        return pickled(matrix=self._matrix, settings=self._settings)

    def __setstate__(self, state: object) -> None:
        matrix, settings = unpickled("Factorization", state, matrix=SparseTensor, settings=tuple)
        self._matrix, self._settings, self._factors = matrix, settings, None
