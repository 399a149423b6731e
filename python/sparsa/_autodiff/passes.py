"""Running the derivative passes of a coloured pattern."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable

from .. import _core
from .._backends.base import Array, Shape, constant_while_compiling, is_compiling
from .._backends.detection import Report
from .._backends.interfaces import Backend
from .._engine.pattern import with_id, wrapped
from .._tensor.tensor import SparseTensor
from .check import Check, Checked

_EAGER_BATCH = 1 << 19
"""The most elements in an eager batch of seeds. Larger arrays miss the caches and fault pages."""


class Passes:
    """A plan of the core, copied into attributes that `torch.compile` can read."""

    def __init__(self, plan: _core.JacobianPlan) -> None:
        self.plan, self.pattern, self.colors = plan, wrapped(plan.pattern), plan.colors
        self.output, self.input = map(tuple, plan.shapes)
        self.is_batched, self.is_eager_only = plan.is_batched, plan.is_eager_only
        self.checked_modes = tuple(plan.checked_modes)
        self._passes = tuple(
            (reverse, wrapped(seeds), wrapped(sources)) for reverse, seeds, sources in plan.passes()
        )
        self.report: Report | None = None
        """The report of the latest detection of the pattern."""

    @property
    def nbytes(self) -> int:
        """About how much memory its patterns take."""
        return 1024 + 24 * self.pattern.nnz + 16 * (math.prod(self.input) + math.prod(self.output))

    def run(
        self, xp: Backend, f: Callable[[Array], Array], x: Array, is_detected: bool = False
    ) -> Checked:
        """The Jacobian of `f` at `x`, with its checks.

        `is_detected` says that this very call detects the pattern, so a shorter check suffices.
        """
        products = {
            reverse: xp.autodiff.products(f, x, reverse, not self.is_batched)
            for reverse in self.checked_modes
        }
        is_eager = not is_compiling() and xp.tracing.is_concrete(x)
        # XLA precomputes what is linear in constant seeds, which pays unless there are many.
        folds_seeds = not is_compiling() and len(self._passes) <= 2
        values, dtype = None, xp.dtype(x)
        dtypes = [dtype, xp.product_dtype(x, dtype)]
        for reverse, seeds, sources in self._passes:
            with xp.untraced() if folds_seeds else contextlib.nullcontext():
                ones = xp.constant((seeds.nnz,), 1, x, "bool")
                stack = SparseTensor._make(seeds, (), (), ones).to_dense()
            count, shape = seeds.shape[0], self.output if reverse else x.shape
            longest = max(seeds.shape[1], sources.shape[1] // count)
            step = max(_EAGER_BATCH // longest, 1) if is_eager else count
            images = [
                products[reverse](stack[first : first + step].reshape((-1, *shape)))
                for first in range(0, count, step)
            ]
            dtypes.append(xp.dtype(images[0]))
            images = [xp.cast(image, dtype) for image in images]
            masks = [(self.pattern, (), ()), (sources, (), ())]
            part = SparseTensor._run("decompress", images, {}, masks)[1]
            values = part if values is None else values + part
        if values is None:
            values = xp.constant(self.pattern._values_shape, 0, x, dtype)
        jacobian = SparseTensor._make(self.pattern, (), (), values)
        precision = next(each for each in _core.PRECISIONS if each in dtypes)
        checks = []
        for reverse, product in products.items():
            shapes = (self.output, self.input)
            checks.append(Check(xp, jacobian, product, shapes, reverse, precision, not is_detected))
            checks[-1].finish()
        return Checked(xp, jacobian, checks)


@constant_while_compiling
def passes_while_compiling(name: str, mode: str | None, id: str, input: Shape) -> Passes:
    """The passes of a given pattern. Dynamo cannot enter the core, and takes them as a constant."""
    return Passes(_core.Derivative(name, mode, False, 0).first_plan(with_id(id)._native, input))
