"""Each operation of the tests' table beside itself: in other modes, layouts and strides.

The reference is eager PyTorch on CSR and contiguous operands. To that is added what a mode costs
for a dense function that does nothing, and twice its own time for a backward pass.
"""

import functools
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
import torch
from sweep_cases import ROOT, STRIDES, Row, Selection, random_tensor, seconds, values_of
from sweep_cases import with_gradients as backward

sys.path.append(str(ROOT / "tests"))
from support.operands import LAYOUTS, SMALL, M, N, Sparse, sized
from support.table import TABLE, edges, linalg

SIZES = {"small": SMALL, "large": {N: 6000, M: 12_000}}
DENSE_SIZES = {N: 300, M: 600}
"""The large sizes of an operation that has a dense array in a sparse shape."""
PER_ROW = 8

Function = Callable[..., Any]
Run = Callable[[], Any]


def summed(f: Function) -> Function:
    return lambda *arrays: f(*arrays).sum()


def in_numpy(f: Function, *arrays: torch.Tensor) -> Run:
    return functools.partial(f, *[array.numpy() for array in arrays])


def in_jax(transform: Callable[[Function, range], Function]) -> Callable[..., Run]:
    def prepare(f: Function, *arrays: torch.Tensor) -> Run:
        own = [jax.numpy.asarray(array.numpy()) for array in arrays]
        transformed = transform(f, range(len(own)))
        return lambda: jax.block_until_ready(transformed(*own))

    return prepare


def func_grad(f: Function, *arrays: torch.Tensor) -> Run:
    return functools.partial(torch.func.grad(summed(f), tuple(range(len(arrays)))), *arrays)


def func_vmap(f: Function, *arrays: torch.Tensor) -> Run:
    return functools.partial(torch.func.vmap(f), *[torch.stack([x, x]) for x in arrays])


def compiled(f: Function) -> Function:
    torch.compiler.reset()
    return torch.compile(f, backend="aot_eager")


class Mode(NamedTuple):
    group: str
    prepare: Callable[..., Run]
    passes: int = 1
    """The work in forward passes."""
    period: int = 1
    """By default, one operation in so many is timed."""
    is_traced: bool = False


MODES = [
    Mode("NumPy", in_numpy),
    Mode("PyTorch backward", backward, 3),
    Mode("torch.func.grad", func_grad, 3),
    Mode("torch.func.vmap", func_vmap, 2, is_traced=True),
    Mode("torch.compile", lambda f, *x: functools.partial(compiled(f), *x), 1, 24, True),
    Mode("torch.compile backward", lambda f, *x: backward(compiled(f), *x), 3, 48, True),
    Mode("JAX", in_jax(lambda f, _: f), 1, 4),
    Mode("jax.jit", in_jax(lambda f, _: jax.jit(f)), 1, 6, True),
    Mode(
        "jax.grad in jit", in_jax(lambda f, k: jax.jit(jax.grad(summed(f), tuple(k)))), 3, 8, True
    ),
]


@functools.cache
def overhead(mode: Mode) -> float:
    return seconds(mode.prepare(lambda x: -x, torch.ones(2)))


@functools.cache
def template(shape: tuple[int, ...], layout: str, seed: int) -> Any:
    rows = min(int(np.prod(shape[:-1])), max(shape))
    return random_tensor(shape, PER_ROW * rows + 4, layout, seed)


def prepared(op: Any, sizes: dict[str, int], layout: str) -> tuple[Function, list[torch.Tensor]]:
    """The operation as a function from its operands' arrays to the result's, and those arrays."""
    makers, arrays = [], []
    for number, spec in enumerate(op.specs):
        shape, make = sized(spec.shape, sizes), lambda array: array
        if isinstance(spec, Sparse):
            a = template(shape, layout, number if spec.seed is None else spec.seed)
            shape = (*spec.batch, *a.values().shape, *spec.dense)
            make = functools.partial(a.with_values, batch_dims=len(spec.batch))
        makers.append(make)
        arrays.append(torch.rand(shape) * 0.8 + 0.1)

    def f(*arrays: Any) -> Any:
        return values_of(op.ours(*[make(x) for make, x in zip(makers, arrays, strict=True)]))

    return f, arrays


def rows_of(op: Any, number: int, size: str, selection: Selection) -> Iterator[Row]:
    sizes = DENSE_SIZES if op.dense and size == "large" else SIZES[size]
    f, arrays = prepared(op, sizes, "csr")
    plain = functools.cache(lambda: seconds(lambda: f(*arrays)))

    for mode in MODES:
        group = f"{mode.group} / eager PyTorch"
        is_possible = not (mode.is_traced and op.builds_pattern)
        if (
            is_possible
            and selection.takes(group, op.name)
            and selection.samples(number, mode.period)
        ):
            time = seconds(mode.prepare(f, *arrays))
            yield Row(group, op.name, size, time, mode.passes * plain() + overhead(mode))
    if size == "small":
        return
    if len(op.layouts) > 1 and selection.takes(group := "other layouts / CSR", op.name):
        for layout in set(LAYOUTS) - {"csr"}:
            other, own = prepared(op, sizes, layout)
            yield Row(group, op.name, layout, seconds(functools.partial(other, *own)), plain())
    if selection.takes(group := "other strides / contiguous", op.name):
        for name, restride in STRIDES.items():
            pairs = zip(op.specs, arrays, strict=True)
            own = [x if isinstance(spec, Sparse) else restride(x) for spec, x in pairs]
            if not all(x.is_contiguous() for x in own):
                yield Row(group, op.name, name, seconds(functools.partial(f, *own)), plain())


FIXED_SIZE = {op.name for op in [*edges.OPS, *linalg.OPS]} | {"by panels"}
"""Entries that are built for small operands alone. `sweep_peers` and `edges` time large ones."""


def rows(selection: Selection) -> Iterator[Row]:
    torch.manual_seed(0)
    for number, op in enumerate(TABLE):
        if not re.search(selection.operations, op.name):
            continue
        for size in ["small"] if op.name in FIXED_SIZE else SIZES:
            try:
                yield from rows_of(op, number, size, selection)
            except (ArithmeticError, IndexError, TypeError, ValueError) as error:
                print(f"skipped {op.name}, {size}: {str(error)[:100]}", file=sys.stderr)
