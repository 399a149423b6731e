"""Runs a layer's own message passing, and defers the tensors that have a row for each edge.

A `Deferred` tensor equals the tensor that PyTorch would have computed. A function with a rule
extends its expression, and any other function gets its value. So results do not depend on what the
code around it does: code that no rule covers is only slower.
"""

from __future__ import annotations

import functools
import math
import threading
import weakref
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch_geometric import Index

from .._backends.torch import private
from ._calls import is_autocast, is_index, is_real
from ._expressions import Expression, Stored
from ._rules import AUTOCAST, RULES, VIEWS, gathered
from ._snapshot import Snapshot, dense_tensors, memory_of

# These ask for the gradient of a tensor, which fused operations may have bypassed.
_GRADIENT_QUERIES = {
    torch.autograd.grad,
    torch.autograd.backward,
    Tensor.register_hook,
    Tensor.retain_grad,
    Tensor.requires_grad_,
}
_IN_FUNCTION = "it is passed to an `autograd.Function`"
_UPDATING_STATISTICS = {F.batch_norm, F.instance_norm}
# Through the results of these, code that PyTorch does not see may write to a tensor at any time.
_EXPOSING = {Tensor.numpy, Tensor.__array__, Tensor.__dlpack__}
_META = torch.device("meta")
_WRITING_OPERATORS = (
    "setitem iadd isub imul idiv itruediv ifloordiv imod ipow imatmul iand ior ixor"
)
_WRITING_NAMES = {"__set__", *[f"__{name}__" for name in _WRITING_OPERATORS.split()]}


class _Running(threading.local):
    scope: Scope | None = None


running = _Running()


class CannotDefer(RuntimeError):
    """A deferred tensor went where its operations or its gradient cannot be followed."""


class Deferred(Tensor):
    """A tensor that is computed when something reads it. It is a meta tensor underneath."""

    expression: Expression
    scope: Scope
    viewed: tuple[Deferred, Callable[[Tensor], Tensor]] | None = None
    """If this is a view, its base and the function that gives it."""

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def argument(x: Deferred) -> Tensor:
            x.scope.check_use(func)
            return x.value()

        return func(*replaced(args, argument), **replaced(kwargs or {}, argument))

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        replaced([args, kwargs], lambda x: x.scope.give_up(f"{func} got it from native code"))

    def value(self) -> Tensor:
        # A view is taken of its base's value, so that a write to either shows in both.
        if self.viewed is not None:
            base, view = self.viewed
            self.expression, self.viewed = Stored(view(base.value())), None
        return self.expression.value()

    def current(self) -> Expression:
        """The expression. That of a view is outdated once its base has a value."""
        if self.viewed is not None and self.viewed[0].current().known is not None:
            self.value()
        return self.expression

    # PyTorch would compute the value to answer these.
    shape = property(lambda self: torch.Size(self._described().shape))
    ndim = property(lambda self: len(self._described().shape))
    dtype = property(lambda self: self._described().dtype)
    device = property(lambda self: self._described().device)
    layout = torch.strided

    def _described(self) -> Any:
        known = self.expression.known
        return self.expression if known is None else known

    def size(self, dim: Any = None) -> Any:
        return self.shape if dim is None else self._described().shape[dim]

    def dim(self) -> int:
        return len(self._described().shape)

    def numel(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return int(self.shape[0])

    def is_floating_point(self) -> bool:
        return True


def replaced(x: Any, function: Callable[[Deferred], Any]) -> Any:
    """`x` with a function applied to each deferred tensor, also inside plain containers."""
    kind = type(x)
    if kind is Deferred:
        return function(x)
    if kind is tuple or kind is list:
        return kind([replaced(item, function) for item in x])
    if isinstance(x, tuple) and hasattr(kind, "_make"):
        return kind._make([replaced(item, function) for item in x])
    if kind is dict:
        return {key: replaced(item, function) for key, item in x.items()}
    return x


def plain_index(index: Any) -> Any:
    return index.as_tensor() if type(index) is Index else index


@functools.lru_cache(1024)
def _writes(func: Any) -> bool:
    """Whether the function's name says that it writes to its first argument."""
    name = getattr(func, "__name__", "").partition(".")[0]
    return name in _WRITING_NAMES or (name.endswith("_") and not name.endswith("__"))


def _subscripted(table: Any, index: Tensor) -> Expression | None:
    """`table[index]`, where a negative index counts from the end."""
    if index.is_cpu:
        return gathered(table, 0, index) if index.min() >= 0 else None
    # To look at the indices, the host would have to wait for the device.
    is_table = is_real(table) and table.ndim
    return gathered(table, 0, index.where(index >= 0, index + len(table))) if is_table else None


def _current_context(device: torch.device) -> tuple[Any, ...]:
    """The settings under which an operation might give another value or gradient."""
    return (
        is_autocast(device),
        torch.is_grad_enabled(),
        private.forward_gradients_are_enabled(),
        private.saved_tensor_hooks(),
        private.in_transform(),
    )


class Scope(TorchFunctionMode):
    """One round of message passing, in which gathers and linear maps of edges are deferred.

    Without `fuses`, each gather is computed at once, by Sparsa's kernel.
    """

    failure: str | None = None
    """Why the round has to be run again, without fusion."""

    def __init__(self, edge_index: Tensor, fuses: bool, snapshot: Snapshot | None = None) -> None:
        self.count, self.device = edge_index.shape[1], edge_index.device
        self.fuses, self._defers, self._snapshot = fuses, fuses, snapshot
        self._tensors: list[weakref.ref[Deferred]] = []
        self._written: set[int] = set()
        self._context: tuple[Any, ...] | None = _current_context(self.device)

    def run(self, function: Callable[[Any], Any], argument: Callable[[], Any]) -> Any:
        """`function(argument())` in this scope. Afterwards each tensor that is left has its value.

        The argument is made here, so that no caller holds on to its deferred tensors.
        """
        running.scope = self
        try:
            given = argument()
            with self:
                result = function(given)
            del given
            result = replaced(result, Deferred.value)
            for tensor in self.living():
                self._let_out(tensor)
            return result
        finally:
            running.scope = self._context = None

    def _let_out(self, tensor: Deferred) -> None:
        """Readies a tensor that outlives the scope, as one that a hook has kept does."""
        tensor.value()
        with private.without_overrides():
            if private.is_held_by_native_code(tensor):
                self.give_up(_IN_FUNCTION)
            if not tensor.is_inference():
                tensor.register_hook(lambda grad: self.give_up(_IN_FUNCTION))  # type: ignore[no-untyped-call]

    def living(self) -> list[Deferred]:
        return [tensor for tensor in map(private.dereferenced, self._tensors) if tensor is not None]

    def has_written(self, tensors: Any) -> bool:
        return not self._written.isdisjoint(memory_of(tensors))

    def deferred(self, expression: Expression) -> Deferred:
        # Since it requires a gradient, an `autograd.Function` that takes it holds on to it.
        tensor: Deferred = private.make_wrapper_tensor(
            Deferred, expression.shape, dtype=expression.dtype, device=_META, requires_grad=True
        )
        tensor.expression, tensor.scope = expression, self
        self._tensors.append(weakref.ref(tensor))
        return tensor

    def gather(self, table: Tensor, dim: int, index: Tensor) -> Tensor:
        """What `table.index_select(dim, index)` gives in this scope."""
        found = gathered(table, dim, index)
        if found is None:
            return table.index_select(dim, index)
        return self.deferred(found) if self._defers else found.value()

    def give_up(self, reason: str) -> None:
        self.failure = self.failure or reason
        raise CannotDefer(
            f"accelerate: a tensor from inside `message` was deferred, but {reason}. Call "
            "`retain_grad()` on it where it is made, and the layer will no longer defer it"
        )

    def check_use(self, func: Any) -> None:
        """Gives up if this use of a deferred tensor could lose a gradient."""
        if func in _GRADIENT_QUERIES:
            self.give_up("its gradient is asked for")
        if self._context is not None:
            if self._context != _current_context(self.device):
                self.give_up("it is used in an `autograd.Function` or under other settings")
        elif not private.forward_gradients_are_enabled() and not torch.is_inference_mode_enabled():
            self.give_up(_IN_FUNCTION)

    def _before_writing(self, targets: Any) -> None:
        """Computes the tensors that would otherwise read the targets after they have changed."""
        if not self.fuses:
            return
        targets = dense_tensors(replaced(targets, Deferred.value))
        memory = memory_of(targets)
        for tensor in self.living():
            expression = tensor.current()
            if expression.known is None and not memory.isdisjoint(memory_of(expression.reads())):
                self.check_use(None)
                tensor.value()
        self._written |= memory
        if self._snapshot is not None:
            self._snapshot.keep(targets)

    def _stop_deferring(self) -> None:
        """Computes every tensor now, so that no later write can change its value."""
        for tensor in self.living():
            if tensor.current().known is None:
                self.check_use(None)
                tensor.value()
        self._defers = False

    def _first_expression(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """The expression of a gather, or of a linear layer on edge features."""
        if func is F.linear:
            x: Any = args[0] if args else None
            is_covered = is_real(x) and x.ndim == 2 and x.shape[0] == self.count and self.fuses
            if not is_covered or x.device != self.device or is_autocast(self.device):
                return None
            return RULES[func]([Stored(x), *args[1:]], kwargs)
        if kwargs or len(args) != (2 if func is Tensor.__getitem__ else 3):
            return None
        table, index = args[0], plain_index(args[-1])
        if not is_index(index) or index.shape[0] != self.count or index.device != self.device:
            return None
        if func is Tensor.__getitem__:
            return _subscripted(table, index) if self.count else None
        return gathered(table.current() if type(table) is Deferred else table, args[1], index)

    def _result(self, func: Any, has_deferred: bool, args: Any, kwargs: dict[str, Any]) -> Any:
        """The result of a function by its rule, or None."""
        if self._context != _current_context(self.device):
            return None
        found = self._first_expression(func, args, kwargs) if func in _SOURCES else None
        if found is None and has_deferred and func in RULES:
            if func in AUTOCAST and is_autocast(self.device):
                return None
            found = RULES[func](replaced(list(args), Deferred.current), kwargs)
            if found is not None and func in VIEWS:
                view = self.deferred(found)
                view.viewed = args[0], lambda base: func(base, *args[1:], **kwargs)
                return view
        if not isinstance(found, Expression):
            return found
        return self.deferred(found) if self._defers else found.value()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if _writes(func) or kwargs.get("inplace") or kwargs.get("out") is not None:
            if Deferred in types:
                self.check_use(func)
            # The functions of `torch.nn.init` pass their tensor by keyword.
            out = kwargs.get("out")
            self._before_writing((args[:1] or [*kwargs.values()]) if out is None else out)
        elif func in _UPDATING_STATISTICS:
            self._before_writing(
                [*args[1:3], kwargs.get("running_mean"), kwargs.get("running_var")]
            )
        elif func in _EXPOSING and self.fuses:
            self._stop_deferring()
        elif func in _SOURCES or (Deferred in types and func in RULES):
            result = self._result(func, Deferred in types, args, kwargs)
            if result is not None:
                return result
        return func(*args, **kwargs)


_SOURCES = {Tensor.index_select, torch.index_select, Tensor.__getitem__, F.linear}
