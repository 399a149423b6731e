"""Gives a parameter the values of another pattern. This is the only code that does so.

The parameter stays the same object, so optimisers go on training it. Its gradient and their state
are rearranged by position.
"""

from __future__ import annotations

import gc
from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol

import torch

from .._backends.torch import private
from .._tensor.base import SHARED_GUARDS
from .._tensor.functions import sparse_mask
from .._tensor.tensor import SparseTensor
from ._collective import is_distributed


class Mover(Protocol):
    """Rearranges an array that is aligned with the old values, to align with the new ones."""

    def fits(self, array: torch.Tensor, values: torch.Tensor) -> bool:
        """Whether it can move `array`, which belongs to the old `values`."""

    def __call__(self, array: torch.Tensor, fresh: float = 0) -> torch.Tensor:
        """The moved array, with `fresh` at the positions that are new."""


def live_instances(*bases: type) -> list[Any]:
    """All instances of `bases`. There is no other way to find who refers to a parameter."""
    return [each for each in gc.get_objects() if issubclass(type(each), bases)]


def is_view(tensor: torch.Tensor) -> bool:
    """Whether `tensor` is a view of a larger array, such as a bucket of distributed training."""
    return type(tensor.data) is torch.Tensor and tensor.untyped_storage().nbytes() > tensor.nbytes


class _Outdated:
    """The guard of a tensor whose parameter has since taken another pattern."""

    def check(self, operation: str, tensor: object, differentiable: bool) -> None:
        raise ValueError(
            f"{operation}: the SparseParameter that returned this tensor has since been rewired, "
            "pruned or loaded; call it again in each step"
        )


def watch(values: torch.Tensor) -> None:
    """Lets `replace` invalidate the sparse tensors that are later created on `values`."""
    if type(values) is torch.nn.Parameter and SHARED_GUARDS not in values.__dict__:
        values.__dict__[SHARED_GUARDS] = []


def _refuse_earlier_graph(grads: object) -> None:
    raise RuntimeError(
        "backward: a parameter was modified by an inplace operation that changed its pattern; call "
        "`backward` before rewiring, loading or pruning"
    )


def replace(parameter: torch.Tensor, values: torch.Tensor, grad: torch.Tensor | None) -> None:
    """Sets the parameter's data to `values`, which belong to another pattern.

    They get new storage, so that an earlier `state_dict` keeps the values of its own pattern.
    """
    if values.is_inference() and not parameter.is_inference():
        with torch.inference_mode(False), torch.no_grad():
            return replace(parameter, values.clone(), None if grad is None else grad.clone())
    is_resized, old_grad = values.shape != parameter.shape, parameter.grad
    if not is_resized and (is_view(parameter) or type(parameter.data) is not torch.Tensor):
        parameter.data.copy_(values)
    else:
        # Distributed training has hooks on the node that accumulates the gradient.
        if is_resized or not is_distributed():
            parameter.grad = None
            private.retire_accumulator(parameter, _refuse_earlier_graph)
        parameter.data = values
    torch.autograd.graph.increment_version(parameter)
    vars(parameter).pop(SHARED_GUARDS, []).append(_Outdated())
    if grad is not None and old_grad is not None and not is_resized and is_view(old_grad):
        grad = old_grad.copy_(grad)
    parameter.grad = grad


class ByPosition(NamedTuple):
    """A `Mover` that matches two tensors by position. None stands for a dense tensor."""

    old: SparseTensor | None
    new: SparseTensor | None

    def fits(self, array: torch.Tensor, values: torch.Tensor) -> bool:
        return array.shape == values.shape

    def _taken(self, array: torch.Tensor) -> Any:
        source: Any = array if self.old is None else self.old._like(array)
        return source.to_dense() if self.new is None else sparse_mask(source, self.new).values()

    def __call__(self, array: torch.Tensor, fresh: float = 0) -> torch.Tensor:
        found: torch.Tensor = self._taken(array.detach()).contiguous()
        if fresh:
            return found.masked_fill(self._taken(torch.ones_like(array)) == 0, fresh)
        return found


def groups_with(
    optimizers: Iterable[Any], parameter: torch.Tensor
) -> list[tuple[Any, dict[str, Any]]]:
    """Each optimiser that trains `parameter`, with the settings of its group."""
    return [
        (optimizer, group)
        for optimizer in optimizers
        for group in getattr(optimizer, "param_groups", ())
        if any(each is parameter for each in group["params"])
    ]


def state_of(optimizer: Any, parameter: torch.Tensor) -> dict[str, Any] | None:
    # ZeroRedundancyOptimizer keeps this rank's share in an optimiser of its own.
    state: dict[str, Any] | None = getattr(optimizer, "optim", optimizer).state.get(parameter)
    return state


def move_state(
    optimizer_groups: Iterable[tuple[Any, dict[str, Any]]],
    parameter: torch.Tensor,
    mover: Mover,
    ndim: int,
) -> None:
    """Moves the optimisers' state; call it before `replace`. New positions start as at step 0.

    `ndim` is that of the new values. State that cannot be moved is reset.
    """
    moved: list[object] = []
    for optimizer, group in optimizer_groups:
        if isinstance(optimizer, torch.optim.LBFGS):
            # Its history describes the curvature of a function that is no longer the one minimised.
            private.restart_lbfgs(optimizer)
        state = state_of(optimizer, parameter)
        # A wrapper shares the state of the optimiser inside it.
        if state is None or any(state is each for each in moved):
            continue
        moved.append(state)
        fresh = {"sum": group.get("initial_accumulator_value", 0), "step_size": group.get("lr", 0)}
        arrays = {k: x for k, x in state.items() if isinstance(x, torch.Tensor) and x.ndim}
        # Adafactor's state has a different form for a matrix and for a vector.
        is_refactored = isinstance(optimizer, torch.optim.Adafactor) and ndim != parameter.ndim
        if is_refactored or not all(mover.fits(x, parameter) for x in arrays.values()):
            state.clear()
        else:
            state.update({k: mover(x, float(fresh.get(k, 0))) for k, x in arrays.items()})
