"""Traced and batched tensors of PyTorch, and control flow in its graphs."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import torch

from ..base import Array, Shape, is_compiling
from ..interfaces import Tracing
from . import custom_op, private


class TorchTracing(Tracing):
    def is_symbolic(self, shapes: Iterable[Shape]) -> bool:
        return private.is_intercepted() and any(
            isinstance(size, torch.SymInt) for shape in shapes for size in shape
        )

    def is_concrete(self, array: Array) -> bool:
        inner = private.without_transforms(array)
        return inner.ndim == array.ndim and custom_op.is_direct([inner]) and not inner.is_meta

    def unbatched(self, array: Array) -> Array:
        inner = private.without_transforms(array)
        return inner if custom_op.is_direct([inner]) and not inner.is_meta else None

    def mapped_axis(self, array: Array) -> int:
        if is_compiling():
            from .dynamo import mapped_axis

            return mapped_axis(array)
        return private.unwrap_once(array)[1] or 0

    def maps_to_inner_axis(self) -> bool:
        return any(private.out_dims_being_applied())

    def iterate(
        self, proceeds: Callable[[Any], Array], step: Callable[[Any], Any], state: Any
    ) -> Any:
        if private.is_exporting():
            raise TypeError(
                "least_squares, root: torch.export cannot hold a loop that ends by its values; "
                "write a fixed number of steps with `jacobian` and `solve`"
            )
        while True:
            # The number of steps has no bearing on a pattern that is being detected.
            with private.without_dispatch():
                if not private.without_transforms(proceeds(state)).any():
                    return state
            state = step(state)

    def iterate_in_graph(
        self, proceeds: Callable[[Any], Array], step: Callable[[Any], Any], state: Any, count: int
    ) -> Any:
        # PyTorch's own `while_loop` and `cond` do not support the transforms of `torch.func`.
        for _ in range(count):
            state = step(state)
        return state

    def count_custom_rules(self) -> int:
        if not torch.compiler.is_dynamo_compiling():
            return 0
        from .traced_functions import count_functions

        return count_functions()

    def keep_in_graph(self, number: Array) -> None:
        private.assert_in_graph(number != 0, "jacobian: the check of the pattern has failed")
