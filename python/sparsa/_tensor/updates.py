"""New tensors with some elements replaced. The pattern grows where it must."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._arguments.arrays import assigned, lossless
from .._errors import blaming
from .shaping import subscripts
from .stored import Stored, mask_structure

if TYPE_CHECKING:
    from typing_extensions import Self


class Updates(Stored):
    def _updated(self, name: str, values: Any, *args: Any) -> Self:
        values = self._own(values)
        if isinstance(values, Stored):
            values = values._like(assigned(name, values._read(name), self._array))
        else:
            values = assigned(name, lossless(values, self._array), self._array)
        result: Self = self._apply(name, [self, values], *args)
        return result

    @blaming("index_put")
    def index_put(self, indices: Any, values: Any, accumulate: bool = False) -> Self:
        """What `self[indices] = values` would leave, or with `accumulate` the sum of both.

        `indices` is a tuple or list with an item for each dimension that it indexes, by NumPy's
        rules, and every position that it names is stored. Of repeated ones the last wins, and with
        `accumulate` all add up.
        """
        key = tuple(indices) if isinstance(indices, list) else indices
        return self._updated("index_put", values, accumulate, *subscripts(key))

    def diagonal_scatter(self, values: Any, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Self:
        """With `values`, which broadcast, stored all along a diagonal; see `diagonal`."""
        return self._updated("diagonal_scatter", values, offset, dim1, dim2)

    def extend(self, other: Any) -> Self:
        """Also stores zeros at the positions of `other`, so that they get a gradient."""
        result: Self = self._apply("extend", [self], mask=mask_structure("extend", other))
        return result
