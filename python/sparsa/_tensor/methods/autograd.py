"""The attributes and methods of PyTorch's autograd. `detach` and `clone` serve every backend."""

from __future__ import annotations

from ..._backends.base import INEXACT
from ..base import T, TensorBase


def requires_grad(self: TensorBase) -> bool:
    return bool(getattr(self._array, "requires_grad", False))


def requires_grad_(self: T, requires_grad: bool = True) -> T:
    """Makes PyTorch record operations on the values, and returns this tensor."""
    backend = self._backend
    if backend.name != "torch":
        raise TypeError(
            f"requires_grad_: the values are {backend.name}'s; use `to_backend('torch')` first"
        )
    if requires_grad and backend.dtype(self._array) not in INEXACT:
        raise TypeError(f"requires_grad_: values of type {self.dtype} have no gradient")
    self._array.requires_grad_(requires_grad)
    return self


def get_grad(self: T) -> T | None:
    grad = getattr(self._array, "grad", None)
    return None if grad is None else self._alias(grad, "writable")


def set_grad(self: T, grad: T | None) -> None:
    if self._backend.name != "torch":
        raise TypeError(f"grad: the values are {self._backend.name}'s, which hold no gradient")
    if grad is not None and not (isinstance(grad, TensorBase) and grad._pattern == self._pattern):
        raise ValueError("grad: it must be None, or a SparseTensor with this tensor's pattern")
    try:
        self._array.grad = None if grad is None else grad._array
    except (RuntimeError, TypeError) as error:
        raise ValueError(f"grad: {error}") from None


def detach(self: T) -> T:
    """A tensor that shares the values, and has no derivative."""
    return self._alias(self._backend.detach(self._read("detach", False)))


def clone(self: T) -> T:
    """A differentiable copy of the values, on the same pattern."""
    return self._like(self._backend.copy(self._read("clone")))
