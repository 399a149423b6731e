"""Message passing as one operator, so that a compiled graph has no break and serves any edges.

The backward pass recomputes the forward one. Saved graphs never contain these operators, since an
export falls back to PyG's own code.
"""

from __future__ import annotations

import functools
from typing import Any

import torch

from ._graphs import Preparation, Tensors
from ._messages import Passing, pass_messages

_ARGUMENTS = (
    "Tensor[] tensors, str names, Tensor edge_index, str operation, float slope, float dropout, "
    "SymInt height, str kind, bool is_reversed, ScalarType dtype"
)


def _run(tensors: list[torch.Tensor], names: str, edge_index: Any, *settings: Any) -> torch.Tensor:
    fields: Any = (*settings[:4], Preparation(*settings[4:]))
    return pass_messages(Passing(*fields), edge_index, _named(names, tensors), {}).contiguous()


def _named(names: str, tensors: list[torch.Tensor]) -> Tensors:
    return dict(zip(names.split(), tensors, strict=True))


def _gradients(
    grad: torch.Tensor, wanted: list[int], tensors: list[torch.Tensor], *others: Any
) -> list[torch.Tensor]:
    def run(*moving: torch.Tensor) -> torch.Tensor:
        given = dict(zip(wanted, moving, strict=True))
        return _run([given.get(k, x) for k, x in enumerate(tensors)], *others)

    found = torch.func.vjp(run, *[tensors[k] for k in wanted])[1](grad)
    return [x.contiguous() for x in found]


_PASSED = torch.library.custom_op(
    "sparsa::pass_messages", _run, mutates_args=(), schema=f"({_ARGUMENTS}) -> Tensor"
)
_GRADIENTS = torch.library.custom_op(
    "sparsa::pass_messages_back",
    _gradients,
    mutates_args=(),
    schema=f"(Tensor grad, int[] wanted, {_ARGUMENTS}) -> Tensor[]",
)


@_PASSED.register_fake
def _(tensors: list[torch.Tensor], names: str, edge_index: Any, *settings: Any) -> torch.Tensor:
    operation, _, _, height, kind, _, dtype = settings
    given = _named(names, tensors)
    x, scale = given["x"], given.get("lambda_max")
    factors = [t.dtype for name, t in given.items() if name not in ("lambda_max", "batch", "seed")]
    if kind not in ("none", "loops") and "weight" not in given:
        factors.append(dtype)
    if scale is not None and scale.ndim:
        factors.append(scale.dtype)
    shape = list(x.shape)
    shape[0 if operation.endswith("attention") else -2] = height
    return x.new_empty(shape, dtype=functools.reduce(torch.promote_types, factors))


@_GRADIENTS.register_fake
def _(
    grad: Any, wanted: list[int], tensors: list[torch.Tensor], *others: Any
) -> list[torch.Tensor]:
    return [tensors[k].new_empty(tensors[k].shape) for k in wanted]


def _save(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    tensors, ctx.names, edge_index, *ctx.settings = inputs
    ctx.wanted = [k for k, x in enumerate(tensors) if x.requires_grad]
    ctx.save_for_backward(edge_index, *tensors)


def _backward(ctx: Any, grad: torch.Tensor) -> tuple[Any, ...]:
    edge_index, *tensors = ctx.saved_tensors
    found = _GRADIENTS(grad, ctx.wanted, tensors, ctx.names, edge_index, *ctx.settings)
    grads = dict(zip(ctx.wanted, found, strict=True))
    return [grads.get(k) for k in range(len(tensors))], None, None, *[None] * len(ctx.settings)


_PASSED.register_autograd(_backward, setup_context=_save)


def pass_messages_in_graph(
    passing: Passing, edge_index: torch.Tensor, tensors: Tensors
) -> torch.Tensor:
    settings = (*passing[:4], *passing.preparation)
    output: torch.Tensor = _PASSED(list(tensors.values()), " ".join(tensors), edge_index, *settings)
    return output
