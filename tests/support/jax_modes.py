"""JAX's transforms, each written so that it also runs on the oracle through `torch.func`.

A mode takes the transforms of a framework, a function, its arguments, and a direction for each.
"""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import torch


def torch_vjp(f, *values):
    """With JAX's convention for complex numbers, which conjugates nothing."""
    output, pullback = torch.func.vjp(f, *values)
    return output, lambda cotangent: jax.tree.map(
        torch.conj, pullback(jax.tree.map(torch.conj, cotangent))
    )


def torch_scan(step, carry, length):
    outputs = []
    for _ in range(length):
        carry, output = step(carry, None)
        outputs.append(output)
    return carry, torch.stack(outputs)


def torch_while_loop(proceed, step, carry):
    while proceed(carry):
        carry = step(carry)
    return carry


SHARED = ("grad", "jvp", "vmap", "jacfwd", "jacrev", "hessian")
JAX = SimpleNamespace(
    **{name: getattr(jax, name) for name in (*SHARED, "vjp", "checkpoint", "jit")},
    stack=jnp.stack,
    scan=jax.lax.scan,
    while_loop=jax.lax.while_loop,
)
TORCH = SimpleNamespace(
    **{name: getattr(torch.func, name) for name in SHARED},
    vjp=torch_vjp,
    checkpoint=lambda f: f,
    jit=lambda f: f,
    stack=torch.stack,
    scan=torch_scan,
    while_loop=torch_while_loop,
)


def pulled(t, f):
    """The pullback of the result itself, which is not constant even where `f` is linear."""

    def gradient(*values):
        output, pullback = t.vjp(f, *values)
        return pullback(output)

    return gradient


def pushed(t, f, directions):
    """The tangent times the result."""

    def derivative(*values):
        output, tangent = t.jvp(f, values, directions)
        return output * tangent

    return derivative


def alone(f, values, k):
    return lambda value: f(*values[:k], value, *values[k + 1 :])


def each(values):
    return tuple(range(len(values)))


def paired(t, values, directions):
    """A batch of two for each argument, along its last axis."""
    return [t.stack([v, v * (1 + d / 16)], -1) for v, d in zip(values, directions, strict=True)]


def vjp(t, f, values, directions):
    output, pullback = t.vjp(f, *values)
    return output, pullback(output)


def first_order(t, f, values, directions):
    return vjp(t, f, values, directions), t.jvp(f, values, directions)[1]


def grad_of_each_alone(t, f, values, directions):
    def loss(*values):
        return (f(*values) ** 2).sum()

    return [t.grad(loss, k)(*values) for k in each(values)]


def vmap(t, f, values, directions):
    return t.vmap(f, -1)(*paired(t, values, directions))


def vmap_of_vjp_in_each(t, f, values, directions):
    batches = paired(t, values, directions)
    return [t.vmap(alone(pulled(t, f), values, k), -1)(batches[k]) for k in each(values)]


def vjp_of_vmap(t, f, values, directions):
    """The other arguments are shared, so their gradients are summed over the batch."""
    batched = t.vmap(f, (-1, *[None] * (len(values) - 1)))
    return pulled(t, batched)(paired(t, values[:1], directions[:1])[0], *values[1:])


def jacfwd(t, f, values, directions):
    return t.jacfwd(f, len(values) - 1)(*values)


def jacrev(t, f, values, directions):
    return t.jacrev(f, each(values))(*values)


def hessian(t, f, values, directions):
    def on_line(step):
        return (f(*[v + step * d for v, d in zip(values, directions, strict=True)]) ** 2).sum()

    return t.hessian(on_line)(values[0].sum() * 0)


def jvp_of_jvp(t, f, values, directions):
    return t.jvp(pushed(t, f, directions), values, directions)[1]


def vjp_of_jvp(t, f, values, directions):
    return pulled(t, pushed(t, f, directions))(*values)


def vjp_of_vjp(t, f, values, directions):
    return t.vjp(pulled(t, f), *values)[1](directions)


def checkpoint_of_jit(t, f, values, directions):
    return pulled(t, t.checkpoint(t.jit(f)))(*values)


def vjp_of_scan(t, f, values, directions):
    def step(carry, _):
        return (carry[0] * 0.75, *carry[1:]), f(*carry)

    return pulled(t, lambda *values: t.scan(step, values, length=2)[1])(*values)


def jvp_of_while_loop(t, f, values, directions):
    def looped(*values):
        def step(carry):
            return carry[0] + 1, carry[1] + f(*values)

        return t.while_loop(lambda carry: carry[0] < 2, step, (0, f(*values)))[1]

    return t.jvp(looped, values, directions)


CONCRETE = (grad_of_each_alone, jvp_of_jvp, vjp_of_jvp, vjp_of_vjp, jacfwd, jacrev, hessian)
"""The modes besides `first_order` in which the arguments can keep their numbers."""
TRACED = (
    vmap,
    vmap_of_vjp_in_each,
    vjp_of_vmap,
    checkpoint_of_jit,
    vjp_of_scan,
    jvp_of_while_loop,
)
