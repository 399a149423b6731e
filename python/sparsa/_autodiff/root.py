"""Roots of nonlinear systems. The core decides; this evaluates the function and runs the loops."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _core
from .._backends.base import Array, uncompiled
from .._errors import reported_as
from .._tensor.factorization import Factorization
from .._tensor.tensor import SparseTensor
from .nonlinear import Equations


@uncompiled
def root(
    f: Callable[..., Any],
    x0: Any,
    *args: Any,
    rtol: float | None = None,
    maxiter: int | None = None,
    pattern: Any = None,
    has_aux: bool = False,
    on_failure: str = "raise",
    jac: Callable[..., Any] | Factorization | None = None,
) -> Any:
    """The `x` near `x0` with `f(x, *args) == 0`, by Newton's method with a line search.

    `f` gives as many elements as `x0` has. Its sparse Jacobian is that of `sparsa.jacobian`, to
    which `pattern` is passed. The result is differentiable in `args` and in what `f` captures:
    implicitly, in both modes, and up to the third order.

    `x0` and the result of `f` may be trees of arrays, and the root has the structure of `x0`. With
    `has_aux`, `f` returns `(residual, aux)`, and the result is the root and the `aux` there.

    It succeeds once the step of each unknown is at most `rtol` times that unknown, by default the
    square root of the dtype's epsilon, or once the residual is down to rounding. Otherwise it
    raises `numpy.linalg.LinAlgError`, at the latest after `maxiter` steps, by default 100. With
    `on_failure="nan"` it gives NaN instead.

    `jac` is a guess at the Jacobian: a function of the arguments of `f` that gives a sparse matrix,
    or the `Factorization` of one. Where it does not serve, the exact Jacobian takes over, and the
    derivatives are exact either way.
    """
    equations = Equations("root", f, x0, args, has_aux)
    xp, x, state = equations.xp, equations.start, equations.new_state(_core.NEWTON_STATE)
    jacobian = equations.derivative(equations, pattern)
    stopping = {"rtol": rtol, "maxiter": maxiter}
    if on_failure not in ("raise", "nan"):
        raise ValueError(f"root: on_failure is {on_failure!r}, but it must be raise or nan")

    def residual(x: Array) -> Array:
        return equations(x, *args)

    if jac is None:
        x, state, factors = _newton(equations, jacobian, (x, state), stopping, on_failure)
        x = equations.refined(residual, x, factors or equations.factorized(jacobian(x)), on_failure)
        return equations.result(x, state[1] if on_failure == "nan" else None)
    if isinstance(jac, Factorization):
        guess = jac._detached()
        _check_guess(equations, guess._matrix)
    elif callable(jac):

        def given(x: Array) -> SparseTensor:
            return _check_guess(equations, SparseTensor._coerce(jac(equations.tree(x), *args)))

        x, _, factors = _newton(equations, given, (x, state), stopping, "nan")
        guess = factors or equations.factorized(given(x))
    else:
        raise TypeError(f"root: jac is a {type(jac).__name__}, not a function or a Factorization")
    found, is_root = _chord(equations, equations.at, guess.solve, x, rtol)
    state = xp.module.concatenate([state[:1] + is_root * _core.NEWTON_DONE, state[1:]])
    carry = xp.module.where(is_root, found, equations.start), state
    x, state, _ = _newton(equations, jacobian, carry, stopping, on_failure)

    def solved(product: Callable[[Array], Array], b: Array, adjoint: bool) -> Array:
        """Solves with the Jacobian that `product` applies, which the factors only approximate."""
        tight = float(np.finfo(xp.accumulator(xp.dtype(b))).eps) ** (2 / 3)
        for attempt in range(2):
            factors = equations.factorized(jacobian(plain)) if attempt else guess
            solve = functools.partial(factors.solve, adjoint=adjoint)
            y, holds = _chord(equations, lambda y: product(y) - b, solve, 0 * b, tight)
            if holds:
                return y
        if on_failure == "nan" or not xp.module.isfinite(b).all():
            return b * np.nan
        raise np.linalg.LinAlgError(
            "root: the Jacobian at the root has no inverse, or is too near to that for `jac`; or "
            "what f captures has changed since the call"
        )

    plain = x
    if not equations.is_constant:
        x = xp.autodiff.deferred_root(residual, x, solved)
        if x is None:
            factors = equations.factorized(jacobian(plain))
            x = equations.with_derivatives(residual, plain, factors, on_failure)
    return equations.result(x, state[1] if on_failure == "nan" else None)


def _check_guess(equations: Equations, matrix: Any) -> SparseTensor:
    if not isinstance(matrix, SparseTensor):
        raise TypeError(f"root: jac gives a {type(matrix).__name__}, but a sparse matrix is needed")
    square, size = equations.as_matrix(matrix.detach()), equations.start.shape[0]
    if square.shape != (size, size):
        raise ValueError(f"root: jac has shape {matrix.shape}, but there are {size} unknowns")
    return square


def _newton(
    equations: Equations,
    jacobian: Callable[[Array], SparseTensor],
    carry: tuple[Array, Array],
    stopping: dict[str, Any],
    on_failure: str,
) -> tuple[Array, Array, Factorization | None]:
    """Newton's method from `x` and a state. It also gives the last factors, if it has them."""
    xp = equations.xp
    latest: list[Factorization] = []

    def judged(trial: bool, *arrays: Array) -> Array:
        return equations.apply("newton", *arrays, trial=trial, **stopping, on_failure=on_failure)

    def stepped(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        x, state = carry
        residual, matrix = equations.at(x), jacobian(x)
        latest[:] = [factors := equations.factorized(matrix)]

        def solved(b: Array) -> Array:
            return xp.cast(factors.solve(b), xp.dtype(x))

        step, terms = solved(residual), xp.cast(abs(matrix) @ abs(x), xp.dtype(x))

        def moved(state: Array) -> Array:
            return xp.module.where(state[1] > 0, x - xp.cast(state[1], xp.dtype(x)) * step, x)

        state = xp.tracing.iterate(
            lambda state: state[0] == _core.NEWTON_SEARCHING,
            lambda state: judged(True, state, x, step, solved(equations.at(moved(state))), terms),
            judged(False, state, x, step, residual, terms),
        )
        return moved(state), state

    x, state = xp.tracing.iterate(lambda carry: carry[1][0] != _core.NEWTON_DONE, stepped, carry)
    # The factors of a compiled loop do not leave it.
    return x, state, latest[0] if latest and xp.tracing.is_concrete(state) else None


def _chord(
    equations: Equations,
    f: Callable[[Array], Array],
    solve: Callable[[Array], Array],
    x: Array,
    rtol: float | None,
) -> tuple[Array, Array]:
    """The chord method of the core's `newton/chord.rs`: a point, and whether it is a root."""
    xp = equations.xp

    def evaluated(x: Array) -> tuple[Array, Array, Array]:
        residual = f(x)
        return x, xp.cast(reported_as("root")(solve)(residual), xp.dtype(x)), residual

    def iterated(state: Array, point: Any, *responses: Array) -> Any:
        def judged(state: Array, point: Any) -> tuple[Array, Any]:
            return equations.apply("chord", state, *point, *responses, rtol=rtol), point

        def stepped(carry: tuple[Array, Any]) -> tuple[Array, Any]:
            state, (x, step, _) = carry
            return judged(state, evaluated(xp.module.where(state[0] == 0, x - step, x)))

        return xp.tracing.iterate(lambda carry: carry[0][0] == 0, stepped, judged(state, point))

    state, point = iterated(equations.new_state(_core.NEWTON_STATE), evaluated(x))
    probes = [equations.apply("chord_probe", point[0], number=number) for number in range(2)]
    state, (x, step, _) = iterated(state, point, *[f(probe) - point[2] for probe in probes])
    return x - step, state[0] == _core.NEWTON_DONE
