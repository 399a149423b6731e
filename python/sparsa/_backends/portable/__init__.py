"""Runs programs with a framework's own array operations, on devices that have none of our kernels.

The core declares a *device form* for each primitive that can run this way: a name and typed fields
(`_core.DEVICE_FORMS`). Its implementation here is a function

    def form(xp, arrays, *output_shapes, **fields)

that returns the output, or a list of them. Forms are never differentiated, and their control flow
does not depend on values, so they can be traced. A program with a step that has neither a form nor
a definition in simpler steps runs on the CPU instead.
"""

from __future__ import annotations

from collections.abc import Callable

from ... import _core
from ..arrays import Arrays
from ..base import HALF, Array, Leaves
from . import batches, dense, edges, products, segments

Forms = dict[str, Callable[..., Array]]
"""The implementation of each device form, by its name."""

FORMS: Forms = {**dense.FORMS, **segments.FORMS, **products.FORMS, **edges.FORMS}


def covers(call: _core.Call) -> bool:
    """Whether `run` can run the call, so that no step of it needs the CPU."""
    return call.lowered(FORMS) is not None


def fits_in_a_program(call: _core.Call) -> bool:
    """Whether `run` can run the call, with few enough indices to embed them in a compiled graph."""
    program = call.lowered(FORMS)
    if program is None:
        return False
    fields = (field for step in program.steps for field in step.fields.values())
    lists = (field for field in fields if isinstance(field, _core.TermList))
    return all(terms.read(0, batches.CHUNK)[1] is None for terms in lists)


def run(xp: Arrays, call: _core.Call, arrays: Leaves) -> list[Array]:
    """The outputs of a call, on the device of its inputs. They may share memory with the inputs."""
    program = call.lowered(FORMS)
    assert program is not None, "the caller checks `covers`"
    return interpret(xp, program, arrays, FORMS)


def interpret(
    xp: Arrays, program: _core.DeviceProgram, arrays: Leaves, forms: Forms
) -> list[Array]:
    """Runs each step by its function in `forms`, and frees each array after its last use."""
    like = arrays[program.lead]
    if program.widens and (half := xp.dtype(like)) in HALF:
        wide = [xp.cast_operand(x, "float32") if xp.dtype(x) == half else x for x in arrays]
        outputs = interpret(xp, program, wide, forms)
        return [xp.cast(output, half) for output in outputs]
    registers = dict(enumerate(arrays))
    for step in program.steps:
        # A step without inputs gets one of the program's, for its dtype and device.
        operands = [registers[register] for register in step.inputs] or [like]
        made = forms[step.form](xp, operands, *step.shapes, **step.fields)
        registers.update(enumerate(made if isinstance(made, list) else [made], step.first_output))
        for register in step.freed:
            del registers[register]
    return [registers[register] for register in program.outputs]


def viewed(xp: Arrays, call: _core.Call, arrays: Leaves) -> list[Array]:
    """The outputs of a call that moves no element."""
    outputs = run(xp, call, arrays)
    return outputs if call.may_alias else [xp.copy(output) for output in outputs]
