"""`sparsa::call`, the one custom operator that graphs, tracers and tensor subclasses see.

Exported graphs store its arguments, so they never change:

- `call`: the JSON description of a call, and `sizes`: the sizes that the description leaves open.
- `shapes`: the shape of each output, preceded by its rank.
- `patterns`: under `torch.compile`, small tensors that refer to the patterns and are inputs of the
  graph. A graph that may be saved holds each pattern in full, as a constant.
- `inputs`, and the `residuals` of an earlier call.
- `keep`: whether the call's own residuals are returned as a last output.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from ... import _core
from ..base import Array, Leaves, Ran, Shape
from . import kernel, private

LIBRARY = torch.library.Library("sparsa", "DEF")  # type: ignore[no-untyped-call]
torch.library.define(
    "sparsa::call",
    "(str call, SymInt[] sizes, SymInt[] shapes, Tensor[] patterns, Tensor[] inputs, "
    "Tensor? residuals, bool keep) -> Tensor[]",
    lib=LIBRARY,
    # It reads tensors on the host, and caches indices on the device.
    tags=(torch.Tag.cudagraph_unsafe, torch.Tag.pt2_compliant_tag),
)
OPERATOR = torch.ops.sparsa.call.default

_REFERENCE_SIZE = 3
"""The length of a tensor that refers to a pattern or to residuals."""

# Each entry dies with the graph that holds its tensor.
_IN_FULL: weakref.WeakValueDictionary[int, torch.Tensor] = weakref.WeakValueDictionary()
_DECODED: weakref.WeakKeyDictionary[Any, tuple[_core.Pattern, Any]] = weakref.WeakKeyDictionary()


def in_full(pattern: _core.Pattern) -> torch.Tensor:
    """The whole pattern, encoded as a tensor of integers."""
    tensor = _IN_FULL.get(pattern.id)
    if tensor is None:
        tensor = _IN_FULL[pattern.id] = private.lasting_tensor(pattern.in_full())
    return tensor


def _read(tensor: torch.Tensor) -> Any:
    """The integers of a reference, as a list, or of a pattern in full, as an array."""
    if private.in_transform():
        # Reading a tensor detaches it, and a transform would wrap that in a tensor without memory.
        with private.unobserved():
            return _read(private.without_transforms(tensor))
    return tensor.tolist() if tensor.shape[0] == _REFERENCE_SIZE else private.numpy_of(tensor)


def _resolved(tensor: torch.Tensor) -> _core.Pattern:
    """The pattern that a tensor refers to or holds."""
    if tensor.shape[0] == _REFERENCE_SIZE:
        return _core.Pattern.resolve(_read(tensor))[0]
    storage = private.without_transforms(tensor).untyped_storage()
    if storage not in _DECODED:
        _DECODED[storage] = _core.Pattern.resolve(_read(tensor))
    return _DECODED[storage][0]


def flattened(shapes: Sequence[Shape]) -> list[int]:
    return [number for shape in shapes for number in (len(shape), *shape)]


def unflattened(numbers: Sequence[int]) -> list[Shape]:
    supply = iter(numbers)
    return [tuple(itertools.islice(supply, int(rank))) for rank in supply]


def restored(
    text: str, sizes: Sequence[int], shapes: Sequence[int], patterns: Leaves
) -> _core.Call:
    """The call that the operator's arguments describe."""
    found = [_resolved(tensor) for tensor in patterns]
    call = _core.restore(text, sizes, found, torch.get_num_threads())
    if flattened(call.shapes) != list(shapes):
        raise ValueError(
            f"{call.name}: the result has shape {call.shapes}, but the graph was made for "
            f"{unflattened(shapes)}; compile with `dynamic=False`"
        )
    return call


class Deferred(NamedTuple):
    """A stand-in for a call whose patterns or sizes are known only when the graph runs."""

    template: _core.Call
    """The call on placeholder patterns, with the sizes of the traced example."""
    sizes: Sequence[int]
    patterns: Leaves
    input_shapes: Sequence[Shape]
    shapes: Sequence[Shape]

    @property
    def is_view(self) -> bool:
        return False

    @property
    def reads(self) -> list[int]:
        return self.template.reads

    @property
    def yields(self) -> list[int]:
        return self.template.yields

    def _derivative(
        self,
        made: _core.Call,
        sources: Sequence[Shape],
        seeds: Sequence[bool],
        targets: Sequence[Shape],
    ) -> Deferred:
        ends = [*self.input_shapes, *self.shapes]
        inputs = [*[ends[place] for place in made.reads], *itertools.compress(sources, seeds)]
        return self._replace(
            template=made, input_shapes=inputs, shapes=[targets[place] for place in made.yields]
        )

    def jvp(self, moving: Sequence[bool]) -> Deferred:
        return self._derivative(self.template.jvp(moving), self.input_shapes, moving, self.shapes)

    def vjp(self, wanted: Sequence[bool], given: Sequence[bool]) -> Deferred:
        return self._derivative(
            self.template.vjp(wanted, given), self.shapes, given, self.input_shapes
        )

    def vmap(self, size: int, batched: Sequence[bool]) -> Deferred:
        pairs = zip(self.input_shapes, batched, strict=True)
        return self._replace(
            template=self.template.vmap(private.example_size(size), batched),
            sizes=[*self.sizes, size],
            input_shapes=[(size, *shape) if flag else shape for shape, flag in pairs],
            shapes=[(size, *shape) for shape in self.shapes],
        )


def deferred(
    text: str, sizes: Sequence[int], shapes: Sequence[int], patterns: Leaves, inputs: Leaves
) -> Deferred:
    template = _core.restore(text, [private.example_size(size) for size in sizes], None, 1)
    return Deferred(
        template, sizes, patterns, [tuple(x.shape) for x in inputs], unflattened(shapes)
    )


def is_direct(tensors: Leaves) -> bool:
    """Whether the kernels may read these tensors: no tracer or subclass must see the operator."""
    for tensor in tensors:
        if type(tensor) not in kernel.PLAIN:
            return False
    return not private.is_intercepted()


def run(call: _core.Call | Deferred, tensors: Leaves, residuals: Array) -> Ran:
    """Runs a call below autograd: directly if possible, and otherwise through the operator."""
    if isinstance(call, Deferred):
        template, sizes, patterns = call.template, call.sizes, call.patterns
        text = template.describe()[0]
    elif is_direct(tensors):
        return kernel.run(call, tensors, residuals)
    else:
        template, (text, sizes, natives) = call, call.describe()
        recorded = private.is_recorded()
        patterns = [
            in_full(p) if recorded else private.lasting_tensor(p.reference()) for p in natives
        ]
    keep = template.has_residuals
    with private.below_autograd():
        outputs = OPERATOR(
            text, sizes, flattened(call.shapes), patterns, list(tensors), residuals, keep
        )
    return (outputs[:-1], outputs[-1]) if keep else (outputs, None)


def finished(call: _core.Call | Deferred, ran: Ran, keep: bool) -> list[torch.Tensor]:
    """The operator's return value: contiguous outputs, and the residuals if `keep`."""
    outputs, left = [output.contiguous() for output in ran[0]], ran[1]
    if isinstance(call, _core.Call) and left is not None:
        # With these kept, a loop factorises an unchanged matrix once, with or without gradients.
        call.keep(_read(left))
    return (
        [*outputs, torch.zeros(_REFERENCE_SIZE, dtype=torch.int64) if left is None else left]
        if keep
        else outputs
    )


def _real(
    text: str,
    sizes: list[int],
    shapes: list[int],
    patterns: Leaves,
    inputs: Leaves,
    residuals: Array,
    keep: bool,
) -> list[torch.Tensor]:
    call = restored(text, sizes, shapes, patterns)
    return finished(call, kernel.run(call, inputs, residuals), keep)


def _fake(
    text: str,
    sizes: list[int],
    shapes: list[int],
    patterns: Leaves,
    inputs: Leaves,
    residuals: Array,
    keep: bool,
) -> list[torch.Tensor]:
    call = deferred(text, sizes, shapes, patterns, inputs)
    outputs = kernel.empty_outputs(call.template, call.shapes, inputs[call.template.lead])
    return outputs + (
        [inputs[0].new_empty(_REFERENCE_SIZE, dtype=torch.int64, device="cpu")] if keep else []
    )


torch.library.impl("sparsa::call", "CompositeExplicitAutograd", _real, lib=LIBRARY)
torch.library.register_fake("sparsa::call", _fake, lib=LIBRARY)
