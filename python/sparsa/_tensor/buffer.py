"""How a PyTorch module loads a buffer."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .stored import Stored

if TYPE_CHECKING:
    from typing_extensions import Self


class Buffer(Stored):
    def copy_(self, source: Self) -> Self:
        """Takes the pattern and a copy of the values of a tensor with the same shape.

        It is how `load_state_dict` fills a buffer, and the one call that changes a tensor. The
        framework, type and device stay, and other tensors that shared the values keep the old ones.
        """
        if not isinstance(source, Stored):
            raise TypeError(f"copy_: source is a {type(source).__name__}, not a SparseTensor")
        xp, values = self._backend, source._checked("copy_")
        found, own = [x._batch + x._pattern.shape + x._dense for x in (source, self)]
        if found != own:
            raise ValueError(f"copy_: source has shape {found}, but the tensor has {own}")
        if xp.has_derivative(values) or getattr(self._array, "requires_grad", False):
            raise ValueError(
                "copy_: the values carry a derivative that would be lost; `detach` first"
            )
        if source._backend is not xp:
            values = xp.from_numpy(source._backend.to_numpy(values, "copy_"))
        self._array = xp.copy(xp.to(values, self._array.dtype, xp.device(self._array)))
        self._pattern, self._batch, self._dense = source._pattern, source._batch, source._dense
        return self
