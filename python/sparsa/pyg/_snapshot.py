"""A layer's state before a call, so that the call can be repeated as if it had not run."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .._backends.torch.storage import PLAIN


def dense_tensors(x: Any) -> list[Tensor]:
    """The ordinary dense tensors in nested sequences."""
    if isinstance(x, (tuple, list)):
        return [tensor for item in x for tensor in dense_tensors(item)]
    return [x] if type(x) in PLAIN and x.layout == torch.strided else []


def memory_of(tensors: Any) -> set[int]:
    """The addresses of the storages of a tensor, or of those in a sequence."""
    return {x.untyped_storage().data_ptr() for x in dense_tensors(tensors)}


def _random_state(device: torch.device) -> Any:
    """The state of a device's own generator. It cannot be read while a CUDA graph is captured."""
    if device.type == "cpu" or (device.type == "cuda" and torch.cuda.is_current_stream_capturing()):
        return None
    return torch.get_device_module(device).get_rng_state(device)


class Snapshot:
    """PyTorch's random state, and the attributes of a module and of all modules in it.

    Of an attribute that is a list, dictionary, generator or tensor, it also covers the contents.
    """

    def __init__(self, module: torch.nn.Module, device: torch.device) -> None:
        own = [vars(part) for part in module.modules()]
        found = [x for attributes in own for x in attributes.values()]
        # Parameters and buffers are in dictionaries.
        tables = [x for x in found if type(x) is dict]
        self.values = found + [x for table in tables for x in table.values()]
        """The attributes, and the values of those that are dictionaries."""
        self._tables = [(x, x.copy()) for x in own + tables]
        self._lists = [(x, len(x)) for x in found if type(x) is list]
        generators = [torch.default_generator, *[x for x in found if type(x) is torch.Generator]]
        self._generators = [(x, x.get_state()) for x in generators]
        self._device, self._device_state = device, _random_state(device)
        self._tensors: list[tuple[Tensor, Tensor]] = []

    def keep(self, targets: list[Tensor]) -> None:
        """Copies those of the tensors that belong to the modules, before they are written to."""
        memory = memory_of([x for x in self.values if type(x) in PLAIN])
        self._tensors += [(x, x.detach().clone()) for x in targets if memory_of(x) <= memory]

    def restore(self) -> None:
        for table, earlier in self._tables:
            table.clear()
            table.update(earlier)
        for items, length in self._lists:
            del items[length:]
        for generator, state in self._generators:
            generator.set_state(state)
        if self._device_state is not None:
            torch.get_device_module(self._device).set_rng_state(self._device_state, self._device)
        for tensor, values in reversed(self._tensors):
            tensor.data.copy_(values)
