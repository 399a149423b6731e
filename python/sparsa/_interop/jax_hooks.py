"""Registers Sparsa's types with JAX."""

from __future__ import annotations

from typing import Any

import jax

from .._backends.select import backend_named
from .._tensor.tensor import SparseTensor
from . import structure


def _flatten_with_keys(tensor: SparseTensor) -> tuple[list[Any], Any]:
    # Checkpoints name a leaf by its key, so this key must never change.
    return [(jax.tree_util.GetAttrKey("_values"), tensor._array)], structure.flatten(tensor)[1]


def register() -> None:
    jax.tree_util.register_pytree_with_keys(
        SparseTensor, _flatten_with_keys, structure.unflatten, structure.flatten
    )
    # The backend registers the custom call, which an exported program needs.
    backend_named("jax")
    jax.export.register_pytree_node_serialization(
        SparseTensor,
        serialized_name=structure.NAME,
        serialize_auxdata=lambda context: structure.dumps(context).encode(),
        deserialize_auxdata=structure.loads,
    )
    for kind, name in structure.PREPARED.items():
        jax.tree_util.register_pytree_with_keys(
            kind,
            lambda own: (
                [(jax.tree_util.GetAttrKey(leaf), getattr(own, leaf)) for leaf in own._LEAVES],
                own._settings,
            ),
            kind._unflatten,
        )
        jax.export.register_pytree_node_serialization(
            kind,
            serialized_name=name,
            serialize_auxdata=lambda settings: structure.dumps_settings(settings).encode(),
            deserialize_auxdata=structure.loads_settings,
        )
