"""The PyTorch backend, assembled from its parts."""

from __future__ import annotations

from ... import _core
from ..interfaces import Backend
from . import private
from .arrays import TorchArrays
from .autodiff import TorchAutodiff
from .detection import TorchDetector
from .dispatch import TorchDispatcher
from .tracing import TorchTracing


class TorchBackend(TorchArrays, Backend):
    dispatcher = TorchDispatcher()
    autodiff = TorchAutodiff()
    tracing = TorchTracing()
    detector = TorchDetector()


BACKEND = TorchBackend()

if private.NATIVE_LIBRARY is not None:
    _core.share_openmp(private.NATIVE_LIBRARY)
