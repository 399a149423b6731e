"""Trees of dictionaries, lists and tuples, with dense or sparse tensors at the leaves."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import optree

from .._backends.base import INEXACT, Array
from .._backends.select import backend_of
from .._tensor.base import array_of
from .._tensor.tensor import SparseTensor

_NAMESPACE = "sparsa"
# It is entered for good, since leaving it would change the order under another thread.
_IN_ORDER = optree.dict_insertion_ordered(True, namespace=_NAMESPACE)
_IN_ORDER.__enter__()


def _plain(node: Any) -> Any:
    """A mapping or sequence that optree would take for a leaf, as one that it knows."""
    if isinstance(node, Mapping):
        return dict(node)
    return list(node) if isinstance(node, list) else tuple(node)


def mapped(f: Callable[[Any], Any], tree: Any) -> Any:
    """The tree with `f` of each leaf, in the order in which they were inserted."""

    def visit(leaf: Any) -> Any:
        if not isinstance(leaf, (Mapping, list, tuple)):
            return f(leaf)
        items = mapped(f, _plain(leaf))
        return items if isinstance(leaf, Mapping) else type(leaf)(items)

    return optree.tree_map(visit, tree, none_is_leaf=True, namespace=_NAMESPACE)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, tree)
    return found


def is_differentiable(leaf: Any) -> bool:
    array = array_of(leaf)
    backend = backend_of(array)
    return backend.name != "numpy" and backend.dtype(array) in INEXACT


def arrays(tree: Any, chosen: Callable[[Any], bool] = is_differentiable) -> list[Array]:
    """The arrays of the chosen leaves, in order."""
    return [array_of(leaf) for leaf in leaves(tree) if chosen(leaf)]


def refilled(
    tree: Any,
    new: Sequence[Array],
    chosen: Callable[[Any], bool] = is_differentiable,
    others: Callable[[Any], Any] = lambda leaf: leaf,
) -> Any:
    """The tree with `new` arrays in the chosen leaves, and `others` of the remaining ones."""
    supply: Iterator[Array] = iter(new)

    def replaced(leaf: Any) -> Any:
        if not chosen(leaf):
            return others(leaf)
        return leaf._like(next(supply)) if isinstance(leaf, SparseTensor) else next(supply)

    return mapped(replaced, tree)
