"""An entry of the table, and the operands and oracles that several subjects use."""

from dataclasses import dataclass

import numpy as np
import torch

from support.operands import LAYOUTS, M, N, Operand, Sparse


@dataclass(frozen=True)
class Op:
    """An operation, the specifications of its operands, and its reference implementation.

    `oracle` gets dense PyTorch tensors. The twin of a sparse one has its mask as `stored`.

    Without an oracle, `ours` itself runs on those dense tensors.
    """

    name: str
    specs: tuple
    ours: object
    oracle: object = None
    real_only: bool = False
    # Whether an operand or the result is dense in a sparse shape, so that it cannot be huge.
    dense: bool = False
    # Whether the pattern depends on the values, which vmap and a full graph cannot follow.
    reads_values: bool = False

    @property
    def builds_pattern(self):
        return self.reads_values or self.name.startswith(("diags", "sample_neighbors"))

    @property
    def layouts(self):
        """The layouts to test. Only a matrix has more than one."""
        matrices = any(isinstance(spec, Sparse) and len(spec.shape) == 2 for spec in self.specs)
        return LAYOUTS if matrices else LAYOUTS[:1]

    def operands(self, layout, **options):
        rng = np.random.default_rng(list(self.name.encode()))
        return [Operand(spec, layout, rng, **options) for spec in self.specs]

    def functions(self, operands):
        """`ours` and `oracle`, as functions of the operands' values."""
        masks = [None if operand.template is None else operand for operand in operands]

        def ours(*values):
            return self.ours(
                *[operand.ours(v) for operand, v in zip(operands, values, strict=True)]
            )

        def oracle(*values):
            twins = [operand.twin(v) for operand, v in zip(operands, values, strict=True)]
            for twin, operand in zip(twins, masks, strict=True):
                if operand is not None:
                    twin.stored = operand.stored()
            return (self.oracle or self.ours)(*twins)

        return ours, oracle


class Entries(list):
    """The operations of one subject."""

    def add(self, name, specs, ours, oracle=None, **flags):
        self.append(
            Op(name, specs if isinstance(specs, tuple) else (specs,), ours, oracle, **flags)
        )


A = Sparse((N, M))
POSITIVE = Sparse((N, M), positive=True)
HYBRID = Sparse((N, M), dense=(2,))
HEADS = Sparse((N, M), batch=(2,))
CUBE = Sparse((2, N, M))
VECTOR = Sparse((M,))


def identity(x):
    return x


def on_stored(f):
    """Keeps the oracle's derivative away from unstored zeros, where it may be infinite."""
    return lambda a: f(torch.where(a.stored, a, 0.5)) * a.stored


def stored_mean(dim):
    return lambda a: a.sum(dim) / a.stored.sum(dim).clamp(min=1)


def stored_extreme(name, dim):
    def oracle(a):
        filled = torch.where(a.stored, a, -9.0 if name == "amax" else 9.0)
        return getattr(filled, name)(dim) * a.stored.any(dim)

    return oracle


def stored_softmax(dim, log=False):
    def oracle(a):
        weights = a.exp() * a.stored
        total = weights.sum(dim, keepdim=True) + ~a.stored.any(dim, keepdim=True)
        return (a - total.log()) * a.stored if log else weights / total

    return oracle
