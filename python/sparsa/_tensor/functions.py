"""Operations on several tensors."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from .._engine.pattern import Pattern
from .stored import mask_structure
from .tensor import SparseTensor


def _sparse(name: str, operands: list[Any], *args: Any, mask: Any = None) -> SparseTensor:
    result: SparseTensor = SparseTensor._apply(name, operands, *args, mask=mask)
    return result


def _listed(operation: str, tensors: Iterable[Any]) -> list[Any]:
    # One tensor is iterable too, and would be taken for its rows.
    if hasattr(tensors, "shape") or not isinstance(tensors, Iterable):
        raise TypeError(
            f"{operation}: tensors is a {type(tensors).__name__}, but a list of tensors is needed"
        )
    return list(tensors)


def matmul(input: Any, other: Any, reduce: str = "sum") -> Any:
    """`input @ other` by the rules of `numpy.matmul`: sparse if both are, and otherwise dense.

    Unstored positions are skipped, so they never meet an infinity. With one dense operand,
    `reduce` may be `"mean"`, `"amax"` or `"amin"` of the terms of the stored entries, in place of
    their sum; where there is none the result is 0. `"add"`, `"max"` and `"min"` serve as well.
    """
    return SparseTensor._apply("matmul", [input, other], reduce)


def sampled_matmul(input: Any, other: Any, mask: SparseTensor | Pattern) -> SparseTensor:
    """`input @ other` at the stored positions of `mask`, whose values are not read.

    The operands may be dense or sparse. Leading dimensions that the mask lacks become a batch on
    its pattern, as the heads of attention do.
    """
    return _sparse("sampled_matmul", [input, other], mask=mask_structure("sampled_matmul", mask))


def sampled_add(X: Any, Y: Any, mask: SparseTensor | Pattern) -> SparseTensor:
    """`X + Y`, broadcast, at the stored positions of `mask`, whose values are not read.

    A column plus a row costs one number for each entry. Leading dimensions that the mask lacks
    become a batch on its pattern.
    """
    return _sparse("sampled_add", [X, Y], mask=mask_structure("sampled_add", mask))


def sparse_mask(x: Any, mask: SparseTensor | Pattern) -> SparseTensor:
    """The elements of `x`, dense or sparse, on the pattern of `mask`, whose values are not read.

    `x` broadcasts to the mask. If it has more dimensions, they are dense where its shape starts
    with the mask's, and otherwise a leading batch.
    """
    return _sparse("sparse_mask", [x], mask=mask_structure("sparse_mask", mask))


def cat(tensors: Iterable[Any], dim: int = 0) -> SparseTensor:
    """Joins tensors along `dim`. A dense one among them is stored in full."""
    return _sparse("cat", _listed("cat", tensors), dim)


def stack(tensors: Iterable[Any], dim: int = 0) -> SparseTensor:
    """Joins tensors of one shape along a new dimension. Their patterns may differ."""
    return _sparse("stack", _listed("stack", tensors), dim)


def block_diag(*tensors: Any) -> SparseTensor:
    """Places matrices, given one by one or as a list, along the diagonal."""
    listed = len(tensors) == 1 and isinstance(tensors[0], (list, tuple))
    return _sparse("block_diag", list(tensors[0] if listed else tensors))


def kron(input: Any, other: Any) -> SparseTensor:
    """The Kronecker product. A dense operand is stored in full."""
    return _sparse("kron", [input, other])
