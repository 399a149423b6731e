"""Finding the `autograd.Function`s whose `forward` is running.

PyTorch turns forward mode off during any `forward`, which is quick to test. Only Python's stack
shows which `Function` it is, and with which arguments.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterator, Mapping
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch
from torch.autograd.function import BackwardCFunction

from ..base import uncompiled
from . import private


class FunctionCall(NamedTuple):
    """A running call of the `forward` of a `Function`."""

    name: str
    arguments: list[Any]
    ctx: Any
    """The call's node in autograd's graph, or None if the `Function` uses `setup_context`."""

    @property
    def is_recorded(self) -> bool:
        """Whether autograd will call the `backward`. Without a `ctx`, whether it might."""
        if self.ctx is not None:
            return bool(self.ctx.next_functions)
        return any(isinstance(x, torch.Tensor) and x.requires_grad for x in self.arguments)

    @property
    def is_under_no_grad(self) -> bool:
        """Whether the caller has turned autograd off, which shows only if an input needs it."""
        return self.ctx is not None and any(self.ctx.needs_input_grad) and not self.is_recorded

    @property
    def recomputes(self) -> bool:
        """Whether this is a reentrant checkpoint, whose `backward` runs the code again."""
        return self.name == "CheckpointFunction" and self.is_recorded

    def takes(self, tensor: torch.Tensor) -> bool:
        """Whether `tensor` is an input, also if `forward` has since reused the argument's name."""
        nodes = [node for node, _ in getattr(self.ctx, "next_functions", ()) if node is not None]
        return any(x is tensor for x in self.arguments) or any(
            node is tensor.grad_fn or getattr(node, "variable", None) is tensor for node in nodes
        )


def _subclasses(kind: type[object]) -> Iterator[Any]:
    for each in kind.__subclasses__():
        yield each
        yield from _subclasses(each)


@functools.lru_cache(maxsize=1024)
def _owner(code: CodeType) -> str | None:
    for kind in _subclasses(torch.autograd.Function):
        forward = inspect.unwrap(kind.forward)
        own = getattr(forward, "__code__", None)
        # Dynamo runs rewritten code, which keeps its place in the source.
        if own and (own.co_filename, own.co_firstlineno) == (code.co_filename, code.co_firstlineno):
            return str(kind.__name__)
    return "" if private.is_forward_of_transform(code) else None


def function_of(code: CodeType) -> str | None:
    """The name of the `Function` that has this `forward`; empty if `torch.func` generated it."""
    return _owner(code) if code.co_name == "forward" or code.co_varnames[:1] == ("ctx",) else None


def argument_names(code: CodeType) -> tuple[str, ...]:
    """The names of a function's arguments, with `*args` and `**kwargs`."""
    gathering = code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + gathering.bit_count()]


def call_of(name: str, code: CodeType, variables: Mapping[str, Any]) -> FunctionCall:
    """The call of the `forward` that has this code and these local variables."""
    arguments = [variables.get(each) for each in argument_names(code)]
    if code.co_flags & inspect.CO_VARARGS:
        gathered = arguments[code.co_argcount + code.co_kwonlyargcount]
        arguments += gathered if isinstance(gathered, (tuple, list)) else []
    ctx = next((x for x in arguments if isinstance(x, BackwardCFunction)), None)
    return FunctionCall(name, arguments, ctx)


@uncompiled
def running() -> list[FunctionCall]:
    """The outermost running `Function`, then the wrappers that `torch.func` has put around it.

    Autograd records no `Function` that is called inside another, so those are left out.
    """
    if private.forward_gradients_are_enabled() or torch.is_inference_mode_enabled():
        return []
    found: list[tuple[str, FrameType]] = []
    frame = inspect.currentframe()
    while frame is not None:
        name = function_of(frame.f_code)
        if name is not None:
            found = [(name, frame), *([] if name else found)]
        frame = frame.f_back
    return [call_of(name, frame.f_code, frame.f_locals) for name, frame in found]
