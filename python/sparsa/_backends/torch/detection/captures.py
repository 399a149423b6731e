"""The tensors that a function captures: which are constants, and whether any has changed."""

from __future__ import annotations

import hashlib
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ...base import Array, Leaves
from ...detection import Report
from .. import private
from ..custom_op import OPERATOR
from .dependencies import memory_of
from .operators import is_inexact, tensors_in


def may_change(tensor: torch.Tensor, inner: torch.Tensor) -> bool:
    """Whether a tensor that the function captures is trained, differentiated or batched."""
    is_trained = inner.requires_grad or isinstance(inner, torch.nn.Parameter)
    return is_trained or inner.ndim != tensor.ndim or private.has_derivative(tensor)


class _Observer(private.TorchDispatchMode):  # type: ignore[misc]
    """A pass-through mode. It makes sparse operations call the operator, which `_Digest` sees."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with private.without_overrides():
            return op(*args, **(kwargs or {}))


class _Digest(TorchFunctionMode):
    """Hashes all that determines a pattern: the calls on non-constant tensors, their integer
    arguments, and the zeros and indices of their constant operands.
    """

    def __init__(self, inputs: Leaves) -> None:
        self.hash = hashlib.blake2b()
        # Keyed by storage, so that a write into a view also makes its base non-constant.
        self._numbers: dict[int, tuple[weakref.ref[Any], int]] = {}
        self._count = 0
        for tensor in inputs:
            self._add(tensor)

    def _add(self, tensor: torch.Tensor) -> None:
        memory, self._count = memory_of(private.without_transforms(tensor)), self._count + 1
        self._numbers[id(memory)] = weakref.ref(memory), self._count

    def _number(self, tensor: torch.Tensor) -> int | None:
        """The number of the last call that returned a tensor's storage; None for a constant."""
        memory = memory_of(private.without_transforms(tensor))
        known = self._numbers.get(id(memory))
        return known[1] if known is not None and known[0]() is memory else None

    def _described(self, value: Any) -> Any:
        if isinstance(value, (tuple, list)):
            return [self._described(item) for item in value]
        if isinstance(value, slice):
            return self._described((value.start, value.stop, value.step))
        if not isinstance(value, torch.Tensor):
            return value if isinstance(value, (int, str)) else type(value).__name__
        inner, number = private.without_transforms(value), self._number(value)
        is_strided = inner.layout == torch.strided
        if number is None:
            with private.unobserved():
                read = inner if is_strided else private.coo_parts(inner.to_sparse())[0]
                self.hash.update(
                    private.numpy_of(read != 0 if is_inexact(read) else read).tobytes()
                )
        return number, tuple(value.shape), is_strided and (inner.stride(), inner.storage_offset())

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        given = [args, list((kwargs or {}).items())]
        # Our operator is called below autograd, where `requires_grad` no longer shows.
        varies = function is OPERATOR
        for tensor in () if varies else tensors_in(given):
            if self._number(tensor) is None and may_change(
                tensor, private.without_transforms(tensor)
            ):
                self._add(tensor)
            varies |= self._number(tensor) is not None
        if varies:
            name = getattr(function, "__name__", "")
            self.hash.update(repr((name, self._described(given))).encode())
        result = function(*args, **(kwargs or {}))
        for tensor in tensors_in(result) if varies else ():
            self._add(tensor)
        return result


def trains_a_constant(report: Report, f: Callable[[], Array]) -> bool:
    """Whether a tensor now needs a gradient, although detection relied on its constant zeros.

    Dynamo can trace this, unlike a digest. `f` evaluates the function on detached arguments.
    """
    if not (report.counts_on_zeros and torch.is_grad_enabled()):
        return False
    for reference in report.constants:
        if (tensor := reference()) is not None and tensor.requires_grad:
            return True
    return not report.has_trained_captures and f().requires_grad


def digest(f: Callable[[Array, Leaves], Array], x: Array, others: Leaves) -> bytes:
    x, *others = inputs = [tensor.detach() for tensor in (x, *others)]
    with torch.enable_grad(), _Observer(), (calls := _Digest(inputs)):
        f(x, others)
    return calls.hash.digest()
