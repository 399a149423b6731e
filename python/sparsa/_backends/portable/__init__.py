"""Runs programs with a framework's own array operations, on devices that have none of our kernels.

The core declares a *device form* for each primitive that can run this way: a name and typed fields
(`_core.DEVICE_FORMS`). Its implementation here is a function

    def form(xp, arrays, *output_shapes, **fields)

that returns the output, or a list of them. Forms are never differentiated, and they can be traced.
A step that has neither a form nor a definition in simpler steps runs on the host. So does one whose
form declines, by returning None or an `Attempt` that does not hold.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

from ... import _core
from ..arrays import Arrays
from ..base import HALF, Array, Leaves
from . import batches, checks, dense, edges, krylov, products, routes, segments, selection
from .host import Attempt
from .host import Host as Host

Forms = dict[str, Callable[..., Array]]
"""The implementation of each device form, by its name. A call is lowered once for each."""

FORMS: Forms = {
    name: form
    for module in (checks, dense, edges, krylov, products, routes, segments, selection)
    for name, form in module.FORMS.items()
}
_WITHOUT_SPGEMM = {name: form for name, form in FORMS.items() if name != "spgemm"}


def forms_for_graph(call: _core.Call) -> Forms:
    """The forms, but for any whose indices are too many to embed in a compiled graph."""
    fields = (field for step in call.lowered(FORMS).steps for field in step.fields.values())
    lists = (field for field in fields if isinstance(field, _core.TermList))
    fit = all(terms.read(0, batches.CHUNK)[1] is None for terms in lists)
    return FORMS if fit else _WITHOUT_SPGEMM


def run(xp: Arrays, call: _core.Call, arrays: Leaves, host: Host | None = None) -> list[Array]:
    """The outputs of a call, on the device of its inputs. They may share memory with the inputs."""
    return interpret(xp, call.lowered(FORMS), arrays, FORMS, host)


def interpret(
    xp: Arrays, program: _core.DeviceProgram, arrays: Leaves, forms: Forms, host: Host | None = None
) -> list[Array]:
    """Runs each step by its function in `forms`, and frees each array after its last use."""
    like = arrays[program.lead]
    if program.widens and (half := xp.dtype(like)) in HALF:
        wide = [xp.cast_operand(x, "float32") if xp.dtype(x) == half else x for x in arrays]
        outputs = interpret(xp, program, wide, forms, host)
        return [xp.cast(output, half) for output in outputs]
    registers = dict(enumerate(arrays))
    for step in program.steps:
        # A step without inputs gets one of the program's, for its dtype and device.
        operands = [registers[register] for register in step.inputs] or [like]
        form = forms.get(step.form)
        made = form and form(xp, operands, *step.shapes, **step.fields)
        if made is None or type(made) is Attempt:
            host = host or Host()
            on_host = functools.partial(host.run, xp, program, step, operands, like)
            made = on_host() if made is None else xp.either(made.holds, [made.output], on_host)
        if type(made) is list:
            registers.update(enumerate(made, step.first_output))
        else:
            registers[step.first_output] = made
        for register in step.freed:
            del registers[register]
    return [registers[register] for register in program.outputs]


def viewed(xp: Arrays, call: _core.Call, arrays: Leaves) -> list[Array]:
    """The outputs of a call that moves no element."""
    outputs = run(xp, call, arrays)
    return outputs if call.may_alias else [xp.copy(output) for output in outputs]
