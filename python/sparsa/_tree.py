"""Trees of dictionaries, lists and tuples, with dense or sparse tensors at the leaves."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ._backend import INEXACT, Array, backend_of
from ._stored import Stored


def mapped(f: Callable[[Any], Any], tree: Any) -> Any:
    """The tree with `f` of each leaf."""
    if isinstance(tree, Mapping):
        return {key: mapped(f, item) for key, item in tree.items()}
    if isinstance(tree, (list, tuple)):
        items = [mapped(f, item) for item in tree]
        return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)
    return f(tree)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, tree)
    return found


def array_of(leaf: Any) -> Array:
    """The array that holds a leaf's numbers."""
    return leaf._values if isinstance(leaf, Stored) else leaf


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
        return leaf._like(next(supply)) if isinstance(leaf, Stored) else next(supply)

    return mapped(replaced, tree)
