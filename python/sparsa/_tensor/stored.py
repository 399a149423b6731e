"""The state of a sparse tensor, and how an operation is planned and run on it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol, TypeAlias

from .._arguments.arrays import as_array, converted, is_foreign_sparse
from .._backends.base import Array, Shape, is_compiling, may_be_in_function, uncompiled
from .._backends.interfaces import Backend
from .._backends.numpy import BACKEND as NUMPY
from .._backends.select import BY_TYPE, backend_of
from .._engine.apply import apply
from .._engine.eager import Result, Structure
from .._engine.pattern import Pattern, wrapped
from .._errors import blaming

if TYPE_CHECKING:
    from typing_extensions import Self


Role: TypeAlias = Literal["alias", "writable", "part"]
"""How a tensor relates to the one that it came from, which decides what a write to it does.

An alias shares its values. A writable tensor is an alias that also has in-place methods. A part is
the result of indexing or reshaping, which a dense library would give as a view.
"""

_RESHAPES = ("permute", "transpose", "reshape", "flatten", "squeeze", "unsqueeze")
_PARTS = frozenset(["narrow", "diagonal", *_RESHAPES])


class Guard(Protocol):
    """Set on a tensor whose values may no longer give a right result."""

    def check(self, operation: str, tensor: Stored, differentiable: bool) -> None:
        """Raises if this read of the values would be wrong."""


SHARED_GUARDS = "_sparsa_guards"
"""The attribute of a parameter's values that holds the list of guards of every tensor on them."""


class Stored:
    """A pattern and its values. `SparseTensor` adds the operations."""

    _pattern: Pattern
    _array: Array
    _batch: Shape
    _dense: Shape
    _guards: Sequence[Guard] = ()
    _role: Role | None = None
    # The layer above, which `import sparsa` puts here.
    _interop: ClassVar[Any]

    @classmethod
    def _make(cls, pattern: Pattern, batch: Shape, dense: Shape, values: Array) -> Self:
        """Checks nothing: transforms rebuild tensors around values with extra axes, or none."""
        tensor = object.__new__(cls)
        # This way passes by `__setattr__`, which would cost as much as a small kernel.
        state = tensor.__dict__
        state["_pattern"], state["_batch"], state["_dense"] = pattern, batch, dense
        state["_array"] = values
        if may_be_in_function():
            state["_guards"] = cls._interop.guards_for(values)
        else:
            state["_guards"] = getattr(values, SHARED_GUARDS, ())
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

    def _alias(self, values: Array, role: Role = "alias") -> Self:
        """A tensor on `values`, which belong to another object that a write must reach."""
        tensor = self._like(values)
        tensor.__dict__["_role"] = role
        return tensor

    def _to(self, operation: str, dtype: Any, device: Any = None) -> Self:
        values = converted(operation, self._read(operation), dtype, device)
        return self if values is self._array else self._like(values)

    def _is_whole(self) -> bool:
        expected = self._batch + self._pattern._values_shape + self._dense
        return tuple(getattr(self._array, "shape", (None,))) == expected

    def _read(self, operation: str, differentiable: bool = True) -> Array:
        """The values, unless they are out of date or their derivative would be lost."""
        for guard in self._guards:
            guard.check(operation, self, differentiable)
        if may_be_in_function():
            self._interop.check_tracked(self)
        return self._array

    def _checked(self, operation: str) -> Array:
        """`_read`, if the values have the shape that this tensor was made with and their memory."""
        if self._guards or may_be_in_function():
            self._read(operation)
        if not self._is_whole():
            self._require_whole(operation)
        self._backend.check_storage(operation, self._array)
        return self._array

    def _require_whole(self, operation: str) -> None:
        if not self._is_whole():
            expected = self._batch + self._pattern._values_shape + self._dense
            raise ValueError(
                f"{operation}: a transform gave this tensor values of shape "
                f"{tuple(getattr(self._array, 'shape', ()))} in place of {expected}, and it is "
                "not known which axes are new; read `values()` and `pattern`, or name leading "
                "axes with `with_values(v, batch_dims=...)`"
            )

    def _shape(self, operation: str) -> Shape:
        self._require_whole(operation)
        return self._batch + self._pattern.shape + self._dense

    @classmethod
    def _own(cls, operand: Any) -> Any:
        """Another library's sparse array as ours, and anything else as it is."""
        is_foreign = not isinstance(operand, Stored) and is_foreign_sparse(operand)
        return cls._interop.to_sparse(operand) if is_foreign else operand

    @classmethod
    def _operand(cls, operation: str, argument: str, operand: Any) -> Any:
        """A sparse tensor or a dense array."""
        operand = cls._own(operand)
        if isinstance(operand, Stored):
            return operand
        array = as_array(operation, argument, operand)
        backend_of(array).check_storage(operation, array)
        return array

    @classmethod
    def _apply(
        cls, name: str, operands: Sequence[Any], *args: Any, mask: Structure | None = None
    ) -> Any:
        """Plans and runs the operation `name`. A mask lends its structure and no values."""
        if operands and not is_compiling():
            native = mask and (mask[0] and mask[0]._native, mask[1], mask[2])
            first = operands[0]._array if isinstance(operands[0], Stored) else operands[0]
            backend = BY_TYPE.get(type(first)) or backend_of(first)
            if backend is NUMPY:
                backend = BY_TYPE.get(type(array_of(operands[-1])), backend)
            found = backend.dispatcher.fast_path(name, operands, args, native)
            if found is not None:
                result = found[0].result
                if result is None:
                    return found[1]
                return cls._make(wrapped(result[0]), result[1], result[2], found[1])
        return cls._wrapped(cls._run(name, operands, args, [] if mask is None else [mask]))

    @staticmethod
    def _run(
        name: str,
        operands: Sequence[Any],
        args: tuple[Any, ...],
        masks: Sequence[Structure] = (),
        residuals: Array = None,
    ) -> Result:
        """The general route, which also takes and gives residuals."""
        structures: list[Structure] = []
        arrays = []
        for given in operands:
            operand = Stored._operand(name, "an operand", given)
            if isinstance(operand, Stored):
                arrays.append(operand._checked(name))
                structures.append((operand._pattern, operand._batch, operand._dense))
            else:
                arrays.append(operand)
                structures.append((None, (), tuple(arrays[-1].shape)))
        return apply(name, [*structures, *masks], args, arrays, residuals)

    @classmethod
    def _wrapped(cls, result: Result) -> Any:
        structure, values, _ = result
        return (
            values
            if structure is None
            else cls._make(structure[0], structure[1], structure[2], values)
        )

    def _do(self, name: str, *args: Any) -> Any:
        result = self._apply(name, [self], *args)
        if name == "index" and isinstance(result, Stored):
            result.__dict__["_role"] = "part"
        return result

    def _shaped(self, name: str, *args: Any) -> Self:
        """An operation whose result is sparse."""
        result: Self = self._apply(name, [self], *args)
        if name in _PARTS:
            result.__dict__["_role"] = "part"
        return result

    @property
    def _backend(self) -> Backend:
        return backend_of(self._array)


@uncompiled
def _dense_shape(operation: str, pattern: Pattern, shape: Shape, batch_dims: int) -> Shape:
    return blaming(operation)(pattern._native.dense_shape)(shape, batch_dims)


def mask_structure(operation: str, mask: object) -> Structure:
    """The structure of a tensor or a pattern."""
    if isinstance(mask, Pattern):
        return mask, (), ()
    mask = Stored._own(mask)
    if not isinstance(mask, Stored):
        raise TypeError(
            f"{operation}: the mask is a {type(mask).__name__}, but a SparseTensor or a Pattern is "
            "needed; `sparsa.to_sparse` makes one"
        )
    mask._require_whole(operation)
    return mask._pattern, mask._batch, mask._dense


def array_of(leaf: Any) -> Array:
    """The array that holds the numbers of a dense or sparse tensor."""
    return leaf._array if isinstance(leaf, Stored) else leaf
