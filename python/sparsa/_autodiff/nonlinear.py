"""What `root` and `least_squares` share: the function of a vector, and implicit derivatives."""

from __future__ import annotations

import math
import sys
import weakref
from collections.abc import Callable
from typing import Any

from .. import _core
from .._arguments.checks import checked_function
from .._backends.base import INEXACT, Array
from .._backends.select import backend_of
from .._errors import reported_as
from .._tensor.factorization import Factorization
from .._tensor.tensor import SparseTensor
from .arguments import replaced, signature
from .flat import Flat, flat_result, with_aux
from .jacobian import SparseDerivative

# The passes of each function, kept while it lives and the cache budget has room. Their key is a
# hash, so no argument is kept alive. They are only a guess, which every Jacobian checks.
_KNOWN: weakref.WeakKeyDictionary[Any, _core.Cache] = weakref.WeakKeyDictionary()


def _cache_of(f: Callable[..., Any]) -> _core.Cache:
    try:
        return _KNOWN.setdefault(getattr(f, "__self__", f), _core.Cache())
    except TypeError:
        # The function is not hashable, or allows no weak reference.
        return _core.Cache()


def _is_number(leaf: Any) -> bool:
    return isinstance(leaf, float) or backend_of(leaf).dtype(leaf) in INEXACT


class Equations:
    """`f(x, *args)` as a function from a vector to a vector. `name` is the user's operation."""

    def __init__(
        self, name: str, f: Callable[..., Any], x0: Any, args: tuple[Any, ...], has_aux: bool
    ) -> None:
        self._unknowns = Flat(name, "x0", x0)
        self.name, self.args, self.xp = name, args, self._unknowns.xp
        self.shape = tuple(self._unknowns.array.shape)
        self.start = self.xp.detach(self._unknowns.array).reshape(-1)
        self._f, self._has_aux = checked_function(name, f), has_aux
        self.is_constant = True
        """Whether no residual so far could be differentiated."""

    def tree(self, x: Array) -> Any:
        """The vector `x` in the structure of `x0`."""
        return self._unknowns.tree(x.reshape(self.shape))

    def __call__(self, x: Array, *args: Any) -> Array:
        y = flat_result(self.name, self._f(self.tree(x), *args), self._has_aux)
        if self.name == "root" and math.prod(y.shape) != math.prod(self.shape):
            raise ValueError(
                f"root: f gives shape {tuple(y.shape)} for shape {self.shape}, but as many "
                "elements are needed"
            )
        return self.xp.cast(y.reshape(-1), self.xp.dtype(x))

    def at(self, x: Array) -> Array:
        """The residual, detached."""
        xp, residual = self.xp, self(x, *self.args)
        self.is_constant &= xp.tracing.is_concrete(residual)
        self.is_constant = self.is_constant and not xp.autodiff.has_derivative(residual)
        return xp.detach(residual)

    def apply(self, operation: str, *operands: Any, **arguments: Any) -> Array:
        """One of the core's steps."""
        return reported_as(self.name)(SparseTensor._apply)(operation, operands, **arguments)

    def new_state(self, length: int) -> Array:
        xp = self.xp
        return xp.constant((length,), 0, self.start, xp.accumulator(xp.dtype(self.start)))

    def as_matrix(self, matrix: SparseTensor) -> SparseTensor:
        """A Jacobian whose last dimensions are those of `x0`, as a matrix."""
        rank = len(self.shape)
        if (matrix.ndim, rank) == (2, 1) or matrix.shape[matrix.ndim - rank :] != self.shape:
            return matrix
        return matrix.reshape(math.prod(matrix.shape[: matrix.ndim - rank]), math.prod(self.shape))

    def derivative(
        self, f: Callable[..., Array], pattern: Any = None, hessian_of: str | None = None
    ) -> Callable[[Array], SparseTensor]:
        """The detached Jacobian of `f`, or its Hessian if `hessian_of` names that function."""
        xp = self.xp
        given = None if pattern is None else SparseTensor._mask_structure(self.name, pattern)[0]
        if given is not None and (len(given.shape), len(self.shape)) != (2, 1):
            flags = xp.constant(given._values_shape, 0, self.start, "bool")
            pattern = self.as_matrix(SparseTensor(given, flags)).pattern
        numbers: list[Any] = []
        replaced(self.args, numbers.append, True)
        numbers = [*filter(_is_number, numbers)]

        def of_numbers(x: Array, numbers: list[Any]) -> Array:
            """Indices among the arguments count as captured, since here they cannot change."""
            supply = iter(numbers)
            return f(
                x, *replaced(self.args, lambda own: next(supply) if _is_number(own) else own, True)
            )

        derivative = SparseDerivative(
            of_numbers, pattern=pattern, mode=None if hessian_of else "auto"
        )
        problem = derivative._problem
        problem.name, problem.is_detached = self.name, True
        shapes = self._unknowns.key(), signature(self.args, False)
        names = xp.name, self.name, hessian_of, getattr(self._f, "__name__", "")
        cache, key = _cache_of(self._f), [hash((names, shapes, problem.given)) % sys.maxsize]
        is_eager: list[bool] = []

        def at(x: Array) -> SparseTensor:
            if not is_eager:
                # In a graph, a guess that is wrong could not be replaced.
                is_eager.append(xp.tracing.unbatched(self.at(x)) is not None)
                problem.guess = cache.find(key) if is_eager[0] else None
            before = problem.latest or problem.guess
            matrix: SparseTensor = derivative(x, numbers).detach()
            if is_eager[0] and (passes := problem.latest) is not None and passes is not before:
                cache.keep(key, passes, passes.nbytes)
            return matrix

        return at

    def factorized(self, matrix: SparseTensor) -> Factorization:
        """Factors that give NaN if they fail, since the method decides what that means."""
        return reported_as(self.name)(Factorization)(matrix, on_failure="nan")

    def refined(
        self, residual: Callable[[Array], Array], x: Array, factors: Factorization, on_failure: str
    ) -> Array:
        """The root `x` with its derivatives. The core's `newton/refinement.rs` has the reasons."""
        settings = {"on_failure": on_failure, "is_minimum": self.name != "root"}
        solve = reported_as(self.name)(factors.solve)
        for _ in range(_core.ROOT_ORDER):
            if on_failure == "nan":
                x = x - self.apply("root_step", solve(residual(x)), **settings)
                continue
            rows = self.apply("root_fork", residual(x))
            rows = self.xp.module.stack([solve(rows[0]), rows[1]])
            x = x - self.apply("root_join", self.apply("root_step", rows, **settings))
        return x

    def with_derivatives(
        self, residual: Callable[[Array], Array], x: Array, factors: Factorization, on_failure: str
    ) -> Array:
        """`refined` for the equations that `x` solves exactly, so that its value stays."""

        def change(x: Array) -> Array:
            own = residual(x)
            return own - self.xp.detach(own)

        return self.xp.autodiff.only_derivatives(x, self.refined(change, x, factors, on_failure))

    def result(self, x: Array, failure: Array | None) -> Any:
        """What the user gets. `failure` is 0, or NaN if the method has failed."""
        x = self.apply("root", x)
        found = self.tree(x if failure is None else x * self.xp.cast(1 + failure, self.xp.dtype(x)))
        if not self._has_aux:
            return found
        return found, with_aux(self.name, self._f(found, *self.args), True)[1]
