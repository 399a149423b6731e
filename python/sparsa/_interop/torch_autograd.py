"""`torch.autograd.backward` and `grad`, with sparse tensors among their arguments."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from .._tensor import functions
from .._tensor.base import array_of
from .._tensor.tensor import SparseTensor


def _listed(items: Any) -> list[Any]:
    return [items] if isinstance(items, (torch.Tensor, SparseTensor)) else list(items)


def _arrays(items: Any) -> list[Any] | None:
    return None if items is None else [array_of(item) for item in _listed(items)]


def _seed(output: Any, grad: Any) -> Any:
    """The gradient of an output as a dense tensor: for a sparse output, that of its values."""
    if isinstance(output, SparseTensor) and grad is not None:
        return functions.sparse_mask(grad, output).values()
    return grad.to_dense() if isinstance(grad, SparseTensor) else grad


def _seeds(outputs: Any, grads: Any) -> list[Any] | None:
    if grads is None:
        return None
    return [_seed(*pair) for pair in zip(_listed(outputs), _listed(grads), strict=True)]


def backward(tensors: Any, inputs: Any = None, **options: Any) -> None:
    """`Tensor.backward` and `torch.autograd.backward`, which name their cotangents differently."""
    inputs = None if inputs is None else _listed(inputs)
    # PyTorch splits a lone sparse input into its rows, which belong to no graph.
    if any(isinstance(input, SparseTensor) and not input._array.is_leaf for input in inputs or ()):
        raise TypeError(
            "backward: sparse inputs must be leaves in a list, as in `inputs=[A]`; for any other, "
            "give its `values()`"
        )
    seeds = _seeds(tensors, options.pop("gradient", options.pop("grad_tensors", None)))
    call: Callable[..., None] = torch.autograd.backward
    call(_arrays(tensors), seeds, inputs=_arrays(inputs), **options)


def grad(outputs: Any, inputs: Any, grad_outputs: Any = None, **options: Any) -> Any:
    """`torch.autograd.grad`, with sparse tensors among the outputs and the inputs."""
    call: Callable[..., Any] = torch.autograd.grad
    grads = call(_arrays(outputs), _arrays(inputs), _seeds(outputs, grad_outputs), **options)
    return tuple(
        input._like(found) if isinstance(input, SparseTensor) and found is not None else found
        for input, found in zip(inputs, grads, strict=True)
    )
