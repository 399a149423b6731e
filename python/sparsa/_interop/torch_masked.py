"""The reductions of `torch.masked`. They ignore `__torch_function__`, so they are wrapped."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from .._backends.select import backend_of
from .._tensor.tensor import SparseTensor


def _dense(x: Any) -> Any:
    return x.to_dense() if isinstance(x, SparseTensor) else x


def _counts(mask: Any, shape: tuple[int, ...], dims: tuple[int, ...]) -> torch.Tensor:
    """How many positions of each group the mask admits, found without broadcasting it."""
    mask = mask[(None,) * (len(shape) - mask.ndim)] if mask.ndim < len(shape) else mask
    mask = mask if isinstance(mask, SparseTensor) else backend_of(mask).unexpanded(mask)
    repeats = math.prod(shape[dim] for dim in dims if mask.shape[dim] == 1)
    counts: torch.Tensor = _dense(mask.sum(dims, keepdim=True)) * repeats
    return counts


def _reduce(name: str, input: SparseTensor, dims: tuple[int, ...], mask: Any) -> torch.Tensor:
    """Reduces with `keepdim=True`. As for a dense input, an empty group gives the identity."""
    counts = _counts(mask, input.shape, dims)
    if name in ("sum", "mean"):
        total: torch.Tensor = _dense(input.where(mask, 0).sum(dims, True))
        return total if name == "sum" else total / counts
    kept = input.filter(
        input._apply("sparse_mask", [mask], mask=input._mask_structure(name, input))
    )
    stored = _dense(kept.map_values(torch.ones_like).count_nonzero(dims, keepdim=True))
    found = _dense(getattr(kept, name)(dims, True, stored=True))
    if name == "prod":
        # Zero times an infinity is NaN.
        return torch.where(counts > stored, _dense((kept * 0).sum(dims, True)), found)
    empty = torch.zeros(1, dtype=input.dtype, device=input.device)
    identity = getattr(torch.masked, name)(empty, 0, mask=empty.bool())
    found = torch.where(stored > 0, found, identity)
    with_zero = (torch.maximum if name == "amax" else torch.minimum)(found, empty[0])
    return torch.where(counts > stored, with_zero, found)


def _masked(
    name: str,
    input: SparseTensor,
    dim: Any = None,
    *,
    keepdim: bool | None = False,
    dtype: Any = None,
    mask: Any = None,
) -> Any:
    operation, input = f"masked.{name}", input.to_backend("torch").to(dtype)
    mask = True if mask is None else mask
    mask = SparseTensor._operand(operation, "mask", mask)
    mask = mask.to_backend("torch") if isinstance(mask, SparseTensor) else torch.as_tensor(mask)
    mask = mask.to(input.device, torch.bool)
    sizes = zip(reversed(mask.shape), reversed(input.shape), strict=False)
    if mask.ndim > input.ndim or any(own not in (1, size) for own, size in sizes):
        raise ValueError(
            f"{operation}: mask has shape {tuple(mask.shape)}, but it must broadcast to "
            f"{input.shape}"
        )
    listed = (dim,) if isinstance(dim, int) else tuple(dim or ())
    if not input.ndim:
        result = _reduce(name, input.reshape(1), listed or (0,), mask.reshape(1))[0]
    else:
        dims = listed or tuple(range(input.ndim))
        result = _reduce(name, input, dims, mask)
        result = result if keepdim else result.squeeze(dims)
    return result if dtype is None else result.to(dtype)


def _wrapped(name: str, original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def wrapper(input: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(input, SparseTensor):
            return _masked(name, input, *args, **kwargs)
        return original(input, *args, **kwargs)

    # For `pickle`, which finds a function by its name, and for TorchScript, which reads its source.
    wrapper.__module__ = "torch.masked"
    wrapper.__dict__["__prepare_scriptable__"] = lambda: original
    return wrapper


def register() -> None:
    for name in ("sum", "mean", "prod", "amax", "amin"):
        setattr(torch.masked, name, _wrapped(name, getattr(torch.masked, name)))
