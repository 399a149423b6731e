"""A matrix with its factors."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._backends.base import COMPLEX, HALF, Array, is_compiling
from .._backends.select import backend_of
from .._engine.eager import Arguments, Result
from .._pickling import pickled, unpickled
from .tensor import SparseTensor

_DIRECT = ("cholesky", "ldl", "lu")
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


class Prepared:
    """A matrix with the state that the core has made from it, which is looked up by its values."""

    _LEAVES: tuple[str, ...] = ("_matrix",)
    _matrix: SparseTensor
    _settings: tuple[Any, ...]
    _factors: Array

    def _prepared(self) -> Array:
        """The residuals of the operation that makes the state."""
        raise NotImplementedError

    @classmethod
    def _unflatten(cls, settings: Any, children: Any) -> Any:
        """Rebuilds it from a pytree. The state is looked up or computed on first use."""
        made = cls.__new__(cls)
        for name, child in zip(cls._LEAVES, children, strict=True):
            setattr(made, name, child)
        made._settings, made._factors = tuple(settings), None
        return made

    def _flatten(self) -> tuple[list[Any], tuple[Any, ...]]:
        return [getattr(self, name) for name in self._LEAVES], self._settings

    def _residuals(self) -> Array:
        if self._factors is None and not is_compiling():
            tracing = self._matrix._backend.tracing
            if tracing.is_concrete(self._matrix.detach()._array):
                factors = self._prepared()
                # Inside a trace, even known values give a tracer, which must not outlive it.
                if factors is None or not tracing.is_concrete(factors):
                    return factors
                self._factors = factors
        return self._factors


class Factorization(Prepared):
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
        self._settings = (method, rtol, maxiter, preconditioner, on_failure)
        self._factors = SparseTensor._run("factorize", [self._matrix], self._arguments())[2]

    def _prepared(self) -> Array:
        return SparseTensor._run("factorize", [self._matrix.detach()], self._arguments())[2]

    @property
    def _sparse_values(self) -> SparseTensor:
        """What `torch_tracking` looks for among the arguments of an `autograd.Function`."""
        return self._matrix

    def _detached(self) -> Factorization:
        """The same factors, of a constant matrix and with NaN for their failures."""
        made: Factorization = self._unflatten(
            (*self._settings[:-1], "nan"), [self._matrix.detach()]
        )
        made._factors = self._residuals()
        return made

    def _arguments(self) -> Arguments:
        """The settings by name. Pickles and pytrees hold them as a tuple."""
        return {name: self._settings[k] for k, name in enumerate(_SETTINGS)}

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

    def _counts(self, fact: str) -> NDArray[np.int64]:
        matrix = self._matrix.detach()
        xp = matrix._backend
        wide = matrix.to("float32") if xp.dtype(matrix._array) in HALF else matrix
        arguments = {**self._arguments(), "fact": fact}
        digits = SparseTensor._run("factor_fact", [wide], arguments, (), self._residuals())[1]
        high, low = xp.to_numpy(digits, "Factorization").real.astype(np.int64)
        return np.asarray((high << 24) + low)

    @property
    def method(self) -> Any:
        """The name of the method that was chosen. For a batch, this and the next two are lists."""
        if self._settings[0] not in ("auto", *_DIRECT):
            return np.full(self._matrix.shape[:-2], self._settings[0]).tolist()
        return np.array(_DIRECT)[self._counts("method")].tolist()

    @property
    def nnz(self) -> Any:
        """The entries of the triangular factors, or None for an iteration or partial pivoting."""
        is_direct = self._settings[0] in ("auto", *_DIRECT)
        counts = self._counts("entries") if is_direct else np.zeros(self._matrix.shape[:-2], int)
        return np.where(counts > 0, counts, np.array(None)).tolist()

    def inertia(self) -> tuple[Any, Any, Any]:
        """The numbers of positive, negative and zero eigenvalues of a Hermitian matrix.

        To count those of a singular one, factorise it with `on_failure="nan"`.
        """
        positive, negative = self._counts("positive"), self._counts("negative")
        zero = self._matrix.shape[-1] - positive - negative
        return positive.tolist(), negative.tolist(), zero.tolist()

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
