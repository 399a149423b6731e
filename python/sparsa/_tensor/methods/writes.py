"""The methods that write to a tensor. Each takes effect or raises.

An ordinary tensor changes only through `copy_`. A tensor that aliases the values of another object,
such as `A.grad` or a parameter's `data`, passes a write on to them, provided it fits the pattern.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from .. import hints
from ..base import T, TensorBase
from .autograd import requires_grad
from .conversions import to_backend
from .selection import masked_fill
from .updates import index_put

_FILLS = ("zero_", "fill_", "normal_", "uniform_", "bernoulli_")
"""The in-place methods that overwrite every stored value."""
_UPDATES = """
    abs_ add_ ceil_ clamp_ clamp_max_ clamp_min_ clip_ div_ erfinv_ floor_ masked_fill_ mul_
    nan_to_num_ neg_ pow_ relu_ round_ sign_ sqrt_ square_ sub_ tanh_ tril_ triu_ trunc_
""".split()  # noqa: SIM905
IN_PLACE = frozenset([*_FILLS, *_UPDATES, "copy_"])
"""The in-place methods of a writable tensor."""


def copy_(self: T, source: T) -> T:
    """Takes the pattern and a copy of the values of a tensor with the same shape.

    `load_state_dict` fills a buffer this way. No other call changes the pattern of a tensor. The
    backend, dtype and device stay, and other tensors that shared the values keep the old ones.

    On `A.detach()`, `A.grad` or a parameter's tensor it writes to the shared values instead.
    Then `source` may also be dense, and must be zero outside the pattern.
    """
    # Loading a buffer replaces its pattern too, even if the buffer is an alias.
    if self._role is not None and sys._getframe(1).f_code.co_name != "_load_from_state_dict":
        return write(self, "copy_", source)
    if not isinstance(source, TensorBase):
        raise TypeError(f"copy_: source is a {type(source).__name__}, not a SparseTensor")
    xp, values = self._backend, source._checked("copy_")
    _require_shape("copy_", source._shape("copy_"), self)
    if source._backend.autodiff.has_derivative(values) or requires_grad(self):
        raise ValueError("copy_: the values carry a derivative that would be lost; `detach` first")
    if source._backend is not xp:
        values = xp.from_numpy(source._backend.to_numpy(values, "copy_"))
    self._array = xp.copy(xp.to(values, self._array.dtype, xp.device(self._array)))
    self._pattern, self._batch, self._dense = source._pattern, source._batch, source._dense
    self._guards, self._role = (), None
    return self


def write(self: T, operation: str, source: Any) -> T:
    """Overwrites the values with the elements of a dense or sparse `source`, by position."""
    xp, values = self._backend, self._checked(operation)
    if self._role == "view" or xp.name == "jax":
        raise TypeError(
            f"{operation}: the write would not reach the tensor that this one came from; write "
            "`A = A.index_put(key, values)` for a part of `A`, or `clone()` this tensor first"
        )
    source = self._operand(operation, "source", source)
    _require_shape(operation, tuple(source.shape), self)
    taken = self._apply("sparse_mask", [source], mask=self._mask_structure(operation, self))
    if int((source != 0).sum()) != int((taken != 0).sum()):
        raise ValueError(
            f"{operation}: the result is not zero at positions that the tensor does not store; "
            "to drop those, write `A.copy_(sparsa.sparse_mask(result, A))`"
        )
    found = to_backend(taken, xp.name)._read(operation)
    if xp.name == "torch":
        values.copy_(found)
    else:
        values[...] = found
    return self


def in_place_method(self: T, name: str) -> Callable[..., T]:
    """The bound method `name`, which is one of `IN_PLACE`."""
    return functools.partial(_update_in_place, self, name)


def _update_in_place(self: T, name: str, /, *args: Any, **kwargs: Any) -> T:
    if name in _FILLS:
        getattr(self._checked(name), name)(*args, **kwargs)
        return self
    if name == "copy_":
        return write(self, name, args[0] if args else kwargs.get("source"))
    return write(self, name, getattr(self, name[:-1])(*args, **kwargs))


def set_item(self: TensorBase, key: Any, values: Any) -> None:
    if self._role != "writable":
        raise TypeError(hints.ASSIGNMENT)
    is_everything = key is Ellipsis or (isinstance(key, slice) and key == slice(None))
    if is_everything and tuple(getattr(values, "shape", ())) == self.shape:
        write(self, "__setitem__", values)
    elif isinstance(values, (int, float)) and values == 0 and _is_mask(key, self.shape):
        write(self, "__setitem__", masked_fill(self, key, 0))
    else:
        write(self, "__setitem__", index_put(self, (key,) if type(key) is list else key, values))


def _is_mask(key: Any, shape: tuple[int, ...]) -> bool:
    return str(getattr(key, "dtype", "")).endswith("bool") and tuple(key.shape) == shape


def _require_shape(operation: str, found: tuple[int, ...], tensor: TensorBase) -> None:
    own = tensor._batch + tensor._pattern.shape + tensor._dense
    if found != own:
        raise ValueError(f"{operation}: source has shape {found}, but the tensor has {own}")
