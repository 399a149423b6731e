"""The state of a sparse tensor, and how an operation is planned and run on it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from . import _core
from ._arrays import as_array, converted, unified
from ._backend import Array, Backend, Leaves, Shape, backend_of, is_compiling, uncompiled
from ._errors import blaming
from ._pattern import Pattern, wrapped
from ._program import run

if TYPE_CHECKING:
    from typing_extensions import Self

Structure: TypeAlias = tuple[Pattern | None, Shape, Shape]
"""A pattern with its batch and dense shapes. Without a pattern it is a dense array's shape."""


class Stored:
    """A pattern and its values. `SparseTensor` adds the operations."""

    _pattern: Pattern
    _values: Array
    _batch: Shape
    _dense: Shape

    @classmethod
    def _make(cls, pattern: Pattern, batch: Shape, dense: Shape, values: Array) -> Self:
        """Checks nothing: transforms rebuild tensors around values with extra axes, or none."""
        tensor = object.__new__(cls)
        tensor._pattern, tensor._batch, tensor._dense = pattern, batch, dense
        tensor._values = values
        return tensor

    @classmethod
    def _around(cls, operation: str, pattern: Pattern, values: Any, batch_dims: int) -> Self:
        """Checks that `values` fit the pattern after `batch_dims` axes."""
        values = as_array(operation, "values", values)
        shape, stored = tuple(values.shape), pattern._values_shape
        # The comparison is one that a compiler can follow; the core says what is wrong.
        fits = isinstance(batch_dims, int) and batch_dims >= 0
        if fits and shape[batch_dims : batch_dims + len(stored)] == stored:
            dense = shape[batch_dims + len(stored) :]
        else:
            dense = _dense_shape(operation, pattern, shape, batch_dims)
        return cls._make(pattern, shape[:batch_dims], dense, values)

    def _like(self, values: Array) -> Self:
        return self._make(self._pattern, self._batch, self._dense, values)

    def _to(self, operation: str, dtype: Any, device: Any = None) -> Self:
        values = converted(operation, self._values, dtype, device)
        return self if values is self._values else self._like(values)

    def _is_whole(self) -> bool:
        expected = self._batch + self._pattern._values_shape + self._dense
        return tuple(getattr(self._values, "shape", (None,))) == expected

    def _checked(self, operation: str) -> Array:
        """The values, if they have the shape that this tensor was made with."""
        if not self._is_whole():
            expected = self._batch + self._pattern._values_shape + self._dense
            raise ValueError(
                f"{operation}: a transform gave this tensor values of shape "
                f"{tuple(getattr(self._values, 'shape', ()))} in place of {expected}, and it is "
                "not known which axes are new; read `values()` and `pattern`, or name leading "
                "axes with `with_values(v, batch_dims=...)`"
            )
        return self._values

    @classmethod
    def _apply(
        cls,
        name: str,
        operands: Sequence[Any],
        *args: Any,
        mask: Structure | None = None,
        keep: list[_core.Program] | None = None,
    ) -> Any:
        """Plans and runs the operation `name`. A mask lends its structure and no values.

        The program replaces what is in `keep`, except in a compiled graph, which holds its own.
        """
        structures: list[Structure] = []
        arrays = []
        for operand in operands:
            if isinstance(operand, Stored):
                arrays.append(operand._checked(name))
                structures.append((operand._pattern, operand._batch, operand._dense))
            else:
                arrays.append(as_array(name, "an operand", operand))
                structures.append((None, (), tuple(arrays[-1].shape)))
        if mask is not None:
            structures.append(mask)
        if not arrays:
            raise ValueError(f"{name}: at least one tensor is needed")
        backend, leaves = unified(name, arrays)
        if is_compiling():
            from ._torch.compile import apply_in_graph

            result, values = apply_in_graph(backend, name, structures, args, leaves)
        else:
            result, values = planned_and_run(backend, name, structures, args, leaves, keep)
        return values if result is None else cls._make(result[0], result[1], result[2], values)

    def _do(self, name: str, *args: Any) -> Any:
        return self._apply(name, [self], *args)

    @property
    def _backend(self) -> Backend:
        return backend_of(self._values)


@uncompiled
def _dense_shape(operation: str, pattern: Pattern, shape: Shape, batch_dims: int) -> Shape:
    return blaming(operation)(pattern._native.dense_shape)(shape, batch_dims)


def result_of(program: _core.Program) -> tuple[Pattern, Shape, Shape] | None:
    result = program.result
    return None if result is None else (wrapped(result[0]), result[1], result[2])


@uncompiled
def planned_and_run(
    backend: Backend,
    name: str,
    structures: Sequence[Structure],
    args: tuple[Any, ...],
    arrays: Leaves,
    keep: list[_core.Program] | None = None,
) -> tuple[tuple[Pattern, Shape, Shape] | None, Array]:
    operands = [(None if p is None else p._native, batch, dense) for p, batch, dense in structures]
    program = _core.plan(name, operands, args, backend.threads())
    values = run(backend, program, arrays)
    if keep is not None:
        keep[:] = [program]
    return result_of(program), values


def mask_structure(operation: str, mask: object) -> Structure:
    """The structure of a tensor or a pattern."""
    if isinstance(mask, Pattern):
        return mask, (), ()
    if not isinstance(mask, Stored):
        raise TypeError(
            f"{operation}: the mask is a {type(mask).__name__}, but a SparseTensor or a Pattern is "
            "needed; `sparsa.to_sparse` makes one"
        )
    mask._checked(operation)
    return mask._pattern, mask._batch, mask._dense
