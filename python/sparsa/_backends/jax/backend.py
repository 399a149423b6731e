"""The JAX backend, assembled from its parts."""

from __future__ import annotations

from ... import _core
from .. import portable
from ..base import Array, Leaves, Ran
from ..interfaces import Backend, Dispatcher
from . import primitive, private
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


class JaxBackend(JaxArrays, Backend):
    dispatcher = JaxDispatcher()
    autodiff = JaxAutodiff()
    tracing = JaxTracing()
    detector = JaxDetector()


BACKEND = JaxBackend()
