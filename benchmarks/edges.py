"""Times the operations on edge lists beside gathers and scatters, with new edges in each call."""

import argparse
import itertools
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import machine
import numpy as np
import optax
import torch
from report import table, write
from timing import Run, contest

import sparsa

SIZES = [(20_000, 300_000), (800, 1600)]
"""Nodes and edges: a large graph, and a batch of molecules."""
JAX_SIZES = [(10_000, 150_000), (800, 1600)]
WIDTH, HEADS, KINDS = 64, 4, 8


def edge_lists(nodes: int, count: int) -> list[np.ndarray]:
    """More lists than Sparsa's cache holds, so that each is new when its turn comes."""
    rng = np.random.default_rng(0)
    return [rng.integers(nodes, size=(2, count)) for _ in range(min(80, 4_000_000 // count))]


def with_gradients(f: Callable[..., Any], edges: list[Any], *operands: Any) -> Callable[[], Run]:
    leaves, stream = [own.detach().requires_grad_() for own in operands], itertools.cycle(edges)
    seed = torch.randn_like(f(edges[0], *leaves).detach(), generator=torch.manual_seed(0))

    def run() -> list[torch.Tensor]:
        result = f(next(stream), *leaves)
        return [result, *torch.autograd.grad(result, leaves, seed)]

    return lambda: run


def operations(nodes: int, count: int) -> dict[str, tuple[Any, Any, tuple[Any, ...]]]:
    """Sparsa's function, PyTorch's, and their operands."""
    x, rows = torch.randn(nodes, WIDTH), torch.randn(count, WIDTH)
    heads, scores = x.view(nodes, HEADS, -1), torch.randn(count, HEADS)

    def summed(e: Any, messages: Any) -> Any:
        return messages.new_zeros(nodes, *messages.shape[1:]).index_add_(0, e[1], messages)

    def greatest(e: Any, messages: Any) -> Any:
        start, index = messages.new_zeros(nodes, messages.shape[1]), e[1, :, None]
        return start.scatter_reduce(
            0, index.expand_as(messages), messages, "amax", include_self=False
        )

    def softmax(e: Any, s: Any) -> Any:
        powers = (s - greatest(e, s.detach()).index_select(0, e[1])).exp()
        return powers / summed(e, powers).index_select(0, e[1])

    def by_kind(e: Any, rows: Any, weight: Any) -> Any:
        kinds, order = (e[0] % KINDS).sort()
        parts = rows.index_select(0, order).split(kinds.bincount(minlength=KINDS).tolist())
        products = torch.cat([part @ own for part, own in zip(parts, weight, strict=True)])
        return torch.empty_like(products).index_copy(0, order, products)

    def sources(e: Any, x: Any) -> Any:
        return x.index_select(0, e[0])

    return {
        "`scatter`": (lambda e, m: sparsa.scatter(m, e[1], 0, nodes), summed, (rows,)),
        "`scatter`, maximum": (
            lambda e, m: sparsa.scatter(m, e[1], 0, nodes, "max"),
            greatest,
            (rows,),
        ),
        f"`scatter_softmax`, {HEADS} heads": (
            lambda e, s: sparsa.scatter_softmax(s, e[1], 0, nodes),
            softmax,
            (scores,),
        ),
        "`propagate`": (sparsa.propagate, lambda e, x: summed(e, sources(e, x)), (x,)),
        f"`propagate`, weights for {HEADS} heads": (
            sparsa.propagate,
            lambda e, x, w: summed(e, sources(e, x) * w[..., None]),
            (heads, scores),
        ),
        "`propagate`, ReLU of a sum": (
            partial(sparsa.propagate, combine="add", activation="relu"),
            lambda e, x, a: summed(e, (sources(e, x) + a).relu()),
            (x, rows),
        ),
        "`edge_dot`": (
            sparsa.edge_dot,
            lambda e, x, y: (sources(e, x) * y.index_select(0, e[1])).sum(-1),
            (x, x),
        ),
        f"`gather_mm`, {KINDS} matrices": (
            lambda e, rows, weight: sparsa.gather_mm(rows, weight, e[0] % KINDS),
            by_kind,
            (rows, torch.randn(KINDS, WIDTH, WIDTH)),
        ),
    }


def gcn_step(aggregate: Callable[..., Any], nodes: int, edges: list[Any]) -> Callable[[], Run]:
    """A jitted step of Adam on a GCN of three layers, which normalises each edge list itself."""
    keys = jax.random.split(jax.random.key(0), 5)
    x, labels = (
        jax.random.normal(keys[3], (nodes, WIDTH)),
        jax.random.randint(keys[4], nodes, 0, 16),
    )
    widths = zip(keys, [WIDTH, WIDTH, 16], strict=False)
    weights = [jax.random.normal(key, (WIDTH, width)) / 8 for key, width in widths]
    optimiser, stream = optax.adam(1e-3), itertools.cycle(edges)

    def loss(weights: Any, x: Any, edges: Any) -> Any:
        scale = (aggregate(edges, jnp.ones((nodes, 1))) + 1) ** -0.5
        for number, weight in enumerate(weights):
            x = scale * ((jax.nn.relu(x) if number else x) @ weight)
            x = scale * (aggregate(edges, x) + x)
        return optax.softmax_cross_entropy_with_integer_labels(x, labels).mean()

    @jax.jit
    def step(weights: Any, state: Any, x: Any, edges: Any) -> Any:
        gradients = jax.grad(loss)(weights, x, edges)
        updates, state = optimiser.update(gradients, state)
        return gradients, optax.apply_updates(weights, updates), state

    state = optimiser.init(weights)
    return lambda: lambda: jax.block_until_ready(step(weights, state, x, next(stream)))[0]


def segment_sum(edges: Any, x: Any) -> Any:
    return jax.ops.segment_sum(x[edges[0]], edges[1], len(x))


def cell(ours: Callable[[], Run], peer: Callable[[], Run]) -> str:
    own, other = map(float, contest({"Sparsa": ours, "peer": peer}).values())
    return f"{1e3 * own:,.2f} ({other / own:.1f}×)"


def in_pytorch() -> str:
    rows: dict[str, list[str]] = {}
    for nodes, count in SIZES:
        edges = [*map(torch.from_numpy, edge_lists(nodes, count))]
        for name, (*functions, operands) in operations(nodes, count).items():
            runs = [with_gradients(f, edges, *operands) for f in functions]
            rows.setdefault(name, [name]).append(cell(*runs))
    return table(
        ["With gradients", *[f"{count:,} edges (ms)" for _, count in SIZES]], rows.values()
    )


def in_jax() -> str:
    row = ["A GCN's training step"]
    for nodes, count in JAX_SIZES:
        edges = [*map(jnp.asarray, edge_lists(nodes, count))]
        row.append(cell(*[gcn_step(f, nodes, edges) for f in (sparsa.propagate, segment_sum)]))
    return table(["Under `jax.jit`", *[f"{count:,} edges (ms)" for _, count in JAX_SIZES]], [row])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", type=Path, help="a page whose tables are replaced")
    args = parser.parse_args()
    torch.manual_seed(0)
    text = "\n\n".join([machine.described("torch", "jax"), in_pytorch(), in_jax()])
    print(text)
    if args.write:
        write(args.write, {"edges": text})


if __name__ == "__main__":
    main()
