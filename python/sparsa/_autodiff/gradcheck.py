"""Checking derivatives against finite differences. The core decides, and this evaluates."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._arguments.checks import checked_function
from .._backends.base import COMPLEX, HALF, Array, Leaves
from .._tensor.tensor import SparseTensor
from . import tree
from .vjp import common_backend

Numbers: TypeAlias = NDArray[np.float64]
"""The elements of arrays in a flat list, with two numbers for a complex one."""
Derivatives: TypeAlias = Sequence[tuple[bool, int]]
"""For each differentiation, whether it is in reverse mode, and how many inputs its function has."""


def gradcheck(f: Callable[..., Any], inputs: Any, order: int = 2) -> bool:
    """Checks the derivatives of `f(*inputs)` in both modes, and their nestings up to `order`.

    `inputs` is one tensor or a tuple of them; inputs and outputs may be trees with dense or sparse
    leaves. Each input is moved along a fixed random direction on its own pattern, and the result
    compared with central differences, at other steps too where they disagree. Double precision
    makes the check much sharper. Returns True, or raises an `AssertionError` that names the mode
    and the input.
    """
    if not isinstance(order, int) or order < 1:
        raise ValueError(f"gradcheck: order is {order!r}, but it must be at least 1")
    checked_function("gradcheck", f)
    primals = tuple(inputs) if isinstance(inputs, (tuple, list)) else (inputs,)
    function = _Function(f, primals)
    if not function.outputs:
        raise TypeError("gradcheck: the function has no floating-point output of its framework")
    inputs, outputs = function.described(function.inputs), function.described(function.outputs)
    _core.gradcheck(function.evaluate, inputs, outputs, order)
    return True


class _Function:
    """The user's function on flat lists of arrays, as the core's trait `Function` needs it."""

    def __init__(self, f: Callable[..., Any], primals: tuple[Any, ...]) -> None:
        self._f, self._primals = f, primals
        self._patterns: list[Any] | None = None
        self._xp, inputs = common_backend("gradcheck", primals)
        self.inputs = [self._xp.detach(array) for array in inputs]
        self.outputs = self._flat(self.inputs)

    def described(self, arrays: Leaves) -> list[tuple[str, Numbers]]:
        return [(self._xp.dtype(array), self._numbers(array)) for array in arrays]

    def evaluate(
        self, derivatives: Derivatives, arguments: Sequence[tuple[int, Numbers] | None]
    ) -> Numbers:
        arrays = [None if argument is None else self._array(*argument) for argument in arguments]
        return np.concatenate([*map(self._numbers, self._derived(derivatives, arrays))])

    def _flat(self, arrays: Leaves) -> Leaves:
        output = self._f(*tree.refilled(self._primals, arrays))
        patterns = [leaf._pattern for leaf in tree.leaves(output) if isinstance(leaf, SparseTensor)]
        if self._patterns not in (None, patterns):
            raise _core.pattern_changed()
        self._patterns = patterns
        return tree.arrays(output)

    def _derived(self, derivatives: Derivatives, arrays: Leaves) -> Leaves:
        if not derivatives:
            return self._flat(arrays)
        (*inner, (reverse, count)), autodiff = derivatives, self._xp.autodiff
        primals, seeds = arrays[:count], arrays[count:]
        if reverse:
            pullback = autodiff.vjp(lambda *xs: self._derived(inner, xs), primals)[1]
            return [*map(self._conjugated, pullback([*map(self._conjugated, seeds)]))]
        moving = [k for k, seed in enumerate(seeds) if seed is not None]

        def along(*moved: Array) -> Leaves:
            new = dict(zip(moving, moved, strict=True))
            return self._derived(inner, [new.get(k, primal) for k, primal in enumerate(primals)])

        return autodiff.jvp(along, [primals[k] for k in moving], [seeds[k] for k in moving])

    def _conjugated(self, gradient: Array) -> Array:
        """Converts between the framework's convention for complex gradients and PyTorch's."""
        is_complex = self._xp.dtype(gradient) in COMPLEX
        return self._xp.autodiff.adjoint(gradient).conj() if is_complex else gradient

    def _numbers(self, array: Array) -> Numbers:
        xp = self._xp
        wide = xp.cast(array, "float32") if xp.dtype(array) in HALF else array
        dtype = np.complex128 if xp.dtype(array) in COMPLEX else np.float64
        return np.array(xp.to_numpy(wide, "gradcheck"), dtype).ravel().view(np.float64)

    def _array(self, like: int, numbers: Numbers) -> Array:
        xp, model = self._xp, [*self.inputs, *self.outputs][like]
        elements = numbers.view(np.complex128) if xp.dtype(model) in COMPLEX else numbers
        array = xp.from_numpy(elements.reshape(model.shape), xp.device(model))
        return xp.cast(array, xp.dtype(model))
