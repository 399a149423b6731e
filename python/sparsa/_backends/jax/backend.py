"""The JAX backend, assembled from its parts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ... import _core
from .. import portable
from ..base import Array, Leaves, Ran
from ..interfaces import Backend, Dispatcher
from . import execution, primitive, private
from .arrays import ARRAYS, JaxArrays
from .autodiff import JaxAutodiff
from .detection import JaxDetector
from .tracing import JaxTracing


class JaxDispatcher(Dispatcher):
    def run(self, call: _core.Call, arrays: Leaves, residuals: Array = None) -> Ran:
        # XLA can fuse and shard its own operations.
        if not call.is_sparse or (call.inlined_when_traced and private.concrete(arrays[0]) is None):
            return portable.run(ARRAYS, call, arrays), None
        return primitive.bind(call, arrays, residuals, keep=call.keeps_state)

    def fast_path(
        self, name: str | None, operands: Sequence[Any], arguments: dict[str, Any], mask: Any
    ) -> Any:
        # Binding a primitive and placing its result cost ten times as much as a small kernel.
        return None if name is None else execution.directly(name, operands, arguments, mask)


class JaxBackend(JaxArrays, Backend):
    dispatcher = JaxDispatcher()
    autodiff = JaxAutodiff()
    tracing = JaxTracing()
    detector = JaxDetector()


BACKEND = JaxBackend()
