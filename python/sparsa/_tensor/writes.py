"""The spellings that write to a tensor. Each takes effect or raises.

A tensor never changes, except by `copy_`. What stands for another object's values, as `A.grad` and
a parameter's `data` do, passes a write on to those, as long as it fits the pattern.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .habits import advice
from .stored import Stored, mask_structure

if TYPE_CHECKING:
    from typing_extensions import Self

_FILLS = ("zero_", "fill_", "normal_", "uniform_", "bernoulli_")
"""The in-place methods that set each stored value, whatever it was."""
_UPDATES = """
    abs_ add_ ceil_ clamp_ clamp_max_ clamp_min_ clip_ div_ erfinv_ floor_ masked_fill_ mul_
    nan_to_num_ neg_ pow_ relu_ round_ sign_ sqrt_ square_ sub_ tanh_ tril_ triu_ trunc_
""".split()  # noqa: SIM905
IN_PLACE = frozenset([*_FILLS, *_UPDATES, "copy_"])
"""The in-place methods of a writable tensor."""


class Writes(Stored):
    def copy_(self, source: Self) -> Self:
        """Takes the pattern and a copy of the values of a tensor with the same shape.

        It is how `load_state_dict` fills a buffer, and the one call that changes a tensor. The
        framework, type and device stay, and other tensors that shared the values keep the old ones.

        On `A.detach()`, `A.grad` or a parameter's tensor it writes to the shared values instead.
        Then `source` may also be dense, and must be zero outside the pattern.
        """
        # A buffer is loaded whole, wherever it came from.
        if self._role is not None and sys._getframe(1).f_code.co_name != "_load_from_state_dict":
            return self._write("copy_", source)
        if not isinstance(source, Stored):
            raise TypeError(f"copy_: source is a {type(source).__name__}, not a SparseTensor")
        xp, values = self._backend, source._checked("copy_")
        _require_shape("copy_", source._shape("copy_"), self)
        if source._backend.autodiff.has_derivative(values) or getattr(
            self._array, "requires_grad", False
        ):
            raise ValueError(
                "copy_: the values carry a derivative that would be lost; `detach` first"
            )
        if source._backend is not xp:
            values = xp.from_numpy(source._backend.to_numpy(values, "copy_"))
        self._array = xp.copy(xp.to(values, self._array.dtype, xp.device(self._array)))
        self._pattern, self._batch, self._dense = source._pattern, source._batch, source._dense
        self._guards, self._role = (), None
        return self

    def _write(self, operation: str, source: Any) -> Self:
        """Puts the elements of a dense or sparse `source` into the values, by position."""
        xp, values = self._backend, self._checked(operation)
        if self._role == "part" or xp.name == "jax":
            raise TypeError(
                f"{operation}: the write would not reach the tensor that this one came from; write "
                "`A = A.index_put(key, values)` for a part of `A`, or `clone()` this tensor first"
            )
        source = self._operand(operation, "source", source)
        _require_shape(operation, tuple(source.shape), self)
        taken = self._apply("sparse_mask", [source], mask=mask_structure(operation, self))
        if int((source != 0).sum()) != int((taken != 0).sum()):
            raise ValueError(
                f"{operation}: the result is not zero at positions that the tensor does not store; "
                "to drop those, write `A.copy_(sparsa.sparse_mask(result, A))`"
            )
        found = taken.to_backend(xp.name).values()
        if xp.name == "torch":
            values.copy_(found)
        else:
            values[...] = found
        return self

    def _in_place(self, name: str) -> Callable[..., Self]:
        """One of the methods `IN_PLACE`, which acts on the values."""
        return functools.partial(self._updated_in_place, name)

    def _updated_in_place(self, name: str, /, *args: Any, **kwargs: Any) -> Self:
        if name in _FILLS:
            getattr(self._checked(name), name)(*args, **kwargs)
            return self
        if name == "copy_":
            return self._write(name, args[0] if args else kwargs.get("source"))
        return self._write(name, getattr(self, name[:-1])(*args, **kwargs))

    def __setitem__(self, key: Any, values: Any) -> None:
        if self._role != "writable":
            raise TypeError(advice.ASSIGNMENT)
        tensor: Any = self
        is_whole = key is Ellipsis or (isinstance(key, slice) and key == slice(None))
        if is_whole and tuple(getattr(values, "shape", ())) == tensor.shape:
            self._write("__setitem__", values)
        elif isinstance(values, (int, float)) and values == 0 and _is_mask(key, tensor.shape):
            self._write("__setitem__", tensor.masked_fill(key, 0))
        else:
            self._write(
                "__setitem__", tensor.index_put((key,) if type(key) is list else key, values)
            )

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name in IN_PLACE and self._role == "writable":
                return self._in_place(name)
            raise AttributeError(advice.for_attribute(type(self), name))

        def __setattr__(self, name: str, value: Any) -> None:
            if name[:1] != "_" and (refusal := advice.for_assignment(type(self), name)):
                raise AttributeError(refusal)
            object.__setattr__(self, name, value)


def _is_mask(key: Any, shape: tuple[int, ...]) -> bool:
    return str(getattr(key, "dtype", "")).endswith("bool") and tuple(key.shape) == shape


def _require_shape(operation: str, found: tuple[int, ...], tensor: Stored) -> None:
    own = tensor._batch + tensor._pattern.shape + tensor._dense
    if found != own:
        raise ValueError(f"{operation}: source has shape {found}, but the tensor has {own}")
