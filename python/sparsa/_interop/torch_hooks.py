"""Registers Sparsa's types with PyTorch, whichever framework a tensor's values belong to."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
import wrapt

from .._backends.base import is_compiling
from .._backends.select import backend_named
from .._backends.torch import private
from .._engine.pattern import Pattern, with_id
from .._tensor import rows
from .._tensor.constructors import Assembly
from .._tensor.factorization import Factorization
from .._tensor.functions import stack
from .._tensor.tensor import SparseTensor
from . import structure, torch_masked, torch_outputs


def _stacked(samples: Sequence[Any], *, collate_fn_map: Any = None) -> SparseTensor:
    """Collates a `DataLoader`'s batch. As with dense samples, the values become PyTorch's."""
    together = rows.taken_together(samples)
    if together is not None:
        return together.to_backend("torch")
    return stack(
        sample.to_backend("torch") if isinstance(sample, SparseTensor) else sample
        for sample in samples
    )


@private.constant_while_compiling
def _text_of(id: str) -> str:
    return structure.text_of(with_id(id))


@private.constant_while_compiling
def _pattern_of(text: str) -> Pattern:
    return structure.pattern_of(text)


def _flatten(tensor: SparseTensor) -> tuple[list[Any], Any]:
    leaves, (pattern, batch, dense) = structure.flatten(tensor)
    # A strict export allows only built-in constants in the tree structure of its outputs.
    is_exported = is_compiling() and private.is_exporting()
    return leaves, (_text_of(pattern._id) if is_exported else pattern, batch, dense)


def _plain(context: Any) -> structure.Context:
    pattern, batch, dense = context
    return _pattern_of(pattern) if isinstance(pattern, str) else pattern, batch, dense


def _flatten_with_keys(tensor: SparseTensor) -> tuple[list[Any], Any]:
    return [(private.GetAttrKey("_array"), tensor._array)], _flatten(tensor)[1]


def register() -> None:
    # The backend registers the operator, which an exported graph needs.
    backend_named("torch")
    private.register_pytree_node(
        SparseTensor,
        _flatten,
        lambda leaves, context: structure.unflatten(_plain(context), leaves),
        serialized_type_name=structure.NAME,
        to_dumpable_context=lambda context: structure.dumps(_plain(context)),
        from_dumpable_context=structure.loads,
        flatten_with_keys_fn=_flatten_with_keys,
    )
    for kind, name in structure.PREPARED.items():
        private.register_pytree_node(
            kind,
            kind._flatten,
            lambda children, settings, kind=kind: kind._unflatten(settings, children),
            serialized_type_name=name,
            to_dumpable_context=structure.dumps_settings,
            from_dumpable_context=structure.loads_settings,
            flatten_with_keys_fn=lambda own: (
                [(private.GetAttrKey(leaf), getattr(own, leaf)) for leaf in own._LEAVES],
                own._settings,
            ),
        )
    torch_outputs.show_to_searches(SparseTensor, "_array")
    torch_outputs.show_to_searches(Factorization, "_matrix")
    # The documentation of `default_collate` says to extend this table.
    private.collate_functions.update(dict.fromkeys([SparseTensor, rows.PendingRow], _stacked))
    # These classes validate their state, which is plain data, so `torch.load` may unpickle them.
    # A layout is pickled as a call of `str`.
    torch.serialization.add_safe_globals(
        [Assembly, *structure.PREPARED, Pattern, SparseTensor, str]
    )
    torch_masked.register()
    wrapt.register_post_import_hook(lambda module: private.patch_dynamo(), private.DYNAMO)
