"""What PyTorch is told as soon as it is imported, whichever framework a tensor's values have."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
import wrapt

from .._backends.select import backend_named
from .._backends.torch import private
from .._engine.pattern import Pattern
from .._tensor.build import Assembly
from .._tensor.functions import stack
from .._tensor.tensor import SparseTensor
from . import structure


def _stacked(samples: Sequence[Any], *, collate_fn_map: Any = None) -> SparseTensor:
    """A `DataLoader`'s batch. As with dense samples, it has PyTorch's values."""
    return stack(
        sample.to_backend("torch") if isinstance(sample, SparseTensor) else sample
        for sample in samples
    )


def _flatten_with_keys(tensor: SparseTensor) -> tuple[list[Any], Any]:
    return [(private.GetAttrKey("_values"), tensor._values)], structure.flatten(tensor)[1]


def register() -> None:
    # The backend registers the operator, which an exported graph needs.
    backend_named("torch")
    private.register_pytree_node(
        SparseTensor,
        structure.flatten,
        lambda leaves, context: structure.unflatten(context, leaves),
        serialized_type_name=structure.NAME,
        to_dumpable_context=structure.dumps,
        from_dumpable_context=structure.loads,
        flatten_with_keys_fn=_flatten_with_keys,
    )
    # The documentation of `default_collate` says to extend this table.
    private.collate_functions[SparseTensor] = _stacked
    # Their state is plain data that they validate, so `torch.load` can admit them.
    torch.serialization.add_safe_globals([Assembly, Pattern, SparseTensor])
    wrapt.register_post_import_hook(lambda module: private.mend_compiler(), private.COMPILER)
