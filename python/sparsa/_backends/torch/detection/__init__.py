"""Detecting the sparsity pattern of a Jacobian in PyTorch."""

from __future__ import annotations

from collections.abc import Callable

from .... import _core
from ...base import Array, Leaves
from ...detection import Report
from ...interfaces import Detector
from .. import private
from . import captures, trace


class TorchDetector(Detector):
    def detect(
        self, f: Callable[[Array, Leaves], Array], x: Array, others: Leaves, report: Report
    ) -> _core.Pattern:
        private.DETECTION.check()
        return trace.detect(f, x, others, report)

    def can_detect(self) -> bool:
        return not private.is_intercepted()

    def digest(self, f: Callable[[Array, Leaves], Array], x: Array, others: Leaves) -> bytes:
        private.DETECTION.check()
        return captures.digest(f, x, others)

    def trains_a_constant(self, report: Report, f: Callable[[], Array]) -> bool:
        return captures.trains_a_constant(report, f)
