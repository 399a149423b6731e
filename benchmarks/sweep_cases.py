"""What the parts of the sweep share: choosing cases, making operands, and timing a call."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

import sparsa

ROOT = Path(__file__).parents[1]
BURST = 0.003
"""A call is repeated for this many seconds, and at least twice."""


class Row(NamedTuple):
    """Sparsa's time for one case, and that of the alternative that `group` names, in seconds."""

    group: str
    operation: str
    variant: str
    ours: float
    other: float

    @property
    def ratio(self) -> float:
        return self.ours / self.other


@dataclass
class Selection:
    """Regular expressions for the operations and the groups to time."""

    operations: str
    groups: str
    compiles_all: bool

    def takes(self, group: str, operation: str) -> bool:
        return bool(re.search(self.groups, group) and re.search(self.operations, operation))

    def samples(self, number: int, period: int) -> bool:
        """Whether the operation with this number runs in a mode that is slow to set up."""
        return self.compiles_all or number % period == period // 2


def seconds(call: Callable[..., Any], prepare: Callable[[], tuple[Any, ...]] = tuple) -> float:
    """The least time of a call, after a first one. `prepare` makes its arguments, untimed."""
    call(*prepare())
    times, end = [], time.perf_counter() + BURST
    while len(times) < 2 or time.perf_counter() < end:
        arguments = prepare()
        start = time.perf_counter()
        call(*arguments)
        times.append(time.perf_counter() - start)
    return min(times)


def values_of(result: Any) -> Any:
    return result.values() if isinstance(result, sparsa.SparseTensor) else result


def with_gradients(f: Callable[..., Any], *arrays: torch.Tensor) -> Callable[[], Any]:
    """A call of `f` and of its backward pass, which leaves a gradient in each array's `grad`."""
    leaves = [array.detach().requires_grad_() for array in arrays]
    seed = torch.ones_like(values_of(f(*leaves)), memory_format=torch.contiguous_format)

    def run() -> None:
        for leaf in leaves:
            leaf.grad = None
        values_of(f(*leaves)).backward(seed)

    return run


def random_tensor(shape: tuple[int, ...], count: int, layout: str, seed: int) -> Any:
    """About `count` entries between 0.1 and 0.9 at random places, or in blocks of 2 × 2."""
    rng = np.random.default_rng(seed)
    layout = layout if len(shape) == 2 else "coo"
    block = [2 if layout[0] == "b" and size % 2 == 0 else 1 for size in shape]
    count = max(1, min(count, int(np.prod(shape)) // 2) // int(np.prod(block)))
    indices = [
        rng.integers(size // b, size=count) * b for size, b in zip(shape, block, strict=True)
    ]
    corners = sparsa.coo_tensor(np.stack(indices), np.ones(count), shape)
    options = {"blocksize": tuple(block)} if layout[0] == "b" else {}
    tensor = corners.to_sparse(layout=layout, **options)
    return tensor.with_values(rng.uniform(0.1, 0.9, tensor.values().shape).astype(np.float32))


STRIDES: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "transposed": lambda x: x.mT.contiguous().mT if x.ndim > 1 else x,
    "sliced": lambda x: torch.cat([x, x], -1)[..., : x.shape[-1]],
    "expanded": lambda x: x[:1].expand(x.shape),
}
"""Ways to give a dense array other strides."""
