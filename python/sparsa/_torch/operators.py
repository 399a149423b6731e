"""Running a primitive's kernel on tensors, directly or as a registered operator.

Graphs and tensor subclasses see the operators, which refer to a primitive by a token.
"""

from __future__ import annotations

import contextlib
import itertools
import weakref
from collections.abc import Sequence
from typing import Any

import torch

from .. import _portable
from .._backend import Shape, backend_named
from .._primitives import Primitive
from . import private

PORTABLE_ON_CPU = False
"""Sends CPU tensors down the path of other devices, so that it can be checked without one."""

PLAIN = (torch.Tensor, torch.nn.Parameter)
_TOKENS = itertools.count()
_PRIMITIVES: weakref.WeakValueDictionary[int, Primitive] = weakref.WeakValueDictionary()
# A graph outlives the call that traced it, and nothing tells us when it dies.
_IN_GRAPHS: list[Primitive] = []


def run(
    primitive: Primitive, tensors: Sequence[torch.Tensor], shapes: Sequence[Shape]
) -> Sequence[torch.Tensor]:
    """The outputs, with no derivative."""
    if not private.is_intercepted():
        for tensor in tensors:
            if type(tensor) not in PLAIN or private.is_wrapped(tensor):
                break
        else:
            return _kernel(primitive, tensors, shapes)
    token = next(_TOKENS)
    _PRIMITIVES[token] = primitive
    if private.is_recorded():
        _IN_GRAPHS.append(primitive)
    padded = [*tensors, *[None] * (_MOST_INPUTS - len(tensors))]
    if len(shapes) == 1:
        return [torch.ops.sparsa.run(token, shapes[0], *padded)]
    outputs: Sequence[torch.Tensor] = torch.ops.sparsa.run_pair(token, *shapes, *padded)
    return outputs


def _kernel(
    primitive: Primitive, tensors: Sequence[torch.Tensor], shapes: Sequence[Shape]
) -> list[torch.Tensor]:
    first = tensors[0]
    if first.is_meta:
        return [first.new_empty(shape) for shape in shapes]
    if (PORTABLE_ON_CPU or not first.is_cpu) and _portable.covers(primitive):
        return _on_device(primitive, tensors, shapes)
    if first.dtype == torch.bfloat16:
        arrays = [
            private.numpy_of(tensor.detach().view(torch.int16), force=True).view("V2")
            for tensor in tensors
        ]
        results = primitive.compute(arrays, shapes, torch.get_num_threads())
        outputs = [
            torch.from_numpy(result.view("i2")).view(torch.bfloat16).detach() for result in results
        ]
    else:
        try:
            arrays = [private.numpy_of(tensor) for tensor in tensors]
        except (RuntimeError, TypeError):
            # Another device, or a conjugation that is still pending. Forcing always is slower.
            arrays = [private.numpy_of(tensor, force=True) for tensor in tensors]
        results = primitive.compute(arrays, shapes, torch.get_num_threads())
        outputs = [torch.from_numpy(result) for result in results]
    return outputs if first.is_cpu else [output.to(first.device) for output in outputs]


def _on_device(
    primitive: Primitive, tensors: Sequence[torch.Tensor], shapes: Sequence[Shape]
) -> list[torch.Tensor]:
    device = tensors[0].device.type
    arrays = [tensor.detach().resolve_conj().resolve_neg() for tensor in tensors]
    # The program has chosen the type already.
    autocasts = torch.amp.is_autocast_available(device)
    with torch.autocast(device, enabled=False) if autocasts else contextlib.nullcontext():
        outputs = _portable.run(backend_named("torch"), primitive, arrays, shapes)
    # Autograd forbids changing a function's output in place if it is a view.
    return [output.contiguous().detach() for output in outputs]


# The inputs are separate arguments because the fallback for batched gradients takes no list.
_MOST_INPUTS = 4
_LIBRARY = torch.library.Library("sparsa", "DEF")  # type: ignore[no-untyped-call]


def _define(name: str, outputs: int) -> None:
    def result(tensors: list[torch.Tensor]) -> Any:
        return tensors[0] if outputs == 1 else tuple(tensors)

    def real(token: int, *args: Any) -> Any:
        tensors = [tensor for tensor in args[outputs:] if tensor is not None]
        return result(
            _kernel(_PRIMITIVES[token], tensors, [tuple(shape) for shape in args[:outputs]])
        )

    def fake(token: int, *args: Any) -> Any:
        return result([args[outputs].new_empty(shape) for shape in args[:outputs]])

    shapes = ", ".join(f"SymInt[] shape{k}" for k in range(outputs))
    inputs = ", ".join(f"Tensor{'?' if k else ''} input{k}" for k in range(_MOST_INPUTS))
    returns = "Tensor" if outputs == 1 else f"({', '.join(['Tensor'] * outputs)})"
    torch.library.define(
        f"sparsa::{name}", f"(int token, {shapes}, {inputs}) -> {returns}", lib=_LIBRARY
    )
    torch.library.impl(f"sparsa::{name}", "CompositeExplicitAutograd", real, lib=_LIBRARY)
    torch.library.register_fake(f"sparsa::{name}", fake, lib=_LIBRARY)


_define("run", 1)
_define("run_pair", 2)
