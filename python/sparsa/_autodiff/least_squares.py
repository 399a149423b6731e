"""Nonlinear least squares. The core decides; this evaluates the function and runs the loops."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .. import _core
from .._backends.base import Array, uncompiled
from .nonlinear import Equations


@uncompiled
def least_squares(
    f: Callable[..., Any],
    x0: Any,
    *args: Any,
    loss: str = "linear",
    f_scale: float = 1.0,
    rtol: float | None = None,
    maxiter: int | None = None,
    pattern: Any = None,
    has_aux: bool = False,
    on_failure: str = "raise",
) -> Any:
    """The `x` near `x0` that minimises the sum of the losses of the residuals `f(x, *args)`.

    The method is Levenberg-Marquardt on the sparse Jacobian of `f`. `loss` is `"linear"` for
    squares, or `"huber"` or `"cauchy"`, which count residuals above `f_scale` less, as in SciPy.
    Trees, `pattern`, `has_aux` and `on_failure` are as in `root`.

    It succeeds once each element of the gradient is at most `rtol` times its terms, and a full step
    would change the residuals by at most that fraction. By default `rtol` is the square root of the
    dtype's epsilon. It fails after `maxiter` steps, by default 500.

    The result is differentiable in `args` and in what `f` captures: implicitly, by the exact
    Hessian, in both modes and up to the third order. A minimiser that is not isolated has no
    derivative.
    """
    equations = Equations("least_squares", f, x0, args, has_aux)
    xp, start, size = equations.xp, equations.start, equations.start.shape[0]
    jacobian = equations.derivative(equations, pattern)
    settings = {"loss": loss, "f_scale": f_scale, "rtol": rtol, "maxiter": maxiter}

    def stepped(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        x, state = carry
        point = jacobian(x), x, equations.at(x)

        def decided(state: Array, *trial: Array) -> Array:
            return equations.apply(
                "marquardt", state, *point, *trial, **settings, on_failure=on_failure
            )

        def moved(state: Array) -> Array:
            return x - xp.cast(state[_core.MARQUARDT_STATE :][:size], xp.dtype(x))

        state = xp.tracing.iterate(
            lambda state: state[0] == _core.NEWTON_SEARCHING,
            lambda state: decided(state, equations.at(moved(state))),
            decided(state),
        )
        return moved(state), state

    carry = start, equations.new_state(_core.MARQUARDT_STATE + 2 * size)
    x, state = xp.tracing.iterate(lambda carry: carry[1][0] != _core.NEWTON_DONE, stepped, carry)

    def cost(x: Array, *args: Any) -> Array:
        r = equations(x, *args)
        if loss == "cauchy":
            return xp.module.log1p((r / f_scale) ** 2).sum() * f_scale**2
        near = r if loss == "linear" else xp.module.clip(r, -f_scale, f_scale)
        return (near * (2 * r - near)).sum()

    if size and not equations.is_constant:
        hessian = equations.derivative(cost, hessian_of=loss)(x)
        factors = equations.factorized(hessian * xp.cast(1 + state[2], xp.dtype(x)))
        gradient = xp.autodiff.gradient(xp.autodiff.corrected(lambda x: cost(x, *args)))
        x = equations.with_derivatives(gradient, x, factors, on_failure)
    return equations.result(x, state[1] if on_failure == "nan" else None)
