"""Trees of arrays as one vector, for functions whose unknowns or results come in several parts.

Leaves follow the order of their framework's pytrees: PyTorch keeps a dictionary's order, and JAX
sorts its keys, as `jit` does. Dynamo can trace everything here.
"""

from __future__ import annotations

import math
import sys
from typing import Any

from .._backends.base import FLOAT, Array, is_compiling
from .._backends.select import backend_of
from .._tensor.tensor import SparseTensor
from .arguments import shape_of, signature, with_leaves


def _is_sparse(node: Any) -> bool:
    return isinstance(node, SparseTensor)


def _jax_nodes(tree: Any) -> tuple[list[Any], Any] | None:
    """The leaves and the structure of a tree of JAX's arrays, or None for any other tree."""
    jax = None if is_compiling() else sys.modules.get("jax")
    if jax is None or isinstance(tree, jax.Array):
        return None
    own: list[Any] = []
    with_leaves(tree, lambda leaf: own.append(leaf._array if _is_sparse(leaf) else leaf))
    if any(backend_of(leaf).name == "torch" for leaf in own):
        return None
    nodes, structure = jax.tree.flatten(tree, _is_sparse)
    return nodes, structure


class Flat:
    """A real, dense array or a tree of such arrays, as the one array `array`.

    A single array stays as it is. The leaves of a tree are raveled and joined into a vector, in
    which a sparse tensor counts as its stored values. `operation` and `what` are for errors.
    """

    def __init__(self, operation: str, what: str, tree: Any) -> None:
        self._structure: Any
        self._nodes, self._structure = _jax_nodes(tree) or ([tree], None)
        leaves: list[Any] = []
        with_leaves(self._nodes, leaves.append)
        if not leaves:
            raise TypeError(f"{operation}: {what} holds no array")
        self._is_tree = type(leaves[0]) is not type(tree)
        if self._is_tree:
            leaves = [leaf._array if _is_sparse(leaf) else leaf for leaf in leaves]
        kinds = [
            _kind(operation, f"a leaf of {what}" if self._is_tree else what, leaf)
            for leaf in leaves
        ]
        for kind in kinds:
            if kind != kinds[0]:
                raise TypeError(
                    f"{operation}: {what} mixes {kinds[0]} and {kind}; convert its arrays to one"
                )
        self.xp = backend_of(leaves[0])
        self.array: Array = (
            self.xp.module.concatenate([leaf.reshape(-1) for leaf in leaves])
            if self._is_tree
            else tree
        )

    def key(self) -> Any:
        """A cache key for the structure of the tree and the shapes of its leaves."""
        return self._structure, signature(self._nodes, False)

    def tree(self, array: Array) -> Any:
        """The tree with the numbers of `array`, which must have the shape of `self.array`."""
        if not self._is_tree:
            return array
        ends = [0]

        def cut(leaf: Any) -> Any:
            shape = shape_of(leaf._array if _is_sparse(leaf) else leaf)
            ends.append(ends[-1] + math.prod(shape))
            part = array[ends[-2] : ends[-1]].reshape(shape)
            return leaf._like(part) if _is_sparse(leaf) else part

        nodes = with_leaves(self._nodes, cut)
        return nodes[0] if self._structure is None else self._structure.unflatten(nodes)


def _kind(operation: str, what: str, value: Any) -> str:
    """The framework and dtype of `value`, which must be a dense, real array with derivatives."""
    xp = backend_of(value)
    if xp.name == "numpy" or SparseTensor._coerce(value) is not value:
        raise TypeError(
            f"{operation}: {what} is a {type(value).__name__}, but a dense array of PyTorch or "
            "JAX is needed, or a tree of those; of a sparse tensor take `values()`"
        )
    if xp.dtype(value) not in FLOAT:
        raise TypeError(
            f"{operation}: {what} has type {xp.dtype(value)}, but a real floating type is needed"
        )
    return f"{xp.name} {xp.dtype(value)}"


def with_aux(operation: str, result: Any, has_aux: bool) -> tuple[Any, Any]:
    """What a function returned, as its value and its auxiliary data, which is None without any."""
    if not has_aux:
        return result, None
    if not isinstance(result, (tuple, list)) or len(result) != 2:
        raise TypeError(
            f"{operation}: f gives a {type(result).__name__}, but `has_aux` needs a pair"
        )
    return result[0], result[1]


def flat_result(operation: str, result: Any, has_aux: bool) -> Array:
    """What a function returned, as one array and without its auxiliary data."""
    return Flat(operation, "the result of f", with_aux(operation, result, has_aux)[0]).array
