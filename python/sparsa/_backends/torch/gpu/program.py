"""Runs the steps of a program, leaving 16-bit floats as they are wherever a kernel reads them."""

from __future__ import annotations

import math
from typing import Any

import torch

from .... import _core
from ... import portable
from ...arrays import Arrays
from ...base import Array, Leaves, Shape
from ...portable.host import Attempt

_MOVES = {"reshape", "permute", "expand", "split"}
_EXACT = (0, 1, -1, math.inf, -math.inf)


class Run:
    """The state of one run of a program. A kernel's form takes it in the place of `xp`."""

    def __init__(self, xp: Arrays, dtype: torch.dtype) -> None:
        self.xp = xp
        self.dtypes = [dtype] * 4
        """The dtypes of the current step's outputs. Its inputs may have others."""
        self.edge_lists: dict[object, Any] = {}
        """The edge lists that earlier steps have checked and sorted."""

    def empty(self, like: Array, shape: Shape) -> Array:
        """The memory for the current step's first output."""
        return like.new_empty(shape, dtype=self.dtypes[0])


def _moves(step: _core.DeviceStep) -> bool:
    return step.form in _MOVES or (step.form == "remap" and step.fields["targets"] is None)


def _is_exact(step: _core.DeviceStep) -> bool:
    """Whether a step gives the same numbers in 16 bits as in 32."""
    is_signs = step.form == "by_sign" and all(own in _EXACT for own in step.fields.values())
    return is_signs or _moves(step)


def _computed_with(steps: list[_core.DeviceStep]) -> set[int]:
    """The registers whose numbers reach some arithmetic. Only the others may be rounded early."""
    found: set[int] = set()
    for step in reversed(steps):
        outputs = range(step.first_output, step.first_output + len(step.shapes))
        if not _moves(step) or not found.isdisjoint(outputs):
            found.update(step.inputs)
    return found


def interpret(
    xp: Arrays, program: _core.DeviceProgram, arrays: Leaves, kernels: portable.Forms
) -> list[Array]:
    """`portable.interpret`, with `kernels` in the place of the portable forms of their names."""
    like, steps, host = arrays[program.lead], program.steps, portable.Host()
    run, registers, stored = Run(xp, like.dtype), dict(enumerate(arrays)), like.dtype
    widens = program.widens and stored.itemsize == 2
    wide = _computed_with(steps) if widens else set()
    for step in steps:
        operands, first = [registers[register] for register in step.inputs], step.first_output
        if step.form in kernels and not _moves(step):
            if widens:
                outputs = range(first, first + len(step.shapes))
                run.dtypes = [torch.float32 if own in wide else stored for own in outputs]
            made = kernels[step.form](run, operands, *step.shapes, **step.fields)
        else:
            own = like
            if widens and not _is_exact(step):
                operands = [x.float() if x.dtype == stored else x for x in operands]
                own = like.new_empty(0, dtype=torch.float32)
            # A step without inputs gets one of the program's, for its dtype and device.
            operands, form = operands or [own], portable.FORMS.get(step.form)
            made = form and form(xp, operands, *step.shapes, **step.fields)
            if isinstance(made, Attempt):
                made = made.output if made.holds else None
            if made is None:
                made = host.run(xp, program, step, operands, own)
        registers.update(enumerate(made if isinstance(made, list) else [made], first))
        for register in step.freed:
            del registers[register]
    results = [registers[register] for register in program.outputs]
    return [x.to(stored) for x in results] if widens else results
