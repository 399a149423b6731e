"""Batches of sparse samples for PyTorch's `DataLoader`, whichever framework their values have."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from ._functions import stack
from ._tensor import SparseTensor

MODULE = "torch.utils.data._utils.collate"
"""Where the table lives that the documentation of `default_collate` says to extend."""


def _stacked(samples: Sequence[Any], *, collate_fn_map: Any = None) -> SparseTensor:
    """As with dense samples, the batch has PyTorch's values."""
    return stack(
        sample.to_backend("torch") if isinstance(sample, SparseTensor) else sample
        for sample in samples
    )


def register() -> None:
    sys.modules[MODULE].default_collate_fn_map[SparseTensor] = _stacked
