"""The public functions of several tensors."""

from __future__ import annotations

import string
from collections.abc import Iterable
from typing import Any

from .._backends.select import backend_of
from .._engine.pattern import Pattern
from .._errors import reported_as
from .masks import masked_out, on_mask
from .methods.selection import choose
from .sparse_grad import product
from .tensor import SparseTensor


def _sparse(name: str, operands: list[Any], **arguments: Any) -> SparseTensor:
    result: SparseTensor = SparseTensor._apply(name, operands, **arguments)
    return result


def _listed(operation: str, tensors: Iterable[Any]) -> list[Any]:
    # A single tensor is iterable too, and would be mistaken for a list of its rows.
    if hasattr(tensors, "shape") or not isinstance(tensors, Iterable):
        raise TypeError(
            f"{operation}: tensors is a {type(tensors).__name__}, but a list of tensors is needed"
        )
    return list(tensors)


def matmul(input: Any, other: Any, reduce: str = "sum", *, sparse_grad: bool = False) -> Any:
    """`input @ other` by the rules of `numpy.matmul`: sparse if both are, and otherwise dense.

    Unstored positions are skipped, so they are never multiplied by an infinity or NaN. With one
    dense operand, `reduce` may be `"mean"`, `"amax"` or `"amin"`. It then replaces the sum over the
    terms of the stored entries, and gives 0 where there is no term. `"add"`, `"max"` and `"min"`
    are accepted as other names.

    With `sparse_grad`, only the rows of the dense operand that a stored entry multiplies are read.
    If that operand is a PyTorch leaf, or the transpose of one, its gradient is a `torch.sparse`
    tensor of those rows.
    """
    if sparse_grad:
        return product(SparseTensor, "matmul", [input, other], reduce=reduce)
    return SparseTensor._apply("matmul", [input, other], reduce=reduce)


def sampled_matmul(
    input: Any, other: Any, mask: SparseTensor | Pattern, *, sparse_grad: bool = False
) -> SparseTensor:
    """`input @ other` on the pattern of `mask`, and zero where a boolean mask stores `False`.

    The operands may be dense or sparse. Leading dimensions that the mask lacks become a batch on
    its pattern, as the heads of attention do. `sparse_grad` is as in `matmul`, for both operands.
    """
    if not sparse_grad:
        return on_mask(SparseTensor, "sampled_matmul", [input, other], mask, elementwise=False)
    mask = SparseTensor._coerce(mask)
    structure = SparseTensor._mask_structure("sampled_matmul", mask)
    result: SparseTensor = product(SparseTensor, "sampled_matmul", [input, other], mask=structure)
    return masked_out("sampled_matmul", result, mask)


def sampled_add(X: Any, Y: Any, mask: SparseTensor | Pattern) -> SparseTensor:
    """`X + Y`, broadcast, on the pattern of `mask`, and zero where a boolean mask stores `False`.

    Adding a column to a row takes memory only for the entries of the mask. Leading dimensions that
    the mask lacks become a batch on its pattern.
    """
    return on_mask(SparseTensor, "sampled_add", [X, Y], mask)


def _letters(sublist: Any) -> str:
    letters: dict[Any, str] = dict(enumerate(string.ascii_uppercase + string.ascii_lowercase))
    letters[...] = "..."
    try:
        return "".join(letters[index] for index in sublist)
    except (KeyError, TypeError):
        raise ValueError(
            "einsum: without an equation, each operand needs a list of indices from 0 to 51"
        ) from None


def einsum(equation: Any, *operands: Any) -> Any:
    """The Einstein summation of the operands by `equation`, as in NumPy and PyTorch.

    The result is sparse if it has several dimensions, and either one sparse operand holds all of
    its indices or all operands are sparse. The contraction order is chosen from the numbers of
    stored entries, and a sparse operand restricts the computation as early as possible.

    As in NumPy, the equation may be left out if each operand is followed by a list of its indices,
    as integers.
    """
    if hasattr(equation, "shape"):
        given = (equation, *operands)
        equation = ",".join(map(_letters, given[1::2]))
        equation += f"->{_letters(given[-1])}" if len(given) % 2 else ""
        operands = given[:-1:2]
    if len(operands) == 1 and isinstance(operands[0], (list, tuple)):
        operands = tuple(operands[0]) if any(hasattr(x, "shape") for x in operands[0]) else operands
    return SparseTensor._apply("einsum", list(operands), equation=equation)


def tensordot(a: Any, b: Any, dims: Any = 2, *, axes: Any = None) -> Any:
    """The sum of products over the last `dims` dimensions of `a` and the first of `b`.

    `dims` may also be a pair of lists, with the dimensions of each operand. The result is sparse or
    dense by the rule of `einsum`. `axes` is NumPy's name for `dims`.
    """
    if axes is not None and not (isinstance(dims, int) and dims == 2):
        raise TypeError("tensordot: dims and axes are one argument, but both are given")
    return SparseTensor._apply("tensordot", [a, b], dims=dims if axes is None else axes)


def transpose(input: Any, dim0: Any = None, dim1: int | None = None) -> Any:
    """`SparseTensor.transpose`, also of a dense array. `opt_einsum` calls it on both kinds."""
    input = SparseTensor._operand("transpose", "input", input)
    if isinstance(input, SparseTensor):
        return input.transpose(dim0, dim1)
    if dim1 is not None:
        return input.swapaxes(dim0, dim1)
    order = range(input.ndim - 1, -1, -1) if dim0 is None else dim0
    return backend_of(input).permute(input, tuple(order))


def sparse_mask(x: Any, mask: SparseTensor | Pattern) -> SparseTensor:
    """The elements of `x`, dense or sparse, on the pattern of `mask`.

    They are zero where a boolean mask stores `False`; the values of other masks are not read. `x`
    broadcasts to the mask. If `x` has more dimensions, the extra ones become dense dimensions when
    its shape starts with the mask's, and otherwise leading batch dimensions.
    """
    return on_mask(SparseTensor, "sparse_mask", [x], mask)


def cat(tensors: Iterable[Any], dim: int = 0) -> SparseTensor:
    """Joins tensors along `dim`. A dense one among them is stored in full."""
    return _sparse("cat", _listed("cat", tensors), dim=dim)


def stack(tensors: Iterable[Any], dim: int = 0) -> SparseTensor:
    """Joins tensors of the same shape along a new dimension. Their patterns may differ."""
    return _sparse("stack", _listed("stack", tensors), dim=dim)


def block_diag(*tensors: Any) -> SparseTensor:
    """Places matrices, given one by one or as a list, along the diagonal."""
    listed = len(tensors) == 1 and isinstance(tensors[0], (list, tuple))
    return _sparse("block_diag", list(tensors[0] if listed else tensors))


def block(blocks: Iterable[Iterable[Any]]) -> SparseTensor:
    """A matrix from rows of blocks. `None` stores nothing, and a dense block is stored in full."""
    rows = [_listed("block", row) for row in _listed("block", blocks)]
    present = tuple([tuple([item is not None for item in row]) for row in rows])
    return _sparse(
        "block", [item for row in rows for item in row if item is not None], blocks=present
    )


def kron(input: Any, other: Any) -> SparseTensor:
    """The Kronecker product. A dense operand is stored in full."""
    return _sparse("kron", [input, other])


def where(condition: Any, input: Any, other: Any) -> Any:
    """`input` where the boolean `condition` is true and `other` elsewhere, with broadcasting.

    Each may be sparse or dense, and the last two may be numbers. The result is sparse, unless it
    takes a dense operand at unstored positions. It is an error if it would take a non-zero number
    there.
    """
    return choose(SparseTensor, "where", condition, input, other)


def _sparse_first(name: str, input: Any, other: Any) -> tuple[SparseTensor, Any]:
    """Orders the operands of a symmetric function so that the first is sparse."""
    input, other = SparseTensor._coerce(input), SparseTensor._coerce(other)
    if isinstance(input, SparseTensor):
        return input, other
    if isinstance(other, SparseTensor):
        return other, input
    raise TypeError(f"{name}: an operand must be sparse")


def maximum(input: Any, other: Any) -> Any:
    """The greater of each pair of elements: dense if one operand is, and otherwise sparse."""
    return SparseTensor.maximum(*_sparse_first("maximum", input, other))


def minimum(input: Any, other: Any) -> Any:
    """The lesser of each pair of elements: dense if one operand is, and otherwise sparse."""
    return SparseTensor.minimum(*_sparse_first("minimum", input, other))


def equal(input: Any, other: Any) -> bool:
    """Whether two tensors have the same shape and equal elements, whatever their patterns."""
    return SparseTensor.equal(*_sparse_first("equal", input, other))


@reported_as("allclose")
def allclose(
    input: Any, other: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether `abs(input - other) <= atol + rtol * abs(other)` holds everywhere."""
    _sparse_first("allclose", input, other)
    # The test is not symmetric, so a dense `input` stays first.
    return SparseTensor._from_array(input).allclose(other, rtol, atol, equal_nan)
