"""Checking derivatives against finite differences."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arguments.checks import checked_function
from .._backends.base import COMPLEX, HALF, Array, Backend, Leaves
from .._tensor.stored import Stored
from . import tree
from .vjp import common_backend

# The step of a central difference, and the error that it may leave, for each precision.
_DOUBLE = (1e-6, 1e-5)
_SINGLE = (4e-3, 1e-2)


def gradcheck(f: Callable[..., Any], inputs: Any, order: int = 2) -> bool:
    """Checks the derivatives of `f(*inputs)` in both modes, and their nestings up to `order`.

    `inputs` is one tensor or a tuple of them; inputs and outputs may be trees with dense or sparse
    leaves. Each input is moved along a fixed random direction on its own pattern, and the result
    compared with central differences, so double precision makes the check much sharper. Returns
    True, or raises an `AssertionError` that names the mode and the input.
    """
    if not isinstance(order, int) or order < 1:
        raise ValueError(f"gradcheck: order is {order!r}, but it must be at least 1")
    checked_function("gradcheck", f)
    primals = tuple(inputs) if isinstance(inputs, (tuple, list)) else (inputs,)
    backend, leaves = common_backend("gradcheck", primals)
    patterns: list[list[Any]] = []

    def flat(*arrays: Array) -> Leaves:
        output = f(*tree.refilled(primals, arrays))
        found = [leaf._pattern for leaf in tree.leaves(output) if isinstance(leaf, Stored)]
        if patterns and patterns[0] != found:
            raise ValueError(
                "gradcheck: the output's pattern changes with the input, so there is no "
                "derivative here; fix the pattern with `sparse_mask`"
            )
        patterns[:] = [found]
        return tree.arrays(output)

    leaves = [backend.detach(leaf) for leaf in leaves]
    outputs = flat(*leaves)
    if not outputs:
        raise TypeError("gradcheck: the function has no floating-point output of its framework")
    dtypes = {backend.dtype(array) for array in (*leaves, *outputs)}
    if dtypes.intersection(HALF):
        raise TypeError("gradcheck: half precision is too coarse for finite differences")
    precision = _DOUBLE if dtypes <= {"float64", "complex128"} else _SINGLE
    _Check(backend, *precision).run(flat, leaves, order, "")
    return True


class _Check:
    def __init__(self, backend: Backend, step: float, tolerance: float) -> None:
        self.xp, self.step, self.tolerance = backend, step, tolerance
        self.random = np.random.default_rng(0)

    def direction(self, like: Array) -> Array:
        parts = self.random.standard_normal((2, *like.shape))
        dtype = self.xp.dtype(like)
        numbers = parts[0] + 1j * parts[1] if dtype in COMPLEX else parts[0]
        return self.xp.cast(self.xp.from_numpy(np.asarray(numbers), self.xp.device(like)), dtype)

    def host(self, arrays: Leaves) -> NDArray[np.complex128]:
        flat = [self.xp.to_numpy(array, "gradcheck").ravel() for array in arrays]
        return np.concatenate(flat).astype(np.complex128)

    def run(self, f: Callable[..., Leaves], primals: Leaves, order: int, inner: str) -> None:
        xp = self.xp
        outputs, pullback = xp.vjp(f, primals)
        cotangents = [self.direction(output) for output in outputs]
        tangents = [self.direction(primal) for primal in primals]
        grads = pullback(cotangents)
        # Rounding in the function itself limits what a difference can resolve.
        noise = self.tolerance * 1e-3 * np.abs(self.host(outputs))
        weights = self.host([xp.adjoint(cotangent) for cotangent in cotangents])
        for k, (primal, tangent) in enumerate(zip(primals, tangents, strict=True)):

            def along(array: Array, k: int = k) -> Leaves:
                return f(*primals[:k], array, *primals[k + 1 :])

            up, down = (self.host(along(primal + h * tangent)) for h in (self.step, -self.step))
            expected = (up - down) / (2 * self.step)
            scale = np.abs(expected)
            allowed = self.tolerance * (scale + 1e-2 * scale.max(initial=0.0) + 1e-4) + noise
            found = self.host(xp.jvp(along, [primal], [tangent]))
            self.compare(f"forward mode{inner}", k, found, expected, allowed)
            projected = self.host([xp.adjoint(grads[k]) * tangent]).real.sum()
            bound = np.linalg.norm(allowed * weights)
            self.compare(
                f"reverse mode{inner}", k, projected, (weights * expected).real.sum(), bound
            )
        if order > 1:
            self.run(
                lambda *xs: xp.jvp(f, xs, tangents), primals, order - 1, f" of forward mode{inner}"
            )
            self.run(
                lambda *xs: xp.vjp(f, xs)[1](cotangents),
                primals,
                order - 1,
                f" of reverse mode{inner}",
            )

    @staticmethod
    def compare(mode: str, k: int, found: Any, expected: Any, allowed: Any) -> None:
        wrong = np.flatnonzero(~(np.abs(found - expected) <= allowed))
        if wrong.size:
            pair = (np.real_if_close(np.ravel(side)[wrong[0]]) for side in (found, expected))
            raise AssertionError(
                "gradcheck: {} gives {} for input {k}, but finite differences give {}".format(
                    mode, *pair, k=k
                )
            )
