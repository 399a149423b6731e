"""Checking derivatives against finite differences."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._arguments.checks import checked_function
from .._backends.base import COMPLEX, HALF, Array, Leaves
from .._backends.interfaces import Backend
from .._tensor.tensor import SparseTensor
from . import tree
from .vjp import common_backend

Numbers: TypeAlias = NDArray[Any]


class _Precision(NamedTuple):
    step: float
    tolerance: float
    epsilon: float
    other_steps: tuple[float, ...]
    """Multiples of the step. Long ones escape rounding, and short ones curvature."""
    advice: str


_DOUBLE = _Precision(1e-6, 1e-5, 2.0**-52, (1e1, 1e2, 1e3, 1e-1, 1e-2), "")
_SINGLE = _Precision(
    4e-3,
    1e-2,
    2.0**-23,
    (1 / 4, 4, 1 / 16, 16),
    "; in single precision rounding can cause this, so check again in float64",
)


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
    backend, leaves = common_backend("gradcheck", primals)
    patterns: list[list[Any]] = []

    def flat(*arrays: Array) -> Leaves:
        output = f(*tree.refilled(primals, arrays))
        found = [leaf._pattern for leaf in tree.leaves(output) if isinstance(leaf, SparseTensor)]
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
    _Check(backend, precision).run(flat, leaves, order, "")
    return True


class _Check:
    def __init__(self, backend: Backend, precision: _Precision) -> None:
        self.xp, self.precision = backend, precision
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
        outputs, pullback = xp.autodiff.vjp(f, primals)
        cotangents = [self.direction(output) for output in outputs]
        tangents = [self.direction(primal) for primal in primals]
        grads = pullback(cotangents)
        sizes = np.abs(self.host(outputs))
        weights = self.host([xp.autodiff.adjoint(cotangent) for cotangent in cotangents])
        for k, (primal, tangent) in enumerate(zip(primals, tangents, strict=True)):

            def along(array: Array, k: int = k) -> Leaves:
                return f(*primals[:k], array, *primals[k + 1 :])

            def slopes(step: float, k: int = k, along: Any = along) -> Numbers:
                up, down = (
                    self.host(_moved(along, primals[k], tangents[k], h)) for h in (step, -step)
                )
                return (up - down) / (2 * step)

            forward = self.host(xp.autodiff.jvp(along, [primal], [tangent]))
            reverse = self.host([xp.autodiff.adjoint(grads[k]) * tangent]).real.sum()
            wrong = self.disagreement(np.append(forward, reverse), slopes, weights, sizes)
            if wrong is not None:
                mode = "forward" if wrong[0] < len(forward) else "reverse"
                raise AssertionError(
                    f"gradcheck: {mode} mode{inner} gives {wrong[1]} for input {k}, but finite "
                    f"differences give {wrong[2]}{self.precision.advice}"
                )
        if order > 1:
            self.run(
                lambda *xs: xp.autodiff.jvp(f, xs, tangents),
                primals,
                order - 1,
                f" of forward mode{inner}",
            )
            self.run(
                lambda *xs: xp.autodiff.vjp(f, xs)[1](cotangents),
                primals,
                order - 1,
                f" of reverse mode{inner}",
            )

    def disagreement(
        self, found: Numbers, slopes: Callable[[float], Numbers], weights: Numbers, sizes: Numbers
    ) -> tuple[int, Any, Any] | None:
        """The first slope that agrees at no step. The last is that of the weighted outputs."""
        step, tolerance, epsilon, other_steps, _ = self.precision

        def projected(errors: Numbers) -> Numbers:
            return np.append(errors, np.linalg.norm(errors * weights))

        def compared(each: Numbers, rounding: Numbers) -> tuple[Numbers, Numbers]:
            scale = np.abs(each)
            # Rounding in the function itself limits what a difference can resolve.
            allowed = projected(
                tolerance * (scale + 1e-2 * scale.max(initial=0.0) + 1e-4 + 1e-3 * sizes)
            )
            expected = np.append(each, (weights * each).real.sum())
            return expected, (np.abs(found - expected) <= allowed) & (
                projected(rounding) <= allowed
            )

        expected, agreed = compared(slopes(step), np.zeros(len(sizes)))
        for other in (factor * step for factor in other_steps):
            if agreed.all():
                break
            # Such a step may leave the function's domain, and then says nothing.
            with contextlib.suppress(ValueError, RuntimeError), np.errstate(all="ignore"):
                # Richardson's extrapolation cancels the error of second order.
                extrapolated = (4 * slopes(other) - slopes(2 * other)) / 3
                if np.isfinite(extrapolated).all():
                    agreed |= compared(extrapolated, epsilon * sizes / (4 * other))[1]
        first = int(np.argmin(agreed))
        pair = np.real_if_close(found[first]), np.real_if_close(expected[first])
        return None if agreed[first] else (first, *pair)


def _moved(f: Callable[[Array], Leaves], primal: Array, tangent: Array, step: float) -> Leaves:
    try:
        return f(primal + step * tangent)
    except np.linalg.LinAlgError as error:
        if "not Hermitian" not in str(error):
            raise
        raise np.linalg.LinAlgError(
            "gradcheck: it moves each entry on its own, but the function needs a Hermitian matrix; "
            'make it pass `(A + A.mT.conj()) / 2` to the solver, or check with the method "lu"'
        ) from error
