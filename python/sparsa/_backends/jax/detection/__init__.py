"""Detecting the sparsity pattern of a Jacobian in JAX."""

from __future__ import annotations

from collections.abc import Callable

from .... import _core
from ...base import Array, Leaves
from ...detection import Report
from ...interfaces import Detector
from . import interpreter


class JaxDetector(Detector):
    def detect(
        self, f: Callable[[Array, Leaves], Array], x: Array, others: Leaves, report: Report
    ) -> _core.Pattern:
        return interpreter.detect(f, x, others, report)
