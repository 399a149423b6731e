"""All in this process that holds a model's layers or weights, while those change."""

from __future__ import annotations

import gc
from collections import Counter
from collections.abc import Iterable
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from .._tensor.base import array_of
from .._tensor.tensor import SparseTensor
from . import _encoder, _holders


class Surroundings:
    """The optimisers, wrappers, exported copies and other modules around a model."""

    def __init__(self, operation: str, model: torch.nn.Module) -> None:
        self._operation, self._places = operation, _addresses(model.modules())
        self._look(model)
        if any(id(x) in self._tied or id(x) in self._laid_out for x in model.parameters()):
            # What has been deleted stays visible until it is collected.
            del self._modules, self._optimizers, self._copies
            gc.collect()
            self._look(model)

    def _look(self, model: torch.nn.Module) -> None:
        found = _holders.live(torch.nn.Module, torch.optim.Optimizer, torch.export.ExportedProgram)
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
        # An export shares the parameters of its model, and keeps what they were.
        self._copies = [table for table in tables if id(table) not in own]
        known = own | set(map(id, self._copies))
        others = [m._parameters for m in self._modules if id(m._parameters) not in known]
        self._tied = {id(x) for table in others for x in table.values()}
        wrappers = [m for m in self._modules if isinstance(m, DistributedDataParallel)]
        self._laid_out = {id(x) for wrapper in wrappers for x in wrapper.parameters()}
        for optimizer in self._optimizers:
            if getattr(optimizer, "parameters_as_bucket_view", False):
                self._laid_out.update(id(x) for g in optimizer.param_groups for x in g["params"])

    def is_tied(self, weight: torch.Tensor) -> bool:
        is_shared = weight.numel() > 0 and self._places[weight.data_ptr()] > 1
        return is_shared or id(weight) in self._tied

    def require_unwrapped(self, weights: Iterable[torch.Tensor]) -> None:
        """Distributed training has laid out its messages by the shapes of the parameters."""
        if any(id(weight) in self._laid_out for weight in weights):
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
        mover = _holders.ByPosition(old, new if isinstance(new, SparseTensor) else None)
        trainers = _holders.groups_with(self._optimizers, parameter)
        _holders.carry(trainers, parameter, mover, values.ndim)
        grad = None if parameter.grad is None else mover(parameter.grad)
        _holders.replace(parameter, values, grad)
        return trainers

    def follow_encoders(self, layers: Iterable[torch.nn.Module]) -> None:
        changed = set(layers)
        for encoder in self._modules:
            is_encoder = isinstance(encoder, torch.nn.TransformerEncoder)
            if is_encoder and not changed.isdisjoint(encoder.modules()):
                _encoder.follow(encoder)


def _addresses(modules: Iterable[torch.nn.Module]) -> Counter[int]:
    """For each address, how many parameters and buffers start there."""
    tensors: list[Any] = [
        tensor
        for part in modules
        for tensor in (*part._parameters.values(), *part._buffers.values())
        if type(tensor) in (torch.Tensor, torch.nn.Parameter)
    ]
    return Counter(x.data_ptr() for x in tensors if x.layout == torch.strided)
