"""The stored positions of a sparse tensor."""

from __future__ import annotations

import weakref
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._arguments.indices import index_array
from .._backends.base import Shape, uncompiled
from .._pickling import packed, pickled, unpacked, unpickled

# The wrapper of each native pattern, by id. A `WeakValueDictionary` would cost as much as a small
# operation.
_WRAPPERS: dict[int, weakref.ref[Pattern]] = {}


class _Layout(str):
    """The name of a layout, which also equals PyTorch's constant for it."""

    # Older versions of Dynamo cannot trace `str` methods on a subclass, so these use `_name`.
    def __init__(self, name: str) -> None:
        self._name = name

    def __len__(self) -> int:
        return len(self._name)

    def __getitem__(self, key: Any) -> str:
        return self._name[key]

    def __eq__(self, other: object) -> bool:
        if isinstance(other, _Layout):
            return self._name == other._name
        return str(other) in (self._name, "torch.sparse_" + self._name)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (self._name,)


LAYOUTS: dict[str, str] = {name: _Layout(name) for name in ("coo", "csr", "csc", "bsr", "bsc")}


class Pattern:
    """The stored positions of a sparse tensor: sorted, distinct, immutable and shared.

    Take one from a tensor's `pattern`. Patterns are hashable, and equal when their layout, shape
    and positions are. Plans for the operations on a pattern are cached in it, and freed with it.
    """

    # Plain attributes, since Dynamo cannot read a property of a pattern planned while it traces.
    shape: Shape
    """The sizes of the sparse dimensions."""
    layout: str
    """`"coo"`, `"csr"`, `"csc"`, `"bsr"` or `"bsc"`; it also equals PyTorch's constant."""
    blocksize: tuple[int, int]
    """The rows and columns of a block; `(1, 1)` outside the block layouts."""
    nnz: int
    """The number of stored positions, the padding of blocks included."""

    _native: _core.Pattern
    _layout: str
    _values_shape: Shape
    # A compiled graph that is valid only for this pattern is guarded on this string.
    _id: str

    def __init__(self) -> None:
        raise TypeError("Pattern: take one from a tensor, or from an Assembly")

    def _adopt(self, native: _core.Pattern) -> None:
        id, layout, shape, blocksize, nnz, values_shape = native.describe()
        self.__dict__.update(
            shape=shape,
            layout=LAYOUTS[layout],
            blocksize=blocksize,
            nnz=nnz,
            _native=native,
            _layout=layout,
            _values_shape=values_shape,
            _id=str(id),
        )
        wrappers = _WRAPPERS
        wrappers[id] = weakref.ref(self, lambda dead: wrappers.get(id) is dead and wrappers.pop(id))

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_"):
            raise AttributeError(f"Pattern: {name} cannot be set; a pattern never changes")
        self.__dict__[name] = value

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Pattern) and _equal(self, other))

    def __hash__(self) -> int:
        return self._native.fingerprint()

    def __repr__(self) -> str:
        blocks = f", blocksize={self.blocksize}" if self.layout in ("bsr", "bsc") else ""
        return f"Pattern(shape={self.shape}, nnz={self.nnz}, layout={self.layout!r}{blocks})"

    def __copy__(self) -> Pattern:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Pattern:
        return self

    def _arrays(self) -> list[NDArray[np.int64]]:
        """The coordinates of COO, or the offsets and indices of a compressed layout."""
        if self.layout == "coo":
            return [self._native.indices()]
        by_column = self.layout in ("csc", "bsc")
        return [self._native.compressed(by_column, offsets) for offsets in (True, False)]

    def __getstate__(self) -> dict[str, Any]:
        arrays = [packed(array) for array in self._arrays()]
        return pickled(
            layout=self._layout, shape=self.shape, blocksize=self.blocksize, arrays=arrays
        )

    def __setstate__(self, state: object) -> None:
        layout, shape, blocksize, arrays = unpickled(
            "Pattern", state, layout=str, shape=tuple, blocksize=tuple, arrays=list
        )
        arrays = [index_array("Pattern", "an index array", unpacked("Pattern", x)) for x in arrays]
        self._adopt(_core.Pattern.restored(layout, shape, blocksize, arrays))


Structure: TypeAlias = tuple[Pattern | None, Shape, Shape]
"""A pattern with its batch and dense shapes. Without a pattern it is a dense array's shape."""


@uncompiled
def _equal(left: Pattern, right: Pattern) -> bool:
    return left._native.equals(right._native)


def wrapped(native: _core.Pattern) -> Pattern:
    """The `Pattern` for a native pattern. Each native pattern has at most one at a time."""
    known = _WRAPPERS.get(native.id)
    pattern = None if known is None else known()
    if pattern is None:
        pattern = Pattern.__new__(Pattern)
        pattern._adopt(native)
    return pattern


def with_id(id: str) -> Pattern:
    """The live `Pattern` whose `_id` is `id`."""
    pattern = _WRAPPERS[int(id)]()
    assert pattern is not None
    return pattern
