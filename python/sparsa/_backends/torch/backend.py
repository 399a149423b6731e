"""PyTorch behind the backend interface."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from ... import _core
from .. import portable
from ..base import Array, Backend, Leaves, Pullback, Ran, Shape, is_compiling, seed_bytes
from . import autograd, kernel, private, tables, transforms
from .arrays import TorchArrays


class TorchBackend(TorchArrays, Backend):
    def threads(self) -> int:
        return torch.get_num_threads()

    def is_symbolic(self, shapes: Iterable[Shape]) -> bool:
        return private.is_intercepted() and any(
            isinstance(size, torch.SymInt) for shape in shapes for size in shape
        )

    def run(self, call: _core.Call, arrays: Leaves, residuals: Array = None) -> Ran:
        return autograd.run(call, arrays, residuals)

    def shortcut(
        self, name: str, operands: Sequence[Any], args: tuple[Any, ...], mask: Any
    ) -> tuple[_core.Call, Array] | None:
        # On a small matrix the general route costs more than the kernel.
        native = kernel.unwatched()
        if native is None:
            return None
        found = native.apply(name, operands, args, mask, torch.get_num_threads())
        if found is None:
            return None
        call, tensors, ran = found
        if ran is None:
            return call, portable.viewed(self, call, tensors)[0]
        outputs, left = ran
        for tensor in tensors:
            if tensor.requires_grad and torch.is_grad_enabled():
                residuals = None if left is None else torch.from_numpy(left)
                return call, autograd.record((call, outputs, residuals), *tensors)[0]
        return call, outputs[0]

    def random_bytes(self, operation: str, seed: Any, like: Array) -> Array:
        if seed is None:
            return torch.randint(256, (8,), dtype=torch.uint8, device=like.device)
        return torch.tensor(seed_bytes(operation, seed), dtype=torch.uint8, device=like.device)

    def takes_sparse_gradients(self, operation: str) -> bool:
        if private.is_exporting() or private.in_transform() or private.in_forward_mode():
            return False
        return is_compiling() or not (private.is_intercepted() and private.is_recorded())

    def slices(self, table: Array, axis: int, positions: Any) -> Array:
        return tables.slices(table, axis, torch.from_numpy(positions).to(table.device))

    def detach(self, array: Array) -> Array:
        return array.detach()

    def has_derivative(self, array: Array) -> bool:
        return private.has_derivative(array)

    def adjoint(self, array: Array) -> Array:
        return autograd.adjoint(array)

    def vjp(self, f: Callable[..., Leaves], primals: Leaves) -> tuple[Leaves, Pullback]:
        # The ends of the recorded graph outlive their transform, which no compiled graph allows.
        outputs, pullback = private.hidden_from_compiler(transforms.vjp)(f, primals)
        return outputs, lambda cotangents: private.hidden_from_compiler(pullback)(cotangents)

    def jvp(self, f: Callable[..., Leaves], primals: Leaves, tangents: Leaves) -> Leaves:
        return transforms.jvp(f, primals, tangents)


BACKEND = TorchBackend()

_core.share_openmp(private.LIBRARY)
