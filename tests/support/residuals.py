"""Functions of 12 numbers whose sparse Jacobians are tested, for PyTorch and for JAX.

Each must get exactly the positions that are not zero at some point, unless it is `LOOSE`.
"""

import jax
import jax.numpy as jnp
import numpy as np
import torch
import torch.nn.functional as F
from jax import lax
from jax.experimental.sparse import BCOO, BCSR

import sparsa

N = 12
RNG = np.random.default_rng(0)
BAND = np.triu(np.tril(RNG.normal(size=(N, N)), 1), -2)
MASK = np.arange(N) % 3 == 0
EDGES = RNG.integers(0, N, (2, 20))
CROSS = np.array([[0, 1, 0], [1, -4, 1], [0, 1, 0.0]])
MATRIX = sparsa.to_sparse(BAND, layout="csr")
BLOCKS = sparsa.to_sparse(np.kron(np.eye(4), np.eye(3) + 0.2), layout="csc")
WEIGHTS = sparsa.to_sparse(np.eye(4) + np.eye(4, k=1) + np.eye(4, k=-3), layout="csr")
JAX_COO, JAX_CSR = [kind.fromdense(BAND.astype(np.float32)) for kind in (BCOO, BCSR)]
t = torch.from_numpy


def on_weights(u):
    return WEIGHTS.with_values(u[:8])


def shared(xp, of):
    """What both frameworks spell alike. `of` converts a constant."""
    return {
        "elementwise": lambda u: xp.exp(u) * xp.sin(u) / (2 + u**2) + xp.tanh(u),
        "stencil": lambda u: xp.roll(u, 1) - 2 * u + xp.roll(u, -1) ** 3,
        "slices": lambda u: u[2:] * u[:-2] + u[1:-1],
        "strided views": lambda u: u.reshape(3, 4).T[::2, 1:] ** 2,
        "broadcast": lambda u: u[:3, None] * u[None, 3:7],
        "where": lambda u: xp.where(u > u.mean(), xp.roll(u, 2) ** 2, u),
        "where by a constant": lambda u: xp.where(of(MASK), u, xp.roll(u, 1) ** 2),
        "extremes of two": lambda u: xp.maximum(u[1:], u[:-1]) * abs(u[1:]),
        "concatenate": lambda u: xp.concatenate([u[:2] ** 2, of(np.ones(2)), u[-3:] * u[:3]]),
        "stack": lambda u: xp.stack([u[:4], u[4:8] * u[8:]], 1),
        "gather": lambda u: u[of(EDGES[0])] * u[of(EDGES[1])],
        "a column of each row, by values": lambda u: (
            u.reshape(6, 2)[of(np.arange(6)), u.reshape(6, 2).argmax(1)] ** 2
        ),
        "constant mask": lambda u: u[MASK] ** 2,
        "sums": lambda u: (u.reshape(3, 4) ** 2).sum(1) * u.reshape(4, 3).mean(0),
        "greatest": lambda u: xp.amax(u.reshape(6, 2), 1),
        "product of all": lambda u: u.reshape(4, 3).prod(1),
        "arrow": lambda u: xp.concatenate([(u**2).sum()[None], u[1:] * u[0]]),
        "cumsum": lambda u: (u.reshape(3, 4) ** 2).cumsum(1),
        "constant factor": lambda u: of(1.0 * MASK) * xp.roll(u, 1) ** 2 + u,
        "constant matrix": lambda u: of(BAND) @ u**2,
        "constant on the right": lambda u: u.reshape(2, 6) ** 2 @ of(BAND[:6, :5]),
        "einsum": lambda u: xp.einsum("bij,bj->bi", u[:8].reshape(2, 2, 2), u[8:].reshape(2, 2)),
        "triangle": lambda u: xp.tril(u.reshape(3, 4)) * xp.flip(u.reshape(3, 4), (0,)),
        "determinants": lambda u: xp.linalg.det(u.reshape(3, 2, 2)),
        "inverses": lambda u: xp.linalg.inv(u.reshape(3, 2, 2) + of(5 * np.eye(2))),
        "dense solves": lambda u: xp.linalg.solve(
            u[:8].reshape(2, 2, 2) + of(5 * np.eye(2)), u[8:].reshape(2, 2, 1)
        ),
        "norms": lambda u: xp.linalg.norm(u.reshape(4, 3), None, 1),
        "complex inside": lambda u: ((u[:6] + 1j * u[6:]) ** 3).real,
        "rounding": lambda u: xp.floor(xp.roll(u, 1)) * u,
        "one number": lambda u: u[0] * u[5],
        "nothing": lambda u: of(np.ones(3)),
        "sparse product": lambda u: MATRIX @ u**2,
        "sparse product from the left": lambda u: u.reshape(3, 4) ** 2 @ WEIGHTS,
        "sparse values": lambda u: on_weights(u) @ u[8:],
        "sparse times sparse": lambda u: (on_weights(u) @ on_weights(u).T).values(),
        "sparse sums": lambda u: (on_weights(u) + on_weights(u).T).sum(0) ** 2,
        "sparse softmax": lambda u: on_weights(u).softmax(1).values(),
        "sparse extremes": lambda u: on_weights(u).amax(1, stored=True),
        "sparse top": lambda u: on_weights(u).topk(1)[0],
        "sparse concatenation": lambda u: sparsa.cat([on_weights(u), on_weights(u).T]).to_dense(),
        "sampled product": lambda u: sparsa.sampled_matmul(
            u[:8].reshape(4, 2), u[4:].reshape(2, 4), WEIGHTS
        ).values(),
        "attention": lambda u: sparsa.attention(*u.reshape(3, 4, 1), WEIGHTS),
        "assembly": lambda u: sparsa.coo_tensor(EDGES[:, :N], u, (N, N)) @ u,
        "sparse solve": lambda u: sparsa.linalg.solve(BLOCKS, u**2),
    }


def written(u):
    r = torch.zeros(3, 4, dtype=u.dtype)
    r[1:, ::2] = u[:4].reshape(2, 2) ** 2
    r[:, 1] += u[4:7]
    r[2, 0] = 1
    r.T[3].copy_(u[7:10]).mul_(u[:3])
    return r


def zeroed(u):
    r = u.roll(1) ** 2
    r[t(MASK)] = u[t(MASK)]
    r[u > 0.5] = 0
    return r


def grid(u):
    return u.reshape(1, 1, 3, 4)


TORCH = shared(torch, t) | {
    "writes": written,
    "writes by masks": zeroed,
    "detach": lambda u: u / u.abs().max().detach(),
    "pad": lambda u: F.pad(u.reshape(3, 4) ** 2, (1, 2, 0, -1), value=3.0),
    "pad in other ways": lambda u: (
        F.pad(grid(u), (1, 1, 1, 1), "reflect") * F.pad(grid(u), (2, 0, 0, 2), "replicate")
        + F.pad(grid(u), (0, 2, 2, 0), "circular")
    ),
    "index_add": lambda u: u.index_add(0, t(EDGES[0]), u[t(EDGES[1])] ** 2),
    "scatter_add": lambda u: torch.zeros_like(u).scatter_add_(
        0, t(EDGES[0]), u.gather(0, t(EDGES[1])) ** 2
    ),
    "scatter": lambda u: u.scatter(0, torch.tensor([3, 1]), u[6:8] ** 2),
    "index_put": lambda u: u.index_put((t(EDGES[0]),), u.index_select(0, t(EDGES[1])) ** 2, True),
    "scatter_reduce": lambda u: u[:3].scatter_reduce(0, torch.arange(3), u[3:6], "amax"),
    "embedding": lambda u: F.embedding(t(EDGES[0] % 4), u.reshape(4, 3)) ** 2,
    "repeats": lambda u: u[:3].repeat(2) * u[3:6].repeat_interleave(2),
    "diagonals": lambda u: (
        torch.diag(u[:3], 1) * u[3:].reshape(3, 3).trace() + u[3:].reshape(3, 3).diagonal()[1]
    ),
    "unfold": lambda u: u.unfold(0, 3, 2).square().sum(1),
    "patches": lambda u: F.unfold(grid(u), 2, padding=1) ** 2,
    "diff": lambda u: u.diff(n=2) ** 2 * torch.gradient(u)[0][2:],
    "activations": lambda u: (
        F.gelu(u) * F.softplus(u) + F.elu(u) * F.silu(u) + u.relu() + u.clamp(-1, 1)
    ),
    "softmax": lambda u: u.reshape(4, 3).softmax(1) + u.reshape(4, 3).log_softmax(1),
    "layer_norm": lambda u: F.layer_norm(u.reshape(3, 4), (4,)),
    "cross": lambda u: torch.linalg.cross(u[:6].reshape(2, 3), u[6:].reshape(2, 3)),
    "convolution": lambda u: F.conv2d(grid(u), t(CROSS)[None, None], padding=1) ** 2,
    "grouped convolution": lambda u: (
        F.conv1d(u.reshape(1, 2, 6), t(BAND[1:5, None, :2]), None, 2, 1, 2, 2) ** 2
    ),
    "convolution of both": lambda u: F.conv1d(
        u[None, None, :7], u[7:11].reshape(2, 1, 2), u[10:], 2
    ),
    "transposed convolution": lambda u: F.conv_transpose1d(
        u[:8].reshape(1, 2, 4), u[8:].reshape(2, 1, 2), None, 2, 1
    ),
    "pooling": lambda u: F.avg_pool2d(grid(u), 2, 1) * F.max_pool2d(grid(u), 2, 1),
    "linear interpolation": lambda u: F.interpolate(u[None, None], 17, mode="linear") ** 2,
    "batch_norm": lambda u: (
        F.batch_norm(u.reshape(6, 2), t(EDGES[0, :2] / 9), t(1.0 + EDGES[1, :2])) ** 2
    ),
    "group_norm": lambda u: F.group_norm(u.reshape(1, 4, 3), 2),
    "losses": lambda u: (
        F.cross_entropy(u.reshape(6, 2), t(EDGES[0, :6] % 2), reduction="none") * F.glu(u)
    ),
    "no_grad": lambda u: torch.no_grad()(torch.roll)(u, 1) * u,
    "root": lambda u: sparsa.linalg.root(lambda x, u: x**3 + x - u, torch.zeros_like(u), u),
    "nearest": lambda u: F.interpolate(grid(u), scale_factor=2) ** 2,
    "torch.sparse": lambda u: (
        t(BAND).to_sparse() @ u**2 + torch.sparse.mm(t(BAND.T.copy()).to_sparse(), u[:, None])[:, 0]
    ),
    "sort": lambda u: u.reshape(6, 2).sort(1)[0],
    "greatest with its place": lambda u: u.reshape(6, 2).max(1)[0],
    "index by values": lambda u: u.reshape(6, 2)[torch.arange(6), u.reshape(6, 2).argmin(1)],
}


@jax.custom_jvp
def rounded_straight(u):
    return jnp.round(u)


rounded_straight.defjvp(lambda primals, tangents: (jnp.round(*primals), jnp.roll(*tangents, 1)))


def newton_sqrt(u):
    def step(pair):
        return (pair[0] + pair[1] / pair[0]) / 2, pair[1]

    return lax.while_loop(
        lambda p: abs(p[0] ** 2 - p[1]).max() > 1e-13, step, (1 + u**2, 1 + u**2)
    )[0]


def image(u):
    return u.reshape(1, 3, 4, 1)


JAX = shared(jnp, jnp.asarray) | {
    "set": lambda u: (jnp.roll(u, 1) ** 2).at[2:5].set(u[:3]).at[np.array([0, 7, 99])].set(u[9:]),
    "add": lambda u: u.at[EDGES[0]].add(u[EDGES[1]] ** 2),
    "segment_sum": lambda u: jax.ops.segment_sum(u.reshape(6, 2) ** 2, EDGES[0, :6] % 4, 3),
    "stop_gradient": lambda u: u / lax.stop_gradient(abs(u).max()),
    "pad": lambda u: jnp.pad(u.reshape(3, 4), 1, "reflect") * jnp.pad(u.reshape(3, 4), 1),
    "dynamic slices": lambda u: lax.dynamic_update_slice(
        u, lax.dynamic_slice(u, (7,), (3,)) ** 2, (1,)
    ),
    "slices by values": lambda u: jax.vmap(
        lambda row: lax.dynamic_update_slice(
            row, lax.dynamic_slice(row, (row.argmin(),), (1,)) ** 2, (row.argmax(),)
        )
    )(u.reshape(6, 2)),
    "scatter by values": lambda u: jax.vmap(lambda row: row.at[row.argmax()].add(row[0] ** 2))(
        u.reshape(6, 2)
    ),
    "a write into each row, by values": lambda u: (
        u.reshape(6, 2).at[np.arange(6), u.reshape(6, 2).argmax(1)].set(u[::2] ** 2)
    ),
    "sort": lambda u: jnp.sort(u.reshape(6, 2)),
    "activations": lambda u: (
        jax.nn.relu(u) * jax.nn.gelu(u) + jax.nn.softmax(u.reshape(4, 3)).ravel()
    ),
    "custom_jvp": lambda u: rounded_straight(u) * u,
    "jit and checkpoint": jax.jit(jax.checkpoint(lambda u: jnp.diff(u) ** 2)),
    "convolution": lambda u: jax.scipy.signal.convolve2d(u.reshape(3, 4), CROSS, "same") ** 2,
    "dilated convolution": lambda u: lax.conv_general_dilated(
        image(u),
        u[:4].reshape(2, 2, 1, 1),
        (2, 1),
        ((1, 0), (2, 1)),
        (1, 2),
        (2, 1),
        ("NHWC", "HWIO", "NHWC"),
    ),
    "pooling": lambda u: (
        lax.reduce_window(u, -np.inf, lax.max, (2,), (2,), "VALID")
        * lax.reduce_window(u, 0.0, lax.add, (3,), (2,), "SAME")
    ),
    "cond": lambda u: lax.cond(u[0] > 0, lambda: u**2, lambda: jnp.roll(u, 1)),
    "cond by a constant": lambda u: lax.cond(
        jnp.ones(()) > 0, lambda: u**2, lambda: jnp.roll(u, 1)
    ),
    "scan": lambda u: lax.scan(lambda last, x: (x, last * x * u[0]), u[11], u[1:9])[1],
    "scan backwards": lambda u: lax.scan(
        lambda total, x: (total * x, total), jnp.ones(2), u.reshape(6, 2), reverse=True
    )[1],
    "scan over constants": lambda u: lax.map(lambda row: row @ u**2, jnp.asarray(BAND)),
    "time steps": lambda u: lax.scan(
        lambda v, dt: (v + dt * jnp.roll(v, 1) ** 2, None), u, jnp.ones(2) / 9
    )[0],
    "fori_loop": lambda u: lax.fori_loop(
        1, N, lambda k, r: r.at[k].set(u[k] * u[k - 1]), jnp.zeros(N)
    ),
    "while_loop": newton_sqrt,
    "BCOO and BCSR": lambda u: JAX_COO @ u**2 + JAX_CSR @ u,
}

# Zeros that are padded onto, or cut out of, what varies do not count.
LOOSE = {"cross", "diagonals", "linear interpolation", "pad", "triangle"}
