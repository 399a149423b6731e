"""PyTorch's modes of differentiation and batching, to run on an operation and on its oracle."""

import pytest
import torch
from torch import func
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

from support.operands import assert_close, densified
from support.table import TABLE


def in_each_layout(ops, step=1):
    """Parametrises over operations and their layouts, of which each takes every `step`th."""
    pairs = [
        (op, own) for k, op in enumerate(ops) for own in op.layouts[k % step :: step] or ["coo"]
    ]
    cases = [pytest.param(op, own, id=f"{own}-{op.name}") for op, own in pairs]
    return pytest.mark.parametrize(("op", "layout"), cases)


every_case = in_each_layout(TABLE)


def leaves(values):
    return [value.clone().requires_grad_() for value in values]


def loss(f):
    """A real number that is not linear in any element of the result."""

    def scalar(*values):
        result = f(*values)
        result = torch.view_as_real(result.resolve_conj()) if result.is_complex() else result
        weights = torch.linspace(0.5, 1.5, result.numel(), dtype=result.dtype)
        return (result.reshape(-1) * weights + 0.3).sin().sum()

    return scalar


def along(f, values):
    """`f` restricted to a plane through `values`, so that Jacobians stay small."""
    return lambda t: f(*[v + t[0] * v.cos() + t[1] * (3 * v).sin() for v in values])


def grads(output, inputs, **options):
    return torch.autograd.grad(output, inputs, materialize_grads=True, **options)


def backward(f, values):
    inputs = leaves(values)
    return grads(loss(f)(*inputs), inputs)


def each_input_alone(f, values):
    inputs = leaves(values)
    outputs = [loss(f)(*values[:k], inputs[k], *values[k + 1 :]) for k in range(len(values))]
    return grads(sum(outputs), inputs)


def double_backward(f, values):
    inputs = leaves(values)
    first = grads(loss(f)(*inputs), inputs, create_graph=True)
    return grads(
        sum((grad * grad.conj()).real.sum() for grad in first) + inputs[0].sum().real, inputs
    )


def forward_mode(f, values):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(
            f(*[forward_ad.make_dual(v, v.cos()) for v in values])
        ).tangent


def without_gradients(f, values):
    with torch.no_grad():
        plain = f(*leaves(values))
    with torch.inference_mode():
        return plain, f(*[value.clone() for value in values])


def checkpointed(f, values):
    return backward(lambda *inputs: checkpoint(f, *inputs, use_reentrant=False), values)


def func_vjp(f, values):
    output, pullback = func.vjp(f, *values)
    return output, pullback(output.cos())


def stacked(value):
    return torch.stack([value, value / 2, value.sin()], -1)


def vmap_each(f, values):
    def batching(k):
        def one(x):
            return f(*values[:k], x, *values[k + 1 :]) + x.sum()

        return func.vmap(one, -1)(stacked(values[k]))

    return [batching(k) for k in range(len(values))]


def origin():
    return torch.zeros(2, dtype=torch.float64)


def on_plane(*transforms):
    def mode(f, values):
        g = along(loss(f), values)
        for transform in transforms:
            g = transform(g)
        return g(origin())

    return mode


def everything(values):
    return tuple(range(len(values)))


FIRST_ORDER = {
    "value": lambda f, values: f(*values),
    "backward": backward,
    "forward_ad": forward_mode,
    "double backward": double_backward,
}
MODES = {
    **FIRST_ORDER,
    "each input alone": each_input_alone,
    "no_grad and inference_mode": without_gradients,
    "checkpoint": checkpointed,
    "grad": lambda f, values: func.grad(loss(f), everything(values))(*values),
    "vjp": func_vjp,
    "jvp": lambda f, values: func.jvp(f, tuple(values), tuple(v.cos() for v in values)),
    "jacrev": lambda f, values: func.jacrev(f, everything(values))(*values),
    "jacfwd": lambda f, values: func.jacfwd(f, everything(values))(*values),
    "hessian": on_plane(func.hessian),
    "jacfwd of jacfwd": on_plane(func.jacfwd, func.jacfwd),
    "jacrev of jacfwd": on_plane(func.jacfwd, func.jacrev),
    "jacrev of jacrev": on_plane(func.jacrev, func.jacrev),
    "batched gradients": lambda f, values: torch.autograd.functional.jacobian(
        along(f, values), origin(), vectorize=True
    ),
}
BATCHED_MODES = {
    "vmap": lambda f, values: func.vmap(f, -1)(*map(stacked, values)),
    "vmap of each input": vmap_each,
    "vmap of grad": lambda f, values: func.vmap(func.grad(loss(f), everything(values)), -1)(
        *map(stacked, values)
    ),
}


def prepared(op, layout, **options):
    operands = op.operands(layout, **options)
    ours, oracle = op.functions(operands)
    values = [torch.tensor(operand.values) for operand in operands]
    return ours, lambda *xs: densified(ours(*xs)), oracle, values


def compare(modes, dense, oracle, values):
    for name, mode in modes.items():
        try:
            assert_close(mode(dense, values), mode(oracle, values))
        except Exception as error:
            error.__notes__ = [f"mode: {name}"]
            raise
