"""The fast path on a device: products without batches, in float32 or float64.

A device works while the host issues the next operator, so a small product costs what the host takes
to issue it. Like the fast path on the CPU, this one is taken only while nothing watches.
"""

from __future__ import annotations

import torch

from ... import _core
from .. import portable
from ..base import Array, Leaves, Shape
from ..portable import batches
from ..portable.transfers import on_device
from . import csr, kernel, private, storage
from .kernel import ARRAYS

_DTYPES = (torch.float32, torch.float64)
_FORMS = ("spmm", "reshape", "permute")


def _product(
    first: Array,
    x: Array,
    shape: Shape,
    rows: _core.IndexArray,
    columns: _core.IndexArray,
    omit: int,
) -> Array:
    ends = (columns, rows) if omit == 1 else (rows, columns)
    if (structure := csr.structure_of(ARRAYS, *ends, x)) and x.numel():
        return (csr.spmm if omit else csr.sddmm)(structure, first, x).detach()
    targets, sources = on_device(ARRAYS, ends[0], x), on_device(ARRAYS, ends[1], x)
    if targets.shape[0] * x.shape[1] > batches.CHUNK:
        fields = {"rows": rows, "columns": columns, "omit": omit}
        return portable.FORMS["spmm"](ARRAYS, [first, x], shape, **fields).detach()
    if not omit:
        return first.index_select(0, sources).mul_(x.index_select(0, targets)).sum(1)
    terms = x.index_select(0, sources).mul_(first.unsqueeze(1))
    return x.new_zeros(shape).index_add_(0, targets, terms)


def run(call: _core.Call, tensors: Leaves) -> Leaves | None:
    """The outputs, or None if the call needs the general route. Autograd must be off."""
    like = tensors[0]
    if kernel.TRITON or not call.is_product or like.dtype not in _DTYPES or like.is_meta:
        return None
    for tensor in tensors:
        if type(tensor) not in kernel.PLAIN or tensor.layout != torch.strided:
            return None
        if private.is_wrapped(tensor) or private.is_zero_tensor(tensor):
            return None
        storage.check(call.name, tensor)
    program, registers = call.lowered(portable.FORMS), dict(enumerate(tensors))
    steps = program.steps
    for step in steps:
        if step.form not in _FORMS or len(step.shapes[0]) > 2:
            return None
    # For each register that nothing else shares memory with, whether it holds a view.
    owned = {}
    for step in steps:
        form, inputs, output = step.form, step.inputs, step.first_output
        first = registers[inputs[0]]
        if form == "spmm":
            x, shape = registers[inputs[1]], step.shapes[0]
            if x.ndim != 2 or first.ndim + len(shape) != 3:
                return None
            registers[output], owned[output] = _product(first, x, shape, **step.fields), False
        else:
            registers[output] = portable.FORMS[form](ARRAYS, [first], *step.shapes, **step.fields)
            if owned.pop(inputs[0], None) is not None:
                owned[output] = True
    outputs = []
    for output in program.outputs:
        is_view, found = owned.pop(output, None), registers[output]
        if is_view is None:
            return None
        # Autograd forbids in-place writes to the views that a function returns.
        outputs.append(found.contiguous().detach() if is_view else found)
    return outputs
