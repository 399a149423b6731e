"""Fused attention and its gradients on Triton kernels, with no `entries × width` array."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from .... import _core
from ...arrays import Arrays
from ...base import Array, Leaves, Shape
from ...portable.transfers import derived_on_device
from . import attention_kernels as kernels
from .launch import lanes_for, launch, padded, reduce
from .schedule import Level, schedule

WIDEST = 256
"""The widest head that a lane can hold. Wider ones run as separate products and a softmax."""


def supports(program: _core.DeviceProgram) -> bool:
    """Whether the kernels take the head widths of every attention step of `program`."""
    inputs = (step.inputs[:3] for step in program.steps if step.form in FORMS)
    return all(0 < program.shape(register)[-1] <= WIDEST for qkv in inputs for register in qkv)


class _Attention:
    """The inputs of one step, as arguments of the kernels."""

    def __init__(
        self,
        xp: Arrays,
        arrays: Leaves,
        rows: _core.IndexArray,
        columns: _core.IndexArray,
        additive: bool,
        slopes: list[float],
        has_bias: bool,
        dropout: float | None,
    ) -> None:
        self.rows, self.columns = rows, columns
        self.q, self.k, self.v = (array.contiguous() for array in arrays[:3])
        *batch, _, self.heads, key_width = self.q.shape
        self.members, self.device = math.prod(batch), self.q.device
        self.entries = len(schedule(rows, columns, self.device)[0].slots) if self.q.numel() else 0
        # Triton would round a number that is an argument to single precision.
        factor = 0.0 if dropout in (None, 1) else 1 / (1 - dropout)
        numbers = np.array([*slopes, factor], xp.dtype(self.q))
        key = f"{numbers.tolist()} in {numbers.dtype}"
        self.given: dict[str, Any] = {
            "queries": self.q, "keys": self.k, "values": self.v,
            "numbers": derived_on_device(xp, rows, key, self.q, lambda: numbers),
            "heads": self.heads, "entries": self.entries, "each": batch[-1],
            "key_width": key_width, "width": self.v.shape[-1], "ADDITIVE": additive,
            "bias": None, "bias_member_step": 0, "bias_head_step": 0, "bias_slot_step": 1,
            "seeds": None, "threshold": None,
        }  # fmt: skip
        if has_bias:
            bias = arrays[3]
            is_shared = math.prod(bias.shape[:-2]) == 1
            self.given["bias"] = (bias if is_shared else bias.expand(*batch, -1, -1)).contiguous()
            self.given["bias_member_step"] = 0 if is_shared else bias.shape[-2] * self.entries
            self.given["bias_head_step"] = self.entries if bias.shape[-2] > 1 else 0
        if dropout is not None:
            # The bytes of a seed are in big-endian order.
            self.given["seeds"] = arrays[3 + has_bias].flip(-1).to(torch.uint8).view(torch.int64)
            threshold = np.array([min(int(dropout * 2**64), 2**64 - 1)], np.uint64).view(np.int64)
            self.given["threshold"] = derived_on_device(
                xp, rows, f"dropout {dropout}", self.q, lambda: threshold
            )

    def _launch(self, kernel: Any, level: Level, given: dict[str, Any]) -> None:
        wide = {"KEY_WIDE": padded(given["key_width"]), "WIDE": padded(given["width"])}
        lanes = lanes_for(2 * max(wide.values()))
        programs = self.members * self.heads * -(-level.table.shape[1] // lanes)
        launch(kernel, programs, LANES=lanes, **wide, **level.arguments(), **given)

    def _empty(self, rows: int, *width: int) -> Array:
        return self.q.new_empty((*self.q.shape[:-3], rows, self.heads, *width))

    def forward(self) -> tuple[torch.Tensor, torch.Tensor]:
        """The result, and the logarithm of the sum of each row's softmax."""
        rows, others, width = self.rows.bound, self.columns.bound, self.v.shape[-1]
        out, logs = self._empty(rows, width), self._empty(rows)
        given = {**self.given, "out": out, "logs": logs, "rows": rows, "others": others}
        for level in schedule(self.rows, self.columns, self.device):
            partial, partial_logs = self._empty(level.partials, width), self._empty(level.partials)
            self._launch(
                kernels.attend, level, {**given, "partial": partial, "partial_logs": partial_logs}
            )
            given |= dict.fromkeys(["queries", "keys", "seeds", "threshold"])
            given |= {"values": partial, "bias": partial_logs, "others": level.partials}
            given |= {"bias_member_step": level.partials * self.heads, "bias_head_step": 1}
            given |= {"bias_slot_step": self.heads, "ADDITIVE": False}
        return out, logs

    def gradients(self, cotangent: torch.Tensor, shapes: list[Shape]) -> Leaves:
        (out, logs), outputs = self.forward(), [self.q.new_empty(shape) for shape in shapes]
        shared = {**self.given, "cotangent": cotangent.contiguous(), "logs": logs}
        shared["means"] = out.mul_(cotangent).sum(-1)
        for by_column, wholes in enumerate([outputs[:1], outputs[1:3]]):
            groups, sources = (self.columns, self.rows) if by_column else (self.rows, self.columns)
            levels = schedule(groups, sources, self.device)
            if not levels:
                continue
            partials = [self._empty(levels[0].partials, whole.shape[-1]) for whole in wholes]
            given = {
                "out": wholes[0],
                "partial": partials[0],
                "value_out": None,
                "value_partial": None,
            }
            given["bias_out"] = outputs[3] if len(outputs) > 3 and not by_column else None
            if by_column:
                given |= {"value_out": wholes[1], "value_partial": partials[1]}
            sizes = {"rows": groups.bound, "others": sources.bound}
            self._launch(kernels.attend_back, levels[0], {**shared, **given, **sizes})
            for whole, partial in zip(wholes, partials, strict=True):
                reduce(levels[1:], whole.flatten(-2), x=partial.flatten(-2))
        return outputs


def _attention(
    xp: Arrays,
    arrays: Leaves,
    *shapes: Shape,
    rows: _core.IndexArray,
    columns: _core.IndexArray,
    additive: bool,
    slopes: list[float],
    has_bias: bool,
    dropout: float | None,
    backward: bool,
) -> Leaves:
    step = _Attention(xp, arrays, rows, columns, additive, slopes, has_bias, dropout)
    return step.gradients(arrays[-1], list(shapes)) if backward else [step.forward()[0]]


FORMS: dict[str, Callable[..., Any]] = {"attention": _attention}
