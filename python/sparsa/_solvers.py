"""The primitives of linear algebra and their derivative rules, written once for every framework.

Each is holomorphic, so a rule transposes without conjugating, between two calls of `adjoint`. That
leaves the matrix's values as they were, and the plan finds their factors again.
"""

from __future__ import annotations

import functools
import math
import operator
from abc import abstractmethod
from collections.abc import Sequence

from . import _core
from ._backend import Array, Backend, Leaves, Shape
from ._primitives import FirstOrder, Primitive, Product, Remap, Saved


def run_linalg(xp: Backend, plan: _core.Linalg, inputs: Leaves, shape: Shape) -> Array:
    """Runs a step of a program."""
    if plan.quantity == "sign":
        return xp.call(Sign(plan), [xp.detach(inputs[0])], shape)
    return xp.call(Solve(plan) if plan.quantity == "solve" else LogDet(plan), inputs, shape)


def _total(terms: Leaves) -> Array:
    return functools.reduce(operator.add, terms)


def _summed_to(array: Array, shape: Shape) -> Array:
    """Undoes the broadcasting of batch axes."""
    axes = tuple(axis for axis, size in enumerate(shape) if size != array.shape[axis])
    return array.sum(axes).reshape(shape) if axes else array


class Linalg(Primitive):
    """A function of a matrix, whose values are the first input."""

    keeps_inputs = True
    holds_factors = True

    def __init__(self, plan: _core.Linalg) -> None:
        self.plan = plan

    def kernel(self) -> _core.Kernel:
        return self.plan.kernel()

    @abstractmethod
    def transpose(self, xp: Backend, saved: Saved, grad: Array, wanted: Sequence[bool]) -> Leaves:
        """The transposed Jacobian times `grad`. Results may keep the output's batch axes."""

    def vjp(self, xp: Backend, saved: Saved, grad: Array, wanted: Sequence[bool]) -> Leaves:
        grads = self.transpose(xp, saved, xp.adjoint(grad), wanted)
        return [
            xp.adjoint(_summed_to(each, shape)) if is_wanted else None
            for each, shape, is_wanted in zip(grads, saved.input_shapes, wanted, strict=True)
        ]


class Solve(Linalg):
    """`x = A⁻¹ b`. Its derivatives come from `A x = b`, whatever algorithm found `x`."""

    keeps_output = True

    def jvp(self, xp: Backend, saved: Saved, tangents: Leaves) -> Array:
        (da, db), shape = tangents, saved.output_shape
        if da is not None:
            change = xp.call(Product(self.plan.product(), 2), [da, saved.output], shape)
            db = -change if db is None else db - change
        return xp.call(self, [saved.inputs[0], db], shape)

    def transpose(self, xp: Backend, saved: Saved, grad: Array, wanted: Sequence[bool]) -> Leaves:
        db = xp.call(Solve(self.plan.transposed()), [saved.inputs[0], grad], saved.output_shape)
        if not wanted[0]:
            return [None, db]
        sampled = Product(self.plan.product(), 0)
        return [xp.call(sampled, [saved.output, -db], saved.input_shapes[0]), db]


class LogDet(Linalg):
    """The logarithm of the determinant of each matrix in the plan."""

    def _gradient(self, xp: Backend, saved: Saved) -> Array:
        return xp.call(Inverse(self.plan.inverse()), saved.inputs, saved.input_shapes[0])

    def jvp(self, xp: Backend, saved: Saved, tangents: Leaves) -> Array:
        sums = Remap(self.plan.owners().transposed(), math.prod(saved.output_shape[:-1]), 1)
        return xp.call(sums, [self._gradient(xp, saved) * tangents[0]], saved.output_shape)

    def transpose(self, xp: Backend, saved: Saved, grad: Array, wanted: Sequence[bool]) -> Leaves:
        spread = Remap(self.plan.owners(), math.prod(saved.output_shape[:-1]), 1)
        return [self._gradient(xp, saved) * xp.call(spread, [grad], saved.input_shapes[0])]


class Sign(FirstOrder):
    """The part of the determinant that `LogDet` leaves out. Its input is always detached."""

    def __init__(self, plan: _core.Linalg) -> None:
        self.plan = plan

    def kernel(self) -> _core.Kernel:
        return self.plan.kernel()


class Inverse(Linalg):
    """`(A⁻¹ V₁ A⁻¹ ⋯ Vₘ A⁻¹)ᵀ` on the pattern, from the values of `A` and of each `Vᵢ`.

    Its inner product with `V₀` is the trace of `A⁻¹ V₀ A⁻¹ V₁ ⋯ A⁻¹ Vₘ`, which any rotation keeps.
    """

    def _of(self, xp: Backend, saved: Saved, directions: Leaves) -> Array:
        return xp.call(self, [saved.inputs[0], *directions], saved.output_shape)

    def jvp(self, xp: Backend, saved: Saved, tangents: Leaves) -> Array:
        vs, (da, *dvs) = saved.inputs[1:], tangents
        variants = [[*vs[:k], dv, *vs[k + 1 :]] for k, dv in enumerate(dvs) if dv is not None]
        if da is not None:
            variants += [[*vs[:k], -da, *vs[k:]] for k in range(len(vs) + 1)]
        return _total([self._of(xp, saved, directions) for directions in variants])

    def transpose(self, xp: Backend, saved: Saved, grad: Array, wanted: Sequence[bool]) -> Leaves:
        cycle = [grad, *saved.inputs[1:]]
        rotations = [cycle[k:] + cycle[:k] for k in range(len(cycle))]
        da = -_total([self._of(xp, saved, each) for each in rotations]) if wanted[0] else None
        dvs = [
            self._of(xp, saved, rotations[k][1:]) if wanted[k] else None
            for k in range(1, len(cycle))
        ]
        return [da, *dvs]
