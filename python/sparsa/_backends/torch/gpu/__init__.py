"""Triton kernels for the device forms that take the most time. They are never differentiated."""

from __future__ import annotations

import torch

from .... import _core
from ... import portable
from ...arrays import Arrays
from ...base import Array, Leaves
from . import attention, edges, forms, routes
from .program import interpret

KERNELS: portable.Forms = {**forms.FORMS, **edges.FORMS, **routes.FORMS, **attention.FORMS}
"""The forms that have kernels. They take a `program.Run` in the place of `xp`."""
FORMS: portable.Forms = {**portable.FORMS, **KERNELS}
_UNFUSED: portable.Forms = {name: f for name, f in FORMS.items() if name not in attention.FORMS}


def steps_of(call: _core.Call, like: Array) -> _core.DeviceProgram | None:
    """The program for `run`, or None if the kernels lack the dtype."""
    if not like.is_floating_point():
        return None
    program = call.lowered(FORMS)
    return program if attention.supports(program) else call.lowered(_UNFUSED)


def run(xp: Arrays, program: _core.DeviceProgram, tensors: Leaves) -> list[Array]:
    """The outputs, on the device of the inputs. They may share memory with the inputs."""
    # Triton launches on the current device. A negative index leaves that unchanged.
    with torch.cuda.device(tensors[0].device.index if tensors[0].is_cuda else -1):
        return interpret(xp, program, tensors, KERNELS)
