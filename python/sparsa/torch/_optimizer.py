"""AdamW for dense and row-sparse gradients together."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from typing import Any

import torch
from torch.optim.adamw import adamw

from .._backends.base import uncompiled
from .._backends.torch import tables

_VERSION = 1
_AVERAGES = ("exp_avg", "exp_avg_sq")


class LazyAdamW(torch.optim.Optimizer):
    """`torch.optim.AdamW`, which also takes `torch.sparse` gradients.

    For a sparse gradient it updates and decays only the stored rows, of both the parameter and its
    moving averages. As in
    `SparseAdam`, the rows share one count of steps. The state of either optimiser loads into it.
    """

    def __init__(
        self,
        params: Any,
        lr: float | torch.Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        *,
        maximize: bool = False,
    ) -> None:
        settings = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, {**settings, "maximize": maximize, "sparsa_version": _VERSION})
        for group in self.param_groups:
            _check(group)

    def __setstate__(self, state: dict[str, Any]) -> None:
        for group in state["param_groups"]:
            if group.setdefault("sparsa_version", _VERSION) != _VERSION:
                raise ValueError(
                    f"LazyAdamW: the stored format version is {group['sparsa_version']!r}, but "
                    f"this Sparsa reads {_VERSION}"
                )
            # `SparseAdam` has no decay, and counts its steps in an integer.
            group.setdefault("weight_decay", 0.0)
            _check(group)
        for own in state["state"].values():
            if "step" in own:
                own["step"] = torch.tensor(float(own["step"]), dtype=torch.float32, device="cpu")
        super().__setstate__(state)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Takes one step. A `closure` computes the loss and its gradients, and returns the loss."""
        with torch.enable_grad():
            loss = None if closure is None else closure()
        pairs = [(p, g) for g in self.param_groups for p in g["params"] if p.grad is not None]
        for parameter, _ in pairs:
            if parameter.grad.layout not in (torch.strided, torch.sparse_coo) or (
                parameter.layout != torch.strided
            ):
                raise TypeError(
                    "LazyAdamW: a parameter must be dense, and its gradient dense or sparse COO; "
                    "`sparsa.torch.SparseParameter` trains a sparse tensor"
                )
        with torch.no_grad():
            for parameter, group in pairs:
                self._update(parameter, group)
        return loss

    def _update(self, parameter: Any, group: dict[str, Any]) -> None:
        state, grad = self.state[parameter], parameter.grad
        if not state:
            state["step"] = torch.zeros((), dtype=torch.float32, device="cpu")
            state.update({name: torch.zeros_like(parameter) for name in _AVERAGES})
        tensors = [parameter, *[state[name] for name in _AVERAGES]]
        if grad.is_sparse:
            _descend_rows(tensors, grad, state["step"], group)
        else:
            _descend(tensors, grad, state["step"], group)


@uncompiled
def _descend_rows(
    tensors: list[torch.Tensor], grad: torch.Tensor, step: torch.Tensor, group: Any
) -> None:
    numbers = [group["lr"], *group["betas"], group["eps"], group["weight_decay"], step.item() + 1]
    settings = [float(number) for number in numbers], bool(group["maximize"])
    if tables.adamw_rows(tensors, grad, *settings) or (
        grad.is_cpu and tables.adamw_rows(tensors, grad := grad.coalesce(), *settings)
    ):
        step.fill_(numbers[-1])
        return
    places, values = tables.with_totals(grad)
    parts = [table[places] for table in tensors]
    _descend(parts, values, step, group)
    for table, part in zip(tensors, parts, strict=True):
        table[places] = part


def _descend(
    tensors: list[torch.Tensor], grad: torch.Tensor, step: torch.Tensor, group: Any
) -> None:
    """PyTorch's own step, on a parameter and its averages."""
    adamw(
        [tensors[0]],
        [grad],
        [tensors[1]],
        [tensors[2]],
        [],
        [step],
        foreach=False,
        has_complex=grad.is_complex(),
        amsgrad=False,
        beta1=group["betas"][0],
        beta2=group["betas"][1],
        **{name: group[name] for name in ("lr", "weight_decay", "eps", "maximize")},
    )


def _check(group: dict[str, Any]) -> None:
    if group.get("amsgrad"):
        raise ValueError("LazyAdamW: amsgrad is set, but it is not supported")
    betas = group["betas"]
    if not isinstance(betas, (tuple, list)) or len(betas) != 2:
        raise TypeError(f"LazyAdamW: betas is {betas!r}, but two numbers are needed")
    limited = [(name, group[name], math.inf) for name in ("lr", "eps", "weight_decay")]
    for name, number, limit in [*limited, *[("a beta", beta, 1) for beta in betas]]:
        if not isinstance(number, (numbers.Real, torch.Tensor)):
            raise TypeError(f"LazyAdamW: {name} is {number!r}, but a number is needed")
        if not 0 <= float(number) < limit:
            raise ValueError(
                f"LazyAdamW: {name} is {number}, but it must be at least 0 and below {limit}"
            )
