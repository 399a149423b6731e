"""PyTorch behind the backend interface."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from ... import _core
from .. import portable
from ..base import Array, Backend, Leaves, Pullback, Ran, Shape, is_compiling, seed_bytes
from ..detection import Report
from . import autograd, captures, detection, kernel, operator, private, repair, tables, transforms
from .arrays import TorchArrays


def _refuse_strict_export(operation: str) -> None:
    if torch.compiler.is_dynamo_compiling() and private.is_exporting():
        raise TypeError(
            f"{operation}: a strict export would lose what reverse mode saves; pass `strict=False`"
        )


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
        # Inside an `autograd.Function` the general route checks what autograd cannot track.
        if not (private.forward_gradients_are_enabled() or torch.is_inference_mode_enabled()):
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
                return call, autograd.record((call, outputs, residuals, False), *tensors)[0]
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

    def mapped_axis(self, array: Array) -> int:
        if is_compiling():
            from .dynamo import mapped_axis

            return mapped_axis(array)
        return private.peeled(array)[1] or 0

    def maps_to_inner_axis(self) -> bool:
        return any(private.out_dims_being_applied())

    def adjoint(self, array: Array) -> Array:
        return autograd.adjoint(array)

    def vjp(self, f: Callable[..., Leaves], primals: Leaves) -> tuple[Leaves, Pullback]:
        if private.is_exporting():
            raise TypeError("vjp: torch.export would lose what reverse mode saves for the way back")
        # The ends of the recorded graph outlive their transform, which no compiled graph allows.
        outputs, pullback = private.hidden_from_compiler(transforms.vjp)(f, primals)
        return outputs, lambda cotangents: private.hidden_from_compiler(pullback)(cotangents)

    def jvp(self, f: Callable[..., Leaves], primals: Leaves, tangents: Leaves) -> Leaves:
        return transforms.jvp(f, primals, tangents)

    has_sound_forward_mode = False

    def repaired(self, f: Callable[[Array], Array]) -> Callable[[Array], Array]:
        return repair.repaired(f)

    def can_detect(self) -> bool:
        return not private.is_intercepted()

    def digest(self, f: Callable[[Array, Leaves], Array], x: Array, others: Leaves) -> bytes:
        return captures.digest(f, x, others)

    def trains_a_constant(self, report: Report, f: Callable[[], Array]) -> bool:
        return captures.trains_a_constant(report, f)

    def detect(
        self, f: Callable[[Array, Leaves], Array], x: Array, others: Leaves, report: Report
    ) -> _core.Pattern:
        return detection.detect(f, x, others, report)

    def gradient(self, f: Callable[[Array], Array]) -> Callable[[Array], Array]:
        _refuse_strict_export("hessian")
        return transforms.gradient(f)

    def products(
        self, f: Callable[[Array], Array], x: Array, reverse: bool, plainly: bool
    ) -> Callable[[Array], Array]:
        if reverse:
            _refuse_strict_export("jacobian")
        if torch.compiler.is_dynamo_compiling() or not private.is_exporting():
            return transforms.products(f, x, reverse, plainly)
        return transforms.exported_products(f, x, reverse, plainly)

    def constant(self, shape: Shape, value: float, like: Array, dtype: str) -> Array:
        return torch.full(shape, value, dtype=getattr(torch, dtype), device=like.device)

    def random_rewinder(self, like: Array) -> Callable[[], None]:
        generator = (
            torch.cuda.default_generators[like.device.index]
            if like.is_cuda
            else torch.default_generator
        )
        with private.unobserved():
            state = generator.get_state()

        def rewind() -> None:
            generator.set_state(state)

        return rewind

    def is_concrete(self, array: Array) -> bool:
        inner = private.without_transforms(array)
        return inner.ndim == array.ndim and operator.is_direct([inner]) and not inner.is_meta

    def unbatched(self, array: Array) -> Array:
        inner = private.without_transforms(array)
        return inner if operator.is_direct([inner]) and not inner.is_meta else None

    def iterate_in_graph(
        self, proceeds: Callable[[Any], Array], step: Callable[[Any], Any], state: Any, count: int
    ) -> Any:
        # PyTorch's own loops and branches take no transform of `torch.func`.
        for _ in range(count):
            state = step(state)
        return state

    def keep_in_graph(self, number: Array) -> None:
        private.assert_in_graph(number != 0, "jacobian: the check of the pattern has failed")

    def iterate(
        self, proceeds: Callable[[Any], Array], step: Callable[[Any], Any], state: Any
    ) -> Any:
        if private.is_exporting():
            raise TypeError(
                "root: torch.export cannot hold a loop that ends by its values; write a fixed "
                "number of Newton's steps with `jacobian` and `solve`"
            )
        while True:
            # The number of steps has no bearing on a pattern that is being detected.
            with private.without_dispatch():
                if not private.without_transforms(proceeds(state)).any():
                    return state
            state = step(state)


BACKEND = TorchBackend()

_core.share_openmp(private.LIBRARY)
