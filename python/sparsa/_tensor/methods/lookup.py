"""Reading single positions whose indices are traced, so that no pattern can follow from them."""

from __future__ import annotations

from typing import Any

from ..._arguments.arrays import as_array, unified
from ..._arguments.checks import broadcast
from ..._backends.base import Array, is_compiling
from ..._backends.interfaces import Backend
from ..._backends.select import backend_of
from ..base import TensorBase

_CONSTANTS = (int, slice, list, type(None), type(Ellipsis))


def _tracing_backend(items: tuple[Any, ...]) -> Backend | None:
    """The backend of an item whose numbers cannot be read, if there is one."""
    for item in items:
        if not isinstance(item, _CONSTANTS):
            xp = backend_of(item)
            if xp.name != "numpy" and (is_compiling() or not xp.tracing.is_concrete(item)):
                return xp
    return None


def _is_integer(item: Any) -> bool:
    if isinstance(item, list):
        return all(_is_integer(each) for each in item)
    is_array = not isinstance(item, TensorBase) and "int" in str(getattr(item, "dtype", ""))
    return is_array or type(item) is int


def at_traced_positions(self: TensorBase, key: Any) -> Array:
    """`self[key]`, if `key` has integers for exactly the sparse dimensions and some are traced.

    For any other key it returns None.
    """
    items = key if isinstance(key, tuple) else (key,)
    xp = _tracing_backend(items)
    if xp is None:
        return None
    batch, count = len(self._batch), len(self._pattern.shape)
    before, points = items[: len(items) - count], items[len(items) - count :]
    takes_all = len(before) == batch and all(
        isinstance(item, slice) and item == slice(None) for item in before
    )
    skips = len(before) == 1 and before[0] is Ellipsis and not self._dense
    if len(items) < count or not (takes_all or skips) or not all(map(_is_integer, points)):
        return None
    arrays = unified("index", [as_array("index", "an index", item) for item in points])[1]
    arrays = [xp.cast(array, xp.widest_int()) for array in arrays]
    shape: tuple[int, ...] = ()
    for array in arrays:
        shape = broadcast("index", shape, tuple(array.shape))
    coords = xp.module.stack([xp.expand(array, shape).reshape(-1) for array in arrays])
    found = self._apply("lookup", [self, coords], batch_dims=batch)
    return found.reshape((*self._batch, *shape, *self._dense))
