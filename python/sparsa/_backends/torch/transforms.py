"""`vjp` and `jvp` on flat lists of tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ..base import Leaves, Pullback


def vjp(f: Callable[..., Leaves], primals: Leaves) -> tuple[Leaves, Pullback]:
    # The pullback of `torch.func.vjp` needs a cotangent for every output, and a zero still runs
    # its branch, where it may meet an infinity. So we keep the graph's ends and choose among them.
    ends: list[Leaves] = []

    def recorded(*inputs: torch.Tensor) -> tuple[torch.Tensor, Leaves]:
        ends.extend([inputs, f(*inputs)])
        return torch.zeros(()), list(ends[1])

    outputs: Any = torch.func.vjp(recorded, *primals, has_aux=True)[-1]
    inputs, traced = ends

    def pullback(cotangents: Leaves) -> Leaves:
        used = [
            k for k, given in enumerate(cotangents) if given is not None and traced[k].requires_grad
        ]
        grads: Leaves = [None] * len(inputs)
        if used:
            grads = torch.autograd.grad(
                [traced[k] for k in used],
                inputs,
                [cotangents[k] for k in used],
                retain_graph=True,
                create_graph=torch.is_grad_enabled(),
                allow_unused=True,
            )
        # An operation sheds the wrapper of the finished transform.
        return [
            torch.zeros_like(primal) if grad is None else grad.clone()
            for primal, grad in zip(primals, grads, strict=True)
        ]

    return outputs, pullback


def jvp(f: Callable[..., Leaves], primals: Leaves, tangents: Leaves) -> Leaves:
    # Forward mode refuses a primal whose elements share memory.
    whole = tuple(primal.contiguous() for primal in primals)
    derivatives: Leaves = torch.func.jvp(lambda *xs: list(f(*xs)), whole, tuple(tangents))[1]
    return derivatives
