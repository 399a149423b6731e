"""Checking that a pattern holds around the point, as differentiating a Jacobian requires.

The core's `jacobian/check/neighborhood.rs` explains the method.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .. import _core
from .._backends.base import Array, is_compiling
from .._backends.interfaces import Backend, DifferentiatedInputs, JacobianOf
from .._tensor.tensor import SparseTensor
from .check import Checked
from .passes import Passes


def with_guarded_derivatives(
    xp: Backend,
    jacobian: SparseTensor,
    passes: Passes,
    function: JacobianOf,
    x: Array,
) -> SparseTensor:
    """`jacobian`, such that differentiating it raises unless its pattern holds around `x`."""
    is_given = function.has_given_pattern

    def guard(
        array: Array, inputs: DifferentiatedInputs, orders: Sequence[int], at_once: bool
    ) -> Array:
        at_point = _checked(xp, passes, inputs, True) if 1 in orders else None
        at_step = _checked(xp, passes, inputs, False) if 2 in orders or not at_point else None
        # Values that are still differentiated read an input that was not moved.
        if at_step and not is_compiling() and xp.autodiff.has_derivative(at_step.jacobian._array):
            at_point = at_step = None
        for order in orders:
            checked = at_point if order == 1 and at_point else at_step
            # Empty values have no derivative that could raise later.
            delay = 0 if at_once or jacobian.nnz == 0 else order
            if checked is None:
                array = SparseTensor._apply("guard", [array], order=delay)
            for check in checked.checks if checked else ():
                operands = [array, check.state]
                array = SparseTensor._apply(
                    "guard", operands, order=delay, reverse=check.reverse, is_given=is_given
                )
        return array

    values = xp.autodiff.guard_derivatives(jacobian._array, function, x, guard)
    return jacobian._like(xp.cast(values, xp.dtype(jacobian._array)))


def _checked(
    xp: Backend, passes: Passes, inputs: DifferentiatedInputs, at_point: bool
) -> Checked | None:
    """Checks the Jacobian of `∂f/∂t` `at_point`, or else of `f` after a step; None if `f` fails."""
    x, others = xp.detach(inputs.x), [xp.detach(array) for array in inputs.others]
    zero = xp.constant((), 0, x, xp.accumulator(xp.dtype(x)))
    # In PyTorch, a forward-mode rule of the user's is a constant to an outer forward mode.
    in_graph = is_compiling() or not xp.detector.can_detect()
    forward = in_graph or (xp.autodiff.has_sound_forward_mode and False in passes.checked_modes)

    def moved(x: Array, t: Array) -> Array:
        point = [x, *others]
        for k, direction in directions:
            point[k] = point[k] + xp.cast(t * direction, xp.dtype(point[k]))
        return inputs.f(point[0], point[1:])

    def slope(x: Array) -> Array:
        if forward:
            return xp.autodiff.jvp(lambda t: [moved(x, t)], [zero], [zero + 1])[0]
        # The pullback is linear, and its own pullback gives what forward mode would.
        pullback = xp.autodiff.products(lambda t: moved(x, t), zero, True, True)
        cotangent = xp.constant(passes.output, 0, x, xp.dtype(x))
        transposed = xp.autodiff.products(lambda u: pullback(u[None])[0], cotangent, True, True)
        return transposed((zero + 1)[None])[0]

    try:
        directions: list[Any] = [
            (k, SparseTensor._apply("displacement", [array], number=k))
            for k, array in enumerate([x, *others])
            if k > 0 or inputs.includes_x
        ]
        step = zero + _core.NEIGHBORHOOD_STEP
        # Dynamo binds no method of an object that it takes for a constant.
        return Passes.run(passes, xp, slope if at_point else lambda x: moved(x, step), x)
    except (RuntimeError, TypeError, ValueError):
        return None
