"""The primitives, with their derivative and batching rules, written once for every framework.

Each rule calls primitives again, so derivatives of every order and mode follow. All primitives take
extra leading axes, which is how `vmap` reaches the kernels.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from . import _core
from ._backend import Array, Backend, Leaves, Shape


class Saved(NamedTuple):
    """What the rules know of one call. Arrays that the primitive does not keep are absent."""

    inputs: Leaves
    output: Array
    input_shapes: Sequence[Shape]
    output_shape: Shape


class Primitive(ABC):
    """A kernel with its plan. Tangents and gradients of None stand for zero."""

    keeps_inputs = False
    keeps_output = False
    holds_factors = False
    """Whether the plan holds memory that should be freed along with the kept arrays."""

    @abstractmethod
    def kernel(self) -> _core.Kernel: ...

    def compute(
        self, arrays: Sequence[NDArray[Any]], shapes: Sequence[Shape], threads: int
    ) -> list[NDArray[Any]]:
        return self.kernel()(arrays, shapes, threads)

    def batched(self, size: int) -> Primitive:
        """The primitive for one more leading axis, which has `size` or 1 on each input."""
        return self

    @abstractmethod
    def jvp(self, xp: Backend, saved: Saved, tangents: Leaves) -> Array: ...

    @abstractmethod
    def vjp(self, xp: Backend, saved: Saved, grad: Array, wanted: Sequence[bool]) -> Leaves: ...

    def fused_vjp(
        self, xp: Backend, saved: Saved, grad: Array, wanted: Sequence[bool]
    ) -> tuple[Primitive, Leaves, Sequence[Shape]] | None:
        """A call that gives the leading inputs' gradients at once, but has no derivative itself."""
        return None


class FirstOrder(Primitive):
    """A kernel, such as a fused gradient, that is used only where nothing differentiates it."""

    def jvp(self, xp: Backend, saved: Saved, tangents: Leaves) -> Array:
        raise NotImplementedError(f"{type(self).__name__} has no derivative")

    def vjp(self, xp: Backend, saved: Saved, grad: Array, wanted: Sequence[bool]) -> Leaves:
        raise NotImplementedError(f"{type(self).__name__} has no derivative")


class Remap(Primitive):
    """Moves and sums along the middle axis of an input read as `[outer, sources, inner]`."""

    def __init__(self, plan: _core.Remap, outer: int, inner: int) -> None:
        self.plan, self.outer, self.inner = plan, outer, inner

    def kernel(self) -> _core.Kernel:
        return self.plan.kernel(self.outer, self.inner)

    def batched(self, size: int) -> Primitive:
        return Remap(self.plan, size * self.outer, self.inner)

    def jvp(self, xp: Backend, saved: Saved, tangents: Leaves) -> Array:
        return xp.call(self, tangents, saved.output_shape)

    def vjp(self, xp: Backend, saved: Saved, grad: Array, wanted: Sequence[bool]) -> Leaves:
        adjoint = Remap(self.plan.transposed(), self.outer, self.inner)
        return [xp.call(adjoint, [grad], saved.input_shapes[0])]


class Product(Primitive):
    """The operand `omit` of a form in `a` (0), `x` (1) and `y` (2), from the other two in order.

    Any further inputs are constants that every derivative shares.
    """

    keeps_inputs = True

    def __init__(self, plan: Any, omit: int) -> None:
        self.plan, self.omit = plan, omit

    def kernel(self) -> _core.Kernel:
        kernel: _core.Kernel = self.plan.kernel(self.omit)
        return kernel

    def gradients(self) -> Primitive:
        return ProductGradients(self.plan)

    def jvp(self, xp: Backend, saved: Saved, tangents: Leaves) -> Array:
        first, second, *constants = saved.inputs
        total = None
        for pair in ((tangents[0], second), (first, tangents[1])):
            if pair[0] is not None and pair[1] is not None:
                term = xp.call(self, [*pair, *constants], saved.output_shape)
                total = term if total is None else total + term
        return total

    def vjp(self, xp: Backend, saved: Saved, grad: Array, wanted: Sequence[bool]) -> Leaves:
        roles = [role for role in range(3) if role != self.omit]
        grads: list[Array] = [None] * len(saved.inputs)
        for side, role in enumerate(roles):
            if wanted[side]:
                other = xp.adjoint(saved.inputs[1 - side])
                pair = (other, grad) if roles[1 - side] < self.omit else (grad, other)
                product = type(self)(self.plan, role)
                grads[side] = xp.call(product, [*pair, *saved.inputs[2:]], saved.input_shapes[side])
        return grads

    def fused_vjp(
        self, xp: Backend, saved: Saved, grad: Array, wanted: Sequence[bool]
    ) -> tuple[Primitive, Leaves, Sequence[Shape]] | None:
        if self.omit != 2 or not (wanted[0] and wanted[1]) or self.plan.has_selectors:
            return None
        a, x, *constants = saved.inputs
        arrays = [xp.adjoint(a), xp.adjoint(x), grad, *constants]
        return self.gradients(), arrays, saved.input_shapes[:2]


class ProductGradients(FirstOrder):
    """The gradients of `a` and `x` from `a`, `x` and the gradient of `y`, in one pass."""

    def __init__(self, plan: Any) -> None:
        self.plan = plan

    def kernel(self) -> _core.Kernel:
        kernel: _core.Kernel = self.plan.gradients()
        return kernel


class Softmax(Primitive):
    """`softmax`, `log_softmax` or `logsumexp` over segments of the last axis but one."""

    def __init__(self, plan: _core.Segments, kind: str) -> None:
        self.plan, self.kind = plan, kind
        self.keeps_inputs = kind == "logsumexp"
        self.keeps_output = not self.keeps_inputs

    def kernel(self) -> _core.Kernel:
        return self.plan.kernel(self.kind)

    def _probabilities(self, xp: Backend, saved: Saved) -> Array:
        if self.kind == "logsumexp":
            return xp.call(Softmax(self.plan, "softmax"), saved.inputs, saved.input_shapes[0])
        return saved.output if self.kind == "softmax" else xp.module.exp(saved.output)

    def _remap(self, xp: Backend, plan: _core.Remap, array: Array, size: int) -> Array:
        *lead, _, inner = map(int, array.shape)
        return xp.call(Remap(plan, math.prod(lead), inner), [array], (*lead, size, inner))

    def _sum(self, xp: Backend, entries: Array) -> Array:
        return self._remap(xp, self.plan.sums(), entries, self.plan.count)

    def _spread(self, xp: Backend, saved: Saved, totals: Array) -> Array:
        return self._remap(xp, self.plan.sums().transposed(), totals, saved.input_shapes[0][-2])

    def jvp(self, xp: Backend, saved: Saved, tangents: Leaves) -> Array:
        probabilities = self._probabilities(xp, saved)
        mean = self._sum(xp, probabilities * tangents[0])
        if self.kind == "logsumexp":
            return mean
        centred = tangents[0] - self._spread(xp, saved, mean)
        return probabilities * centred if self.kind == "softmax" else centred

    def vjp(self, xp: Backend, saved: Saved, grad: Array, wanted: Sequence[bool]) -> Leaves:
        if self.kind == "softmax":
            return [self.jvp(xp, saved, [grad])]
        totals = grad if self.kind == "logsumexp" else self._sum(xp, grad)
        shares = self._probabilities(xp, saved) * self._spread(xp, saved, totals)
        return [shares if self.kind == "logsumexp" else grad - shares]

    def fused_vjp(
        self, xp: Backend, saved: Saved, grad: Array, wanted: Sequence[bool]
    ) -> tuple[Primitive, Leaves, Sequence[Shape]] | None:
        if self.kind != "softmax":
            return None
        return SoftmaxGradient(self.plan), [saved.output, grad], saved.input_shapes


class SoftmaxGradient(FirstOrder):
    """The gradient of a softmax from its result and that result's gradient, in one pass."""

    def __init__(self, plan: _core.Segments) -> None:
        self.plan = plan

    def kernel(self) -> _core.Kernel:
        return self.plan.gradient()
