"""How operations enter a graph of `torch.compile`. Only code that Dynamo is reading imports this.

Dynamo cannot enter the core. So an operation is planned while tracing, with its patterns named by
keys that the graph is guarded on, and its program then runs as one node that the later stages trace
through. Plain matrix products take their pattern as an input instead, and need no guard on it.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from torch.fx.experimental.symbolic_shapes import guard_scalar

from .. import _core
from .._backend import Array, Backend, Leaves, Shape, backend_of
from .._pattern import Pattern, native_with_id, with_key
from .._primitives import Primitive, Product, ProductGradients
from .._program import run
from .._stored import Structure, planned_and_run, result_of
from . import BACKEND

_PROGRAMS: list[_core.Program] = []


@torch.compiler.disable  # type: ignore[untyped-decorator]
def outside_graph(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


def _is_static(value: Any) -> bool:
    if isinstance(value, (tuple, list)):
        return all(_is_static(item) for item in value)
    if isinstance(value, slice):
        return _is_static((value.start, value.stop, value.step))
    return value is None or value is Ellipsis or isinstance(value, (int, float, str))


def _fixed(value: Any) -> Any:
    """`value` with its symbolic numbers fixed, and so guarded on."""
    if isinstance(value, (tuple, list)):
        return tuple([_fixed(item) for item in value])
    if isinstance(value, slice):
        return slice(*_fixed((value.start, value.stop, value.step)))
    if isinstance(value, float):
        return guard_scalar(value)
    return (
        operator.index(value) if isinstance(value, int) and not isinstance(value, bool) else value
    )


class _Planned:
    """A program's number, and its result's structure."""

    def __init__(self, program: _core.Program, keys: Sequence[str | None]) -> None:
        self.number, self.result = len(_PROGRAMS), result_of(program)
        key = self.result and self.result[0]._key
        self.same_as = keys.index(key) if key and key in keys else None
        _PROGRAMS.append(program)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _plan(name: str, described: Any, args: Any) -> _Planned | None:
    operands = [(key and with_key(key)._native, batch, dense) for key, batch, dense in described]
    try:
        program = _core.plan(name, operands, args, BACKEND.threads())
    except (ValueError, IndexError, TypeError, MemoryError):
        # Planning again outside the graph raises it with its own type.
        return None
    return _Planned(program, [key for key, _, _ in described])


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _plan_assembly(key: str, shape: Shape, batch_dims: int) -> _Planned:
    return _Planned(with_key(key)._assembly.program(shape, batch_dims), [key])


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _run(number: int, *tensors: torch.Tensor) -> Any:
    return run(BACKEND, _PROGRAMS[number], tensors)


def _finished(
    planned: _Planned, patterns: Sequence[Pattern | None], arrays: Leaves
) -> tuple[Any, Array]:
    # Dynamo holds NumPy's arrays as tensors too.
    is_numpy = backend_of(arrays[0]).name == "numpy"
    values = _run(
        planned.number, *[torch.from_numpy(array) if is_numpy else array for array in arrays]
    )
    result: Any = planned.result
    if planned.same_as is not None:
        result = (patterns[planned.same_as], result[1], result[2])
    return result, values.numpy() if is_numpy else values


def apply_in_graph(
    backend: Backend,
    name: str,
    structures: Sequence[Structure],
    args: tuple[Any, ...],
    arrays: Leaves,
) -> tuple[Any, Array]:
    planned = None
    if _is_static(args):
        described = [
            (None if p is None else p._key, batch, dense) for p, batch, dense in structures
        ]
        planned = _plan(name, _fixed(described), _fixed(args))
    if planned is None:
        return planned_and_run(backend, name, structures, args, arrays)
    return _finished(planned, [structure[0] for structure in structures], arrays)


def assemble_in_graph(pattern: Pattern, values: Array, batch_dims: int) -> tuple[Any, Array]:
    planned = _plan_assembly(pattern._key, _fixed(tuple(values.shape)), _fixed(batch_dims))
    return _finished(planned, [pattern], [values])


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _index_array(key: str, which: tuple[bool, ...], like: torch.Tensor) -> torch.Tensor:
    native = with_key(key)._native
    return torch.from_numpy(native.compressed(*which) if which else native.indices()).to(
        like.device, copy=True
    )


def index_array_in_graph(pattern: Pattern, which: tuple[bool, ...], values: Array) -> Array:
    if backend_of(values).name == "numpy":
        return _index_array(pattern._key, which, torch.empty(0)).numpy()
    return _index_array(pattern._key, which, values)


class _Late(NamedTuple):
    """Stands for the plan of a pattern whose handle is the last input."""

    transposed: bool
    has_selectors: bool = False

    def resolved(self, arrays: Sequence[NDArray[Any]]) -> _core.Product:
        return native_with_id(int(arrays[-1].flat[0])).product(self.transposed)


class _LateProduct(Product):
    def compute(
        self, arrays: Sequence[NDArray[Any]], shapes: Sequence[Shape], threads: int
    ) -> list[NDArray[Any]]:
        return Product(self.plan.resolved(arrays), self.omit).compute(arrays[:-1], shapes, threads)

    def gradients(self) -> Primitive:
        return _LateGradients(self.plan)


class _LateGradients(ProductGradients):
    def compute(
        self, arrays: Sequence[NDArray[Any]], shapes: Sequence[Shape], threads: int
    ) -> list[NDArray[Any]]:
        return ProductGradients(self.plan.resolved(arrays)).compute(arrays[:-1], shapes, threads)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _product(form: tuple[bool, int], shape: Shape, *tensors: torch.Tensor) -> Any:
    return BACKEND.call(_LateProduct(_Late(form[0]), form[1]), tensors, shape)


def product_in_graph(
    pattern: Pattern, form: tuple[bool, int], arrays: Leaves, shape: Shape
) -> Array:
    return _product(form, shape, *arrays, pattern._handle)
