"""Each tensor's dependency sets, stored by storage, so that views and writes need no rule."""

from __future__ import annotations

import weakref
from typing import Any, NamedTuple

import numpy as np
import torch

from .... import _core
from ...base import Shape
from ...detection import Factor, Ids, empty
from .. import private


def memory_of(tensor: torch.Tensor) -> Any:
    """The key of a tensor's sets. A `torch.sparse` tensor has one set for all its elements."""
    return tensor.untyped_storage() if tensor.layout == torch.strided else tensor


class Pooling(NamedTuple):
    """A max pooling over the last `rank` axes."""

    rank: int
    input: Shape
    output: Shape
    settings: dict[str, Any]


class Dependencies:
    """Which tensors *vary* (are not constants), and which of those are *tracked* (have sets)."""

    def __init__(self) -> None:
        self.sets, _ = _core.Sets.of_input([0], 0)
        self.has_met_zeros = False
        self._ids: dict[int, tuple[Any, Ids | None]] = {}
        self.windows: weakref.WeakKeyDictionary[Any, Pooling] = weakref.WeakKeyDictionary()
        """For the storage of the indices of a max pooling, that pooling."""

    def remember_windows(self, indices: torch.Tensor, rank: int, args: dict[str, Any]) -> None:
        settings = {name: value for name, value in args.items() if name != "self"}
        self.windows[memory_of(indices)] = Pooling(
            rank, args["self"].shape, indices.shape, settings
        )

    def _put(self, tensor: torch.Tensor, ids: Ids | None) -> None:
        memory, known = memory_of(tensor), self._ids
        key = id(memory)
        known[key] = weakref.ref(memory, lambda _: known.pop(key, None)), ids

    def varies(self, tensor: torch.Tensor) -> bool:
        return id(memory_of(tensor)) in self._ids

    def mark(self, tensor: torch.Tensor) -> None:
        if not self.varies(tensor):
            self._put(tensor, None)

    def _whole(self, tensor: torch.Tensor) -> Ids | None:
        return self._ids.get(id(memory_of(tensor)), (None, None))[1]

    def is_tracked(self, tensor: torch.Tensor) -> bool:
        return self._whole(tensor) is not None

    def _view(self, tensor: torch.Tensor) -> Ids:
        """A writable view of a tensor's sets. A complex element has one for each of its parts."""
        parts = 2 if tensor.is_complex() else 1
        if tensor.layout != torch.strided:
            size, offset, strides = parts, 0, [0] * tensor.ndim
        else:
            size = tensor.untyped_storage().nbytes() * parts // tensor.element_size()
            offset, strides = int(tensor.storage_offset()), list(tensor.stride())
        whole = self._whole(tensor)
        if whole is None or whole.size < size:
            whole = empty([size]) if whole is None else np.pad(whole, (0, size - whole.size))
            self._put(tensor, whole)
        steps = [*[4 * parts * stride for stride in strides], 4]
        return np.lib.stride_tricks.as_strided(
            whole[parts * offset :], (*tensor.shape, parts), steps
        )

    def of(self, tensor: torch.Tensor) -> Ids:
        """The sets of a tensor that no transform has wrapped."""
        if not self.is_tracked(tensor):
            return empty(tensor.shape)
        view = self._view(tensor)
        return (self.sets.reduced(view, [-1]) if tensor.is_complex() else view)[..., 0]

    def of_wrapped(self, tensor: torch.Tensor) -> Ids:
        """The sets of a tensor that may be wrapped, united over the batch of each `vmap`."""
        inner, axis = private.unwrap_once(tensor)
        if inner is tensor:
            return self.of(tensor)
        ids = self.of_wrapped(inner)
        return ids if axis is None else self.sets.reduced(ids, [axis]).squeeze(axis)

    def write(self, tensor: torch.Tensor, ids: Ids | None) -> None:
        self.mark(tensor)
        if ids is None and not self.is_tracked(tensor):
            return
        if ids is not None and tensor.layout != torch.strided:
            ids = self.sets.dense([ids], ())
        self._view(tensor)[...] = 0 if ids is None else ids[..., None]

    def factor(self, tensor: Any) -> Factor:
        """A tensor or a number as the operand of a product."""
        if not isinstance(tensor, torch.Tensor):
            return Factor(())
        if self.varies(tensor):
            return Factor(tuple(tensor.shape), self.of(tensor) if self.is_tracked(tensor) else None)
        nonzero = private.numpy_of(tensor != 0)
        self.has_met_zeros |= nonzero.size > 1 and not nonzero.all()
        return Factor(tuple(tensor.shape), None, nonzero)
