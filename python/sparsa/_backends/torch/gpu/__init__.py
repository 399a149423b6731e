"""The hot primitives as Triton kernels. Like the portable forms, they are never differentiated."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from .... import _core
from ... import portable
from ...arrays import Arrays
from ...base import Array, Leaves
from . import attention, forms

_FORMS: dict[str, Callable[..., Any]] = {**portable.FORMS, **forms.FORMS, **attention.FORMS}


def steps_of(call: _core.Call, like: Array) -> portable.Listed | None:
    """The steps of a call, unless the kernels lack its type or a step has no form."""
    if not like.is_floating_point():
        return None
    listed = call.listed(attention=True)
    if not all(attention.fits(listed, step) for step in listed[0]):
        listed = call.listed()
    return listed if all(step[0] in _FORMS for step in listed[0]) else None


def run(xp: Arrays, listed: portable.Listed, tensors: Leaves) -> list[Array]:
    """The outputs, on the device of the inputs. They may share memory with those."""
    # Triton launches on the current device, and a negative number leaves that as it is.
    with torch.cuda.device(tensors[0].device.index if tensors[0].is_cuda else -1):
        return portable.interpreted(xp, listed, tensors, _FORMS)
