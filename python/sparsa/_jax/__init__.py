"""The JAX backend. `import sparsa` loads this module, so it does not import JAX itself."""

from __future__ import annotations

from typing import Any

from .._tensor import SparseTensor


def register_pytree() -> None:
    """Makes the values the one leaf of a `SparseTensor`."""
    from jax import tree_util

    key = tree_util.GetAttrKey("_values")

    def flatten(tensor: SparseTensor) -> tuple[list[Any], Any]:
        return [tensor._values], (tensor._pattern, tensor._batch, tensor._dense)

    def flatten_with_keys(tensor: SparseTensor) -> tuple[list[Any], Any]:
        return [(key, tensor._values)], flatten(tensor)[1]

    def unflatten(structure: Any, leaves: Any) -> SparseTensor:
        return SparseTensor._make(*structure, *leaves)

    tree_util.register_pytree_with_keys(SparseTensor, flatten_with_keys, unflatten, flatten)
