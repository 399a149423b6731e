"""Roots of nonlinear systems. The core decides; this evaluates the function and runs the loops."""

from __future__ import annotations

import math
import sys
import weakref
from collections.abc import Callable
from typing import Any

from .. import _core
from .._arguments.checks import checked_function
from .._backends.base import Array, uncompiled
from .._backends.interfaces import Backend
from .._errors import reported_as
from .._tensor.factorization import Factorization
from .._tensor.tensor import SparseTensor
from .arguments import signature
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


def _flat_pattern(xp: Backend, pattern: Any, x: Array) -> Any:
    """`pattern` as a square matrix, if it has the shape of `x` twice."""
    given, size = SparseTensor._mask_structure("root", pattern)[0], math.prod(x.shape)
    if given is None or given.shape != 2 * tuple(x.shape):
        return pattern
    return (
        SparseTensor(given, xp.constant(given._values_shape, 0, x, "bool"))
        .reshape(size, size)
        .pattern
    )


@uncompiled
def root(
    f: Callable[..., Any],
    x0: Any,
    *args: Any,
    rtol: float | None = None,
    maxiter: int | None = None,
    pattern: Any = None,
    has_aux: bool = False,
) -> Any:
    """The `x` near `x0` with `f(x, *args) == 0`, by Newton's method with a line search.

    `f` gives as many elements as `x0` has. Its sparse Jacobian is that of `sparsa.jacobian`, to
    which `pattern` is passed. The result is differentiable in `args` and in what `f` captures:
    implicitly, in both modes, and up to the third order.

    `x0` and the result of `f` may be trees of arrays, and the root has the structure of `x0`. With
    `has_aux`, `f` returns `(residual, aux)`, and the result is the root and the `aux` there.

    It succeeds once the step of each unknown is at most `rtol` times that unknown, by default the
    square root of the dtype's epsilon, or once the residual is down to rounding. Otherwise it
    raises `numpy.linalg.LinAlgError`, at the latest after `maxiter` steps, by default 100.
    """
    unknowns = Flat("root", "x0", x0)
    xp, x0, shape = unknowns.xp, unknowns.array, tuple(unknowns.array.shape)
    checked_function("root", f)

    def flat(x: Array, *args: Any) -> Array:
        y = flat_result("root", f(unknowns.tree(x.reshape(shape)), *args), has_aux)
        if math.prod(y.shape) != math.prod(shape):
            raise ValueError(
                f"root: f gives shape {tuple(y.shape)} for shape {shape}, but as many elements are "
                "needed"
            )
        return xp.cast(y.reshape(-1), xp.dtype(x))

    start = xp.detach(x0).reshape(-1)
    jacobian = SparseDerivative(
        flat, pattern=None if pattern is None else _flat_pattern(xp, pattern, x0)
    )
    problem = jacobian._problem
    problem.name, problem.is_detached = "root", True
    shapes = unknowns.key(), signature(args, False)
    settings = (xp.name, getattr(f, "__name__", ""), shapes, problem.given)
    cache, key = _cache_of(f), [hash(settings) % sys.maxsize]
    # In a graph, a guess that is wrong could not be replaced.
    is_eager = xp.tracing.unbatched(xp.detach(flat(start, *args))) is not None
    problem.guess = cache.find(key) if is_eager else None

    def factorized(matrix: SparseTensor) -> Factorization:
        # Newton's method raises the error of a failed solve, unless the start is a root already.
        return reported_as("root")(Factorization)(matrix, on_failure="nan")

    def judged(trial: bool, *arrays: Array) -> Array:
        return reported_as("root")(SparseTensor._apply)(
            "newton", arrays, trial=trial, rtol=rtol, maxiter=maxiter
        )

    latest: list[Factorization] = []

    def stepped(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        x, state = carry
        residual = xp.detach(flat(x, *args))
        matrix = jacobian(x, *args).detach()
        latest[:] = [factors := factorized(matrix)]
        step, terms = factors.solve(residual), abs(matrix) @ abs(x)

        def moved(state: Array) -> Array:
            return xp.module.where(state[1] == 0, x, x - xp.cast(state[1], xp.dtype(x)) * step)

        def tried(state: Array) -> Array:
            return judged(
                True, state, x, step, factors.solve(xp.detach(flat(moved(state), *args))), terms
            )

        state = xp.tracing.iterate(
            lambda state: state[0] == _core.NEWTON_SEARCHING,
            tried,
            judged(False, state, x, step, residual, terms),
        )
        return moved(state), state

    state = xp.constant((_core.NEWTON_STATE,), 0, start, xp.accumulator(xp.dtype(start)))
    x, state = xp.tracing.iterate(
        lambda carry: carry[1][0] != _core.NEWTON_DONE, stepped, (start, state)
    )
    # The factors of a compiled loop do not leave it.
    factors = (
        latest[0] if xp.tracing.is_concrete(state) else factorized(jacobian(x, *args).detach())
    )
    if is_eager and (passes := problem.latest) is not None and passes is not problem.guess:
        cache.keep(key, passes, passes.nbytes)
    # The core's `newton/refinement.rs` explains these steps, which give the root its derivatives.
    for _ in range(_core.ROOT_ORDER):
        rows = SparseTensor._apply("root_fork", [flat(x, *args)])
        rows = xp.module.stack([reported_as("root")(factors.solve)(rows[0]), rows[1]])
        x = x - SparseTensor._apply("root_join", [SparseTensor._apply("root_step", [rows])])
    found = unknowns.tree(SparseTensor._apply("root", [x]).reshape(shape))
    return (found, with_aux("root", f(found, *args), True)[1]) if has_aux else found
