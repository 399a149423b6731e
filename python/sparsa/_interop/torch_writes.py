"""In-place writes with sparse operands: methods of dense tensors, `out=`, `nn.init`.

If `x *= A` raised a `TypeError`, Python would rebind `x` to `x * A` and leave the original tensor
unchanged. So every supported operator also has its in-place form here.
"""

from __future__ import annotations

import math
from typing import Any

import torch

from .._errors import not_sparse
from .._tensor import hints
from .._tensor.tensor import SparseTensor

_ON_DENSIFIED = """
    add_ sub_ addcmul_ lerp_ copy_ masked_fill_ eq_ ne_ gt_ ge_ lt_ le_
    bitwise_and_ bitwise_or_ bitwise_xor_ logical_and_ logical_or_ logical_xor_
""".split()  # noqa: SIM905
_PRODUCTS = ("addmm_", "addmv_")
METHODS = frozenset([*_ON_DENSIFIED, *_PRODUCTS, "mul_", "div_"])
"""The in-place methods of a dense tensor that take a sparse operand."""

INITIALISERS = frozenset(["uniform_", "normal_", "constant_", "kaiming_uniform_"])
"""The functions of `nn.init` that dispatch. The others call the tensor's own methods."""


def _as_torch(operand: Any, target: torch.Tensor) -> Any:
    """Converts a sparse operand to PyTorch's values. NumPy's move to the target's device."""
    if not isinstance(operand, SparseTensor) or operand._backend.name == "torch":
        return operand
    return operand.to_backend("torch").to(target.device)


def _dense(operand: Any) -> Any:
    return operand.to_dense() if isinstance(operand, SparseTensor) else operand


def _broadcasts(shape: tuple[int, ...], to: tuple[int, ...]) -> bool:
    sizes = zip(shape[::-1], to[::-1], strict=False)
    return len(shape) <= len(to) and all(own in (1, size) for own, size in sizes)


def in_place(name: str, target: torch.Tensor, /, *args: Any, **kwargs: Any) -> torch.Tensor:
    """`target.name(...)`. A densified operand is never larger than the target."""
    if name == "div_":
        raise not_sparse("div")
    operands = [_as_torch(x, target) for x in (*args, *kwargs.values())]
    named = dict(zip(kwargs, operands[len(args) :], strict=True))
    if target.layout != torch.strided:
        theirs = [x.to_torch_sparse() if isinstance(x, SparseTensor) else x for x in operands]
        getattr(target, name)(
            *theirs[: len(args)], **dict(zip(kwargs, theirs[len(args) :], strict=True))
        )
        return target
    if name in _PRODUCTS:
        beta, alpha = named.pop("beta", 1), named.pop("alpha", 1)
        left, right = *operands[: len(args)], *named.values()
        product = _dense(torch.matmul(left, right)) * alpha
        return into(name, target, product if beta == 0 else product + target * beta)
    sparse = [x for x in operands if isinstance(x, SparseTensor)]
    for operand in sparse:
        if not _broadcasts(operand.shape, target.shape):
            raise ValueError(
                f"{name}: an operand has shape {operand.shape}, but it must broadcast to "
                f"{tuple(target.shape)}"
            )
    method = getattr(target, name)
    method(*map(_dense, operands[: len(args)]), **{key: _dense(x) for key, x in named.items()})
    if name == "mul_":
        # As in `target * A`, an infinity at an unstored position gives zero.
        stored = sparse[0]._like(torch.ones_like(sparse[0]._array, dtype=torch.bool))
        target.masked_fill_(~stored.to_dense(), 0)
    return target


def into(name: str, out: torch.Tensor, result: Any) -> torch.Tensor:
    """Writes a function's result to its dense argument `out`, which is resized if it is empty."""
    if not isinstance(result, (torch.Tensor, SparseTensor)):
        raise TypeError(f"torch.{name}: `out` is not supported with a SparseTensor")
    if out.numel() and tuple(out.shape) != tuple(result.shape):
        raise ValueError(
            f"torch.{name}: the result has shape {tuple(result.shape)}, but the target has "
            f"{tuple(out.shape)}"
        )
    dense = _dense(_as_torch(result, out))
    if not torch.can_cast(dense.dtype, out.dtype):
        raise TypeError(f"torch.{name}: the result is {dense.dtype}, but the target is {out.dtype}")
    return (out if out.shape == dense.shape else out.resize_(dense.shape)).copy_(dense)


def initialise(name: str, tensor: Any, **options: Any) -> Any:
    """Applies a function of `nn.init` to the stored values of a sparse parameter."""
    if tensor._role != "writable":
        line = f"nn.init.{name}(A.values(), ...)"
        raise TypeError(f"nn.init.{name}: {hints.in_place(line)}")
    if name == "kaiming_uniform_":
        # The scale is that of the dense shape, as in the functions that do not dispatch.
        fan = tensor.numel() // max(tensor.shape[options["mode"] == "fan_out"], 1)
        gain = torch.nn.init.calculate_gain(options["nonlinearity"], options["a"])
        bound = gain * math.sqrt(3 / max(fan, 1))
        name, options = "uniform_", {"a": -bound, "b": bound, "generator": options.get("generator")}
    getattr(torch.nn.init, name)(tensor.values(), **options)
    return tensor
