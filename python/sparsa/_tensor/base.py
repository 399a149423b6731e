"""The state of a sparse tensor, and how an operation is run on it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias, TypeVar

from .._arguments.arrays import as_array, converted, is_foreign_sparse
from .._backends.base import Array, Shape, is_compiling, may_be_in_function, uncompiled
from .._backends.interfaces import Backend
from .._backends.numpy import BACKEND as NUMPY
from .._backends.select import BY_TYPE, backend_of
from .._engine.apply import apply
from .._engine.eager import Arguments, Result
from .._engine.pattern import LAYOUTS, Pattern, Structure, wrapped
from .._errors import reported_as

if TYPE_CHECKING:
    from typing_extensions import Self

T = TypeVar("T", bound="TensorBase")
"""`SparseTensor`, in the modules that it is built from."""

Role: TypeAlias = Literal["alias", "writable", "view"]
"""How a tensor relates to the one that it came from, which decides what a write to it does.

An "alias" shares the other's values. A "writable" tensor is an alias that also has in-place
methods. A "view" is the result of indexing or reshaping, where a dense library would return a view.
"""


class Guard(Protocol):
    """A check that runs whenever the values of a tensor are read."""

    def check(self, operation: str, tensor: TensorBase, differentiable: bool) -> None:
        """Raises if this read would give a wrong result or lose a derivative."""


SHARED_GUARDS = "_sparsa_guards"
"""An attribute of a parameter's values: the list of guards that all tensors on them share."""


class TensorBase:
    """A pattern and its values, with their read-only attributes.

    `SparseTensor` is the only subclass, and has all the public methods. This class exists so that
    the modules which implement those methods need not import it.
    """

    _pattern: Pattern
    _array: Array
    _batch: Shape
    _dense: Shape
    _guards: Sequence[Guard] = ()
    _role: Role | None = None

    # Attributes

    @property
    def shape(self) -> Shape:
        """The batch dimensions, then the sparse ones, then the dense ones."""
        return self._shape("shape")

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return len(self.shape)

    @property
    def dtype(self) -> Any:
        """The dtype of the values, as their framework names it."""
        return self._array.dtype

    @property
    def device(self) -> Any:
        """The device of the values."""
        return self._backend.device(self._array)

    @property
    def pattern(self) -> Pattern:
        """The sparsity pattern: the positions that are stored."""
        return self._pattern

    @property
    def layout(self) -> str:
        """`"coo"`, `"csr"`, `"csc"`, `"bsr"` or `"bsc"`; it also equals PyTorch's constant."""
        return LAYOUTS[self._pattern._layout]

    @property
    def blocksize(self) -> tuple[int, int]:
        """The numbers of rows and columns of a block; `(1, 1)` outside the block layouts."""
        return self._pattern.blocksize

    @property
    def nnz(self) -> int:
        """The number of stored positions of the pattern, including the padding in blocks."""
        return self._pattern.nnz

    @property
    def _backend(self) -> Backend:
        return backend_of(self._array)

    # Creating tensors

    @classmethod
    def _make(cls, pattern: Pattern, batch: Shape, dense: Shape, values: Array) -> Self:
        """Creates a tensor unchecked: a transform may give values with extra axes, or no array."""
        tensor = object.__new__(cls)
        # Writing to `__dict__` avoids `__setattr__`, which would cost as much as a small kernel.
        state = tensor.__dict__
        state["_pattern"], state["_batch"], state["_dense"] = pattern, batch, dense
        state["_array"] = values
        if may_be_in_function():
            from .torch_tracking import guards_for

            state["_guards"] = guards_for(values)
        else:
            state["_guards"] = getattr(values, SHARED_GUARDS, ())
        return tensor

    @classmethod
    def _from_values(cls, operation: str, pattern: Pattern, values: Any, batch_dims: int) -> Self:
        """Creates a tensor, and checks that `values` fit the pattern after `batch_dims` axes."""
        values = as_array(operation, "values", values)
        shape, stored = tuple(values.shape), pattern._values_shape
        # Dynamo can trace this comparison. If it fails, the core raises a detailed error.
        fits = isinstance(batch_dims, int) and batch_dims >= 0
        if fits and shape[batch_dims : batch_dims + len(stored)] == stored:
            dense = shape[batch_dims + len(stored) :]
        else:
            dense = _dense_shape(operation, pattern, shape, batch_dims)
        return cls._make(pattern, shape[:batch_dims], dense, values)

    @classmethod
    def _from_array(cls, x: Any) -> Self:
        """`sparsa.to_sparse(x)`. It is built on this class, so `SparseTensor` supplies it."""
        raise NotImplementedError

    def _like(self, values: Array) -> Self:
        """A tensor with this one's pattern and shape, and other values."""
        return self._make(self._pattern, self._batch, self._dense, values)

    def _alias(self, values: Array, role: Role = "alias") -> Self:
        """`_like`, for values that belong to another object. A write to the result reaches them."""
        tensor = self._like(values)
        tensor.__dict__["_role"] = role
        return tensor

    def _to(self, operation: str, dtype: Any, device: Any = None) -> Self:
        """Converts the dtype or the device. Returns this tensor if neither changes."""
        values = converted(operation, self._read(operation), dtype, device)
        return self if values is self._array else self._like(values)

    # Reading the values

    def _read(self, operation: str, differentiable: bool = True) -> Array:
        """The values. Raises if they are out of date, or if their derivative would be lost."""
        for guard in self._guards:
            guard.check(operation, self, differentiable)
        if may_be_in_function():
            from .torch_tracking import check_tracked

            check_tracked(self)
        return self._array

    def _checked(self, operation: str) -> Array:
        """`_read`, which also checks the shape of the values and that their storage is alive."""
        if self._guards or may_be_in_function():
            backend = backend_of(self._read(operation))
        else:
            # Dynamo takes the branch above, so this can skip the test for it in `backend_of`.
            backend = BY_TYPE.get(type(self._array)) or backend_of(self._array)
        if not self._values_fit():
            self._check_values_fit(operation)
        backend.check_storage(operation, self._array)
        return self._array

    def _values_fit(self) -> bool:
        """Whether the values have the expected shape. A transform such as `vmap` may change it."""
        expected = self._batch + self._pattern._values_shape + self._dense
        return tuple(getattr(self._array, "shape", (None,))) == expected

    def _check_values_fit(self, operation: str) -> None:
        if not self._values_fit():
            expected = self._batch + self._pattern._values_shape + self._dense
            raise ValueError(
                f"{operation}: a transform gave this tensor values of shape "
                f"{tuple(getattr(self._array, 'shape', ()))} in place of {expected}, and it is "
                "not known which axes are new; read `values()` and `pattern`, or name leading "
                "axes with `with_values(v, batch_dims=...)`"
            )

    def _shape(self, operation: str) -> Shape:
        """`shape`, with an error that names `operation`."""
        self._check_values_fit(operation)
        return self._batch + self._pattern.shape + self._dense

    # Preparing operands

    @classmethod
    def _coerce(cls, operand: Any) -> Any:
        """Converts a sparse array of another library. Anything else is returned unchanged."""
        is_foreign = not isinstance(operand, TensorBase) and is_foreign_sparse(operand)
        return cls._from_array(operand) if is_foreign else operand

    @classmethod
    def _operand(cls, operation: str, argument: str, operand: Any) -> Any:
        """An argument as a sparse tensor or a dense array."""
        operand = cls._coerce(operand)
        if isinstance(operand, TensorBase):
            return operand
        array = as_array(operation, argument, operand)
        backend_of(array).check_storage(operation, array)
        return array

    @classmethod
    def _mask_structure(cls, operation: str, mask: object) -> Structure:
        """The pattern, batch shape and dense shape of a mask, which is a tensor or a pattern."""
        if isinstance(mask, Pattern):
            return mask, (), ()
        mask = cls._coerce(mask)
        if not isinstance(mask, TensorBase):
            raise TypeError(
                f"{operation}: the mask is a {type(mask).__name__}, but a SparseTensor or a "
                "Pattern is needed; `sparsa.to_sparse` makes one"
            )
        mask._check_values_fit(operation)
        return mask._pattern, mask._batch, mask._dense

    # Running operations of the core

    @classmethod
    def _apply(
        cls,
        name: str,
        operands: Sequence[Any],
        /,
        *,
        mask: Structure | None = None,
        **arguments: Any,
    ) -> Any:
        """Runs the operation `name`, with the `arguments` that `sparsa-call` declares for it.

        A `mask` is a last operand that has no values.
        """
        if operands and not is_compiling():
            native = mask and (mask[0] and mask[0]._native, mask[1], mask[2])
            first = operands[0]._array if isinstance(operands[0], TensorBase) else operands[0]
            backend = BY_TYPE.get(type(first)) or backend_of(first)
            if backend is NUMPY:
                backend = BY_TYPE.get(type(array_of(operands[-1])), backend)
            found = backend.dispatcher.fast_path(name, operands, arguments, native)
            if found is not None:
                return cls._from_fast_path(*found) if type(found) is tuple else found
        return cls._wrapped(cls._run(name, operands, arguments, [] if mask is None else [mask]))

    @classmethod
    def _from_fast_path(cls, structure: Any, values: Array) -> Self:
        return cls._make(wrapped(structure[0]), structure[1], structure[2], values)

    @classmethod
    def _run(
        cls,
        name: str,
        operands: Sequence[Any],
        arguments: Arguments,
        masks: Sequence[Structure] = (),
        residuals: Array = None,
    ) -> Result:
        """`_apply` without the fast path. It takes and returns residuals, such as factors."""
        structures: list[Structure] = []
        arrays = []
        for given in operands:
            operand = cls._operand(name, "an operand", given)
            if isinstance(operand, TensorBase):
                arrays.append(operand._checked(name))
                structures.append((operand._pattern, operand._batch, operand._dense))
            else:
                arrays.append(operand)
                structures.append((None, (), tuple(arrays[-1].shape)))
        return apply(name, [*structures, *masks], arguments, arrays, residuals)

    @classmethod
    def _wrapped(cls, result: Result) -> Any:
        """A result of `_run` as a sparse tensor or a dense array."""
        structure, values, _ = result
        return (
            values
            if structure is None
            else cls._make(structure[0], structure[1], structure[2], values)
        )

    def _apply_unary(self, name: str, /, **arguments: Any) -> Any:
        """Runs an operation whose only operand is this tensor."""
        return self._apply(name, [self], **arguments)

    def _apply_sparse(self, name: str, /, **arguments: Any) -> Self:
        """`_apply_unary`, for an operation whose result is always sparse."""
        result: Self = self._apply(name, [self], **arguments)
        return result

    def _apply_view(self, name: str, /, **arguments: Any) -> Self:
        """`_apply_unary`, for indexing and reshaping. A sparse result gets the role "view"."""
        result: Self = self._apply(name, [self], **arguments)
        if isinstance(result, TensorBase):
            result.__dict__["_role"] = "view"
        return result


@uncompiled
def _dense_shape(operation: str, pattern: Pattern, shape: Shape, batch_dims: int) -> Shape:
    return reported_as(operation)(pattern._native.dense_shape)(shape, batch_dims)


def array_of(leaf: Any) -> Array:
    """The values of a sparse tensor, unchecked, or a dense array itself."""
    return leaf._array if isinstance(leaf, TensorBase) else leaf
