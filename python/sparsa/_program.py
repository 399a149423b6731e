"""Runs the core's programs on a framework's arrays."""

from __future__ import annotations

import operator
from typing import Any

from . import _core
from ._backend import INEXACT, Array, Backend, Leaves, Shape, accumulator
from ._primitives import Product, Remap, Softmax
from ._solvers import run_linalg

_ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.truediv)
_PRODUCTS = ("matmul", "sampled_matmul")


def run(xp: Backend, program: _core.Program, arrays: Leaves) -> Array:
    """The array of a program's result, given its operands' arrays."""
    name, typing = program.name, program.typing
    result = xp.dtype(arrays[0]) if len(arrays) == 1 else _common_dtype(xp, name, arrays)
    if result not in INEXACT and typing in ("count", "fraction"):
        result = xp.widest_int() if typing == "count" else xp.default_float()
    if result == "bool" and name == "sub":
        raise TypeError("sub: booleans cannot be subtracted")
    working = result if typing == "same" else accumulator(xp, result)
    steps = program.steps(working)
    # Sums and products wrap alike with or without a sign, but the order of numbers differs.
    if result == f"u{working}" and any(s[0] == "product" and s[1][0].has_selectors for s in steps):
        raise TypeError(f"{name}: extremes of {result} are not supported; convert with `to` first")
    registers = [xp.cast(array, working) for array in arrays]
    for kind, settings, inputs, shape in steps:
        operands = [registers[register] for register in inputs]
        if kind == "constant":
            constant = xp.from_numpy(settings.reshape(shape), xp.device(arrays[0]))
            registers.append(xp.cast(constant, working))
        else:
            registers.append(_step(xp, kind, settings, operands, shape))
    if name in _PRODUCTS:
        result = xp.product_dtype(arrays[0], result)
    return xp.cast(registers[program.output], result)


def _common_dtype(xp: Backend, name: str, arrays: Leaves) -> str:
    # As in PyTorch, a single number may live on the host.
    devices = {
        str(xp.device(array)) for array in arrays if array.ndim or str(xp.device(array)) != "cpu"
    }
    if len(devices) > 1 and not xp.places_operands:
        raise ValueError(f"{name}: the operands are on different devices, {sorted(devices)}")
    return xp.common_dtype(arrays)


def _step(xp: Backend, kind: str, settings: Any, inputs: list[Array], shape: Shape) -> Array:
    if kind == "remap":
        return xp.call(Remap(*settings), inputs, shape)
    if kind == "reshape":
        return inputs[0].reshape(shape)
    if kind == "product":
        selectors = [xp.detach(array) for array in inputs] if settings[0].has_selectors else []
        return xp.call(Product(*settings), inputs + selectors, shape)
    if kind == "softmax":
        return xp.call(Softmax(*settings), inputs, shape)
    if kind == "linalg":
        return run_linalg(xp, settings, inputs, shape)
    if kind == "arithmetic":
        # JAX can be told to refuse broadcasting between ranks.
        ranked = [
            x[(None,) * (len(shape) - x.ndim)] if 0 < x.ndim < len(shape) else x for x in inputs
        ]
        return _ARITHMETIC[settings](*ranked)
    if kind == "permute":
        return xp.permute(inputs[0], settings)
    if kind == "sum":
        return inputs[0].sum(settings)
    if kind == "concat":
        return xp.module.concatenate(inputs, settings)
    assert kind == "expand", kind
    return xp.expand(inputs[0], shape)
