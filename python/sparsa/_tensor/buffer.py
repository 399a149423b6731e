"""What a PyTorch module asks of a buffer, to convert and to load it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._backends.base import COMPLEX, FLOAT
from .stored import Stored

if TYPE_CHECKING:
    from typing_extensions import Self


class Buffer(Stored):
    @property
    def is_meta(self) -> bool:
        """Whether the values are on PyTorch's meta device, and so have no numbers."""
        return bool(getattr(self._values, "is_meta", False))

    def is_floating_point(self) -> bool:
        """Whether the values are real and floating."""
        return self._backend.dtype(self._values) in FLOAT

    def is_complex(self) -> bool:
        """Whether the values are complex."""
        return self._backend.dtype(self._values) in COMPLEX

    def double(self) -> Self:
        """With values of `float64`."""
        return self._to("double", "float64")

    def half(self) -> Self:
        """With values of `float16`."""
        return self._to("half", "float16")

    def bfloat16(self) -> Self:
        """With values of `bfloat16`."""
        return self._to("bfloat16", "bfloat16")

    def float(self) -> Self:
        """With values of `float32`."""
        return self._to("float", "float32")

    def cpu(self) -> Self:
        """With the values on the CPU."""
        return self._to("cpu", None, "cpu")

    def cuda(self, device: Any = None) -> Self:
        """With the values on a CUDA device, by default the current one."""
        return self._to("cuda", None, "cuda" if device is None else device)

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
        if xp.has_derivative(values) or getattr(self._values, "requires_grad", False):
            raise ValueError(
                "copy_: the values carry a derivative that would be lost; `detach` first"
            )
        if source._backend is not xp:
            values = xp.from_numpy(source._backend.to_numpy(values, "copy_"))
        self._values = xp.copy(xp.to(values, self._values.dtype, xp.device(self._values)))
        self._pattern, self._batch, self._dense = source._pattern, source._batch, source._dense
        return self
