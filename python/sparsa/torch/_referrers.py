"""Finds the objects that refer to a model's layers or weights, and updates them on a change."""

from __future__ import annotations

import gc
from collections import Counter
from collections.abc import Iterable
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from .._tensor.base import array_of
from .._tensor.tensor import SparseTensor
from . import _encoder, _replace


class Referrers:
    """The optimisers, wrappers, exported programs and other modules that refer to a model."""

    def __init__(self, operation: str, model: torch.nn.Module) -> None:
        self._operation, self._address_counts = operation, _addresses(model.modules())
        self._search(model)
        if any(id(x) in self._tied or id(x) in self._in_buckets for x in model.parameters()):
            # An object that the user has deleted is still found until it is collected.
            del self._modules, self._optimizers, self._copies
            gc.collect()
            self._search(model)

    def _search(self, model: torch.nn.Module) -> None:
        found = _replace.live_instances(
            torch.nn.Module, torch.optim.Optimizer, torch.export.ExportedProgram
        )
        self._optimizers = [x for x in found if isinstance(x, torch.optim.Optimizer)]
        # A constructor that has failed leaves an empty module.
        self._modules = [
            x for x in found if isinstance(x, torch.nn.Module) and "_modules" in vars(x)
        ]
        own = {id(m._parameters) for m in model.modules()}
        graphs = [m for m in self._modules if isinstance(m, torch.fx.GraphModule)]
        tables: list[Any] = [part._parameters for graph in graphs for part in graph.modules()]
        programs = [x for x in found if isinstance(x, torch.export.ExportedProgram)]
        tables += [getattr(program, "state_dict", {}) for program in programs]
        # An exported program shares the model's parameters, and must keep their old values.
        self._copies = [table for table in tables if id(table) not in own]
        known = own | set(map(id, self._copies))
        others = [m._parameters for m in self._modules if id(m._parameters) not in known]
        self._tied = {id(x) for table in others for x in table.values()}
        wrappers = [m for m in self._modules if isinstance(m, DistributedDataParallel)]
        self._in_buckets = {id(x) for wrapper in wrappers for x in wrapper.parameters()}
        for optimizer in self._optimizers:
            if getattr(optimizer, "parameters_as_bucket_view", False):
                self._in_buckets.update(id(x) for g in optimizer.param_groups for x in g["params"])

    def is_tied(self, weight: torch.Tensor) -> bool:
        is_shared = weight.numel() > 0 and self._address_counts[weight.data_ptr()] > 1
        return is_shared or id(weight) in self._tied

    def require_unwrapped(self, weights: Iterable[torch.Tensor]) -> None:
        """Raises if distributed training has already sized its buckets by one of `weights`."""
        if any(id(weight) in self._in_buckets for weight in weights):
            raise ValueError(
                f"{self._operation}: distributed training has laid out the weights; delete the "
                "DistributedDataParallel or ZeroRedundancyOptimizer first, and make it again"
            )

    def move(
        self, parameter: torch.Tensor, old: SparseTensor | None, new: SparseTensor | torch.Tensor
    ) -> list[tuple[Any, Any]]:
        """Gives `parameter` the values of `new`, and returns the optimisers that train it."""
        for table in self._copies:
            for name in [name for name, held in table.items() if held is parameter]:
                table[name] = torch.nn.Parameter(parameter.detach(), parameter.requires_grad)
        values = array_of(new)
        mover = _replace.ByPosition(old, new if isinstance(new, SparseTensor) else None)
        optimizer_groups = _replace.groups_with(self._optimizers, parameter)
        _replace.move_state(optimizer_groups, parameter, mover, values.ndim)
        grad = None if parameter.grad is None else mover(parameter.grad)
        _replace.replace(parameter, values, grad)
        return optimizer_groups

    def update_encoders(self, layers: Iterable[torch.nn.Module]) -> None:
        changed = set(layers)
        for encoder in self._modules:
            is_encoder = isinstance(encoder, torch.nn.TransformerEncoder)
            if is_encoder and not changed.isdisjoint(encoder.modules()):
                _encoder.update_hook(encoder)


def _addresses(modules: Iterable[torch.nn.Module]) -> Counter[int]:
    """For each address, how many parameters and buffers start there."""
    tensors: list[Any] = [
        tensor
        for part in modules
        for tensor in (*part._parameters.values(), *part._buffers.values())
        if type(tensor) in (torch.Tensor, torch.nn.Parameter)
    ]
    return Counter(x.data_ptr() for x in tensors if x.layout == torch.strided)
