"""The steps of a device's program that run on the host, such as a factorisation."""

from __future__ import annotations

from typing import Any, NamedTuple

from numpy.typing import NDArray

from ... import _core
from ..arrays import Arrays
from ..base import Array, Leaves
from .batches import are_equal
from .transfers import cached, device_key, keep

_MATRICES = 2
"""How many matrices on one pattern are remembered: a system and its preconditioner."""


class Attempt(NamedTuple):
    """The result of a form that counts only if the boolean array `holds`; else the host runs."""

    output: Array
    holds: Array


class Host:
    """The host's part in one run. No array is fetched twice, and nor is an unchanged matrix."""

    def __init__(self, residuals: list[int] | None = None) -> None:
        self._given = residuals or []
        self._arrays: dict[int, NDArray[Any]] = {}
        self.residuals: list[NDArray[Any]] = []
        """A reference to what each step has left. They keep it alive for the steps that follow."""

    def run(
        self,
        xp: Arrays,
        program: _core.DeviceProgram,
        step: _core.DeviceStep,
        operands: Leaves,
        like: Array,
    ) -> Leaves:
        assert step.on_host is not None, f"the form {step.form} may not decline"
        empty = xp.full((0,), 0, like)
        if any(map(xp.is_traced, [empty, *operands])):
            return xp.called_back(step.on_host, [empty, *operands])
        for register, operand in zip(step.inputs, operands, strict=True):
            if register not in self._arrays:
                self._arrays[register] = _fetched(xp, program, operand, register == step.inputs[0])
        arrays = [xp.fetched(empty), *map(self._arrays.__getitem__, step.inputs)]
        outputs, left = step.on_host.run(arrays, self._given, xp.threads())
        if left is not None:
            self._given = left.tolist()
            self.residuals.append(left)
        self._arrays.update(enumerate(outputs, step.first_output))
        return [xp.returned(output, like) for output in outputs]


def _fetched(
    xp: Arrays, program: _core.DeviceProgram, array: Array, is_first: bool
) -> NDArray[Any]:
    """`array` on the host. Values can change unseen, so a matrix is compared with a copy.

    It is taken for a matrix by its length. A step's first operand may be only a triangle.
    """
    length = array.shape[-1] * (4 if is_first else 1) if array.ndim else 0
    if program.matrix is None or length < max(program.matrix[1], 1):
        return xp.fetched(array)
    owner, key = program.matrix[0], device_key(xp, "sent", array)
    sent: list[tuple[Array, NDArray[Any]]] = cached(owner, key, list)
    for copy, on_host in sent:
        is_alike = copy.dtype == array.dtype and on_host.size == array.reshape(-1).shape[0]
        if is_alike and are_equal(copy.reshape(array.shape), array):
            return on_host.reshape(array.shape)
    copy = xp.copy(array)
    return keep(owner, key, [(copy, xp.fetched(copy)), *sent][:_MATRICES])[0][1]
