"""What PyTorch is told as soon as it is imported, whichever framework a tensor's values have."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ._build import Assembly
from ._functions import stack
from ._imports import is_supported
from ._pattern import Pattern
from ._tensor import SparseTensor


def _stacked(samples: Sequence[Any], *, collate_fn_map: Any = None) -> SparseTensor:
    """A `DataLoader`'s batch. As with dense samples, it has PyTorch's values."""
    return stack(
        sample.to_backend("torch") if isinstance(sample, SparseTensor) else sample
        for sample in samples
    )


def register() -> None:
    if not is_supported("torch"):
        return
    import torch

    # The documentation of `default_collate` says to extend this table.
    from torch.utils.data._utils.collate import default_collate_fn_map

    default_collate_fn_map[SparseTensor] = _stacked
    # Their state is plain data that they validate, so `torch.load` can admit them.
    torch.serialization.add_safe_globals([Assembly, Pattern, SparseTensor])
