"""Trains a graph network in JAX to estimate the triangles of graphs that are new in each step.

Batches are padded to one size, so the step is compiled once.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import sparsa

GRAPHS, NODES, WIDTH = 32, 8, 32
EDGES = GRAPHS * NODES * (NODES - 1)


def batch(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The edges of random graphs, padded with -1, and the logarithm of each one's triangles."""
    upper = np.triu(rng.random((GRAPHS, NODES, NODES)) < rng.random((GRAPHS, 1, 1)), 1)
    adjacency = (upper | upper.transpose(0, 2, 1)).astype(np.float32)
    graph, *ends = adjacency.nonzero()
    edges = np.full((2, EDGES), -1, np.int32)
    edges[:, : len(graph)] = NODES * graph + np.stack(ends)
    return edges, np.log1p(np.einsum("gij,gjk,gki->g", adjacency, adjacency, adjacency) / 6)


def predict(weights: list[jax.Array], edges: jax.Array) -> jax.Array:
    x = jnp.ones((GRAPHS * NODES, WIDTH))
    for weight in weights[:-1]:
        neighbours = sparsa.propagate(edges, x, ignore_index=-1) / NODES
        x = jax.nn.relu(jnp.concatenate([x, neighbours], 1) @ weight)
    graph = jnp.arange(GRAPHS).repeat(NODES)
    return sparsa.scatter(x, graph, dim_size=GRAPHS, reduce="mean") @ weights[-1]


def train(steps: int = 300) -> float:
    """Returns the last mean squared error, as a fraction of the targets' variance."""
    rng, optimiser = np.random.default_rng(0), optax.adam(3e-3)
    shapes = [(2 * WIDTH, WIDTH)] * 3 + [(WIDTH,)]
    weights = [jnp.asarray(rng.normal(size=shape) / WIDTH**0.5, jnp.float32) for shape in shapes]

    @jax.jit
    def step(weights: Any, state: Any, edges: jax.Array, targets: jax.Array) -> Any:
        def loss(weights: Any) -> jax.Array:
            return ((predict(weights, edges) - targets) ** 2).mean()

        error, gradients = jax.value_and_grad(loss)(weights)
        updates, state = optimiser.update(gradients, state)
        return optax.apply_updates(weights, updates), state, error / targets.var()

    state = optimiser.init(weights)
    for number in range(1, steps + 1):
        weights, state, error = step(weights, state, *batch(rng))
        if number % 50 == 0:
            print(f"step {number:3}  unexplained variance {error:.3f}")
    return float(error)


if __name__ == "__main__":
    train()
