"""The derivatives of a root under plain autograd, with all their work left to the backward pass.

As in the core's `newton/refinement.rs`, each of a few Newton steps makes one more order exact. Here
a step has the value zero. Its Jacobian is never formed: products with it come from the recorded
graph of the residual, so they hold even if what the function captures has changed since.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ... import _core
from ..base import Array
from ..interfaces import Solve

Tensor = torch.Tensor


class _Jacobian:
    """The Jacobian of `residual` in `x`, as a constant."""

    def __init__(self, residual: Tensor, x: Tensor, solve: Solve) -> None:
        self.residual, self.x, self.solve = residual, x, solve

    def pulled(self, cotangent: Tensor, create_graph: bool = False) -> Tensor:
        """`Jᵀ cotangent`."""
        options = {"retain_graph": True, "create_graph": create_graph, "materialize_grads": True}
        return torch.autograd.grad(self.residual, self.x, cotangent, **options)[0]

    def solved(self, b: Tensor, adjoint: bool) -> Array:
        if adjoint:
            return self.solve(self.pulled, b, True)
        with torch.enable_grad():
            seed = torch.zeros_like(b, requires_grad=True)
            image = self.pulled(seed, True)
        return self.solve(lambda v: torch.autograd.grad(image, seed, v, True)[0], b, False)


class _Inverse(torch.autograd.Function):
    """`J⁻¹ b`, or `J⁻ᵀ b`."""

    @staticmethod
    def forward(ctx: Any, b: Tensor, jacobian: _Jacobian, adjoint: bool) -> Array:
        ctx.jacobian, ctx.adjoint = jacobian, adjoint
        return jacobian.solved(b.detach(), adjoint)

    @staticmethod
    def backward(ctx: Any, given: Tensor) -> tuple[Tensor | None, ...]:
        return _Inverse.apply(given, ctx.jacobian, not ctx.adjoint), None, None


class _Step(torch.autograd.Function):
    """`x − J⁻¹ residual`, where the residual counts as zero and has read `x` through `view`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, residual: Tensor, view: list[Tensor], solve: Solve) -> Tensor:
        ctx.set_materialize_grads(False)
        ctx.jacobian = _Jacobian(residual, view[0], solve)
        return x.clone()

    @staticmethod
    def backward(ctx: Any, given: Tensor | None) -> tuple[Tensor | None, ...]:
        if given is None or not (given.requires_grad or given.any()):
            return None, None, None, None
        solution = _Inverse.apply(given, ctx.jacobian, True)
        # This product cancels the residual's own exactly, so earlier steps solve nothing.
        direct = given if torch.is_grad_enabled() else ctx.jacobian.pulled(solution)
        return direct, -solution, None, None


def deferred_root(f: Callable[[Tensor], Tensor], x: Tensor, solve: Solve) -> Tensor:
    """See `Autodiff.deferred_root`."""
    for _ in range(_core.ROOT_ORDER):
        view = x.view_as(x) if x.requires_grad else x.detach().requires_grad_()
        x = _Step.apply(x, f(view), [view], solve)
    return x
