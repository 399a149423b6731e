"""Random chains of operations on random tensors, against dense PyTorch and NumPy's indexing."""

import math

import numpy as np
import pytest
import torch

import sparsa
from support.operands import LAYOUTS, assert_close, densified


class Draw:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.leaves = []

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def size(self):
        return self.pick([0] + [1, 2, 2, 3, 4, 4] * 4)

    def dense(self, shape):
        self.leaves.append(torch.tensor(self.rng.uniform(-1, 1, shape), requires_grad=True))
        return self.leaves[-1]

    def sparse(self, shape):
        """A tensor in any layout, with any dimensions sparse, and its dense twin."""
        count = len(shape)
        start = int(self.rng.integers(count)) if count and self.rng.random() < 0.4 else 0
        end = (
            int(self.rng.integers(start + 1, count + 1))
            if count and self.rng.random() < 0.4
            else count
        )
        flags = self.rng.random(shape[start:end]) < self.pick([0, 0.3, 0.6, 0.6, 1])
        layout = self.pick(LAYOUTS) if end - start == 2 else "coo"
        block = [self.pick([1, 2]) if size % 2 == 0 else 1 for size in flags.shape]
        mask = sparsa.to_sparse(flags, layout=layout, blocksize=block if layout[0] == "b" else None)
        values = self.dense((*shape[:start], *mask.values().shape, *shape[end:]))
        tensor = mask.with_values(values, batch_dims=start)
        return tensor, tensor.to_dense()

    def operand(self, shape):
        return self.sparse(shape) if self.rng.random() < 0.6 else (self.dense(shape),) * 2

    def broadcastable(self, shape):
        sizes = [
            1 if self.rng.random() < 0.3 else self.size() if size == 1 else size for size in shape
        ]
        return tuple([2, *sizes][self.rng.integers(len(shape) + 1) :])

    def dims(self, ndim):
        return tuple(
            int(dim) for dim in self.rng.permutation(ndim)[: self.rng.integers(1, ndim + 1)]
        )

    def key(self, shape):
        joint, items = self.pick([(2,), (3,), (2, 3), (1,), (0,)]), []
        for size in shape:
            bounds = [self.pick([None, *range(-5, 6)]) for _ in range(2)]
            options = [slice(None)] * 2 + [slice(*bounds, self.pick([1, 2, -1, -3]))]
            if size:
                own = [self.pick([1, each]) for each in joint][self.rng.integers(len(joint)) :]
                options += [
                    int(self.rng.integers(-size, size)),
                    self.rng.integers(-size, size, own),
                ]
            if joint[-1] <= size:
                options.append(self.rng.permutation(size) < joint[-1])
            items.append(self.pick(options))
        start, end = sorted(self.rng.integers(len(items) + 1, size=2))
        if self.rng.random() < 0.3:
            items[start:end] = [...]
        if self.rng.random() < 0.3:
            items.insert(self.rng.integers(len(items) + 1), self.pick([None, None, None, True]))
        return tuple(items)


def index(draw, a, d):
    key = draw.key(d.shape)
    places = np.array(np.arange(d.numel()).reshape(d.shape)[key])
    return a[key], d.reshape(-1)[torch.tensor(places)]


def permute(draw, a, d):
    order = draw.rng.permutation(d.ndim).tolist()
    return a.permute(order), d.permute(order)


def reshape(draw, a, d):
    sizes = [1] * int(draw.rng.integers(1, 5))
    for size in d.shape:
        for factor in (2, 2) if size == 4 else (size,):
            sizes[draw.rng.integers(len(sizes))] *= factor
    return a.reshape(sizes), d.reshape(sizes)


def squeeze(draw, a, d):
    dim = int(draw.rng.integers(d.ndim + 1))
    return draw.pick([(a.squeeze(), d.squeeze()), (a.unsqueeze(dim), d.unsqueeze(dim))])


def arithmetic(draw, a, d):
    b, e = draw.operand(draw.broadcastable(d.shape))
    return draw.pick([lambda: (a + b, d + e), lambda: (b - a, e - d), lambda: (a * b, d * e)])()


def reduce(draw, a, d):
    name = draw.pick(["sum", "mean", "amax", "amin"] if d.numel() else ["sum"])
    dims, keepdim = draw.dims(d.ndim), draw.pick([False, True])
    if name in ("amax", "amin"):
        # Rounding must not decide a tie, so the twin is made exactly equal.
        d = a.to_dense()
    return getattr(a, name)(dims, keepdim), getattr(d, name)(dims, keepdim)


def softmax(draw, a, d):
    dims, stored = draw.dims(d.ndim), a.map_values(torch.ones_like).to_dense()
    weights = d.exp() * stored
    total = weights.sum(dims, keepdim=True)
    return a.softmax(dims), weights / (total + (total == 0))


def matmul(draw, a, d):
    batch, right = draw.broadcastable(d.shape[:-2]), draw.pick([False, True])
    inner = d.shape[-1 if right or d.ndim == 1 else -2]
    shape = (*batch, inner, draw.size()) if right else (*batch, draw.size(), inner)
    b, e = draw.operand(draw.pick([shape, shape, (inner,)]))
    return (a @ b, d @ e) if right else (b @ a, e @ d)


def mask(draw, a, d):
    stored = a.map_values(torch.ones_like).to_dense()
    if d.ndim < 2 or draw.pick([False, True]):
        b, e = draw.operand(d.shape)
        return sparsa.sparse_mask(b, a), e * stored
    inner = draw.size()
    x, left = draw.operand((*[draw.pick([1, size]) for size in d.shape[:-2]], d.shape[-2], inner))
    y, right = draw.operand((*[draw.pick([1, size]) for size in d.shape[:-2]], inner, d.shape[-1]))
    return sparsa.sampled_matmul(x, y, a), left @ right * stored


def join(draw, a, d):
    dim = int(draw.rng.integers(d.ndim))
    b, e = draw.pick([draw.operand(d.shape), (a, d)])
    name = draw.pick(["cat", "stack"])
    return getattr(sparsa, name)([a, b], dim), getattr(torch, name)([d, e], dim)


def kron(draw, a, d):
    b, e = draw.operand(tuple(min(draw.size(), 2) for _ in range(draw.rng.integers(1, 3))))
    return sparsa.kron(a, b), torch.kron(d.flatten().reshape(d.shape), e)


def band(draw, a, d):
    if d.ndim < 2:
        return a.tanh(), d.tanh()
    offset, dims = int(draw.rng.integers(-3, 4)), draw.rng.permutation(d.ndim)[:2].tolist()
    name, args = draw.pick([("tril", ()), ("triu", ()), ("diagonal", dims)])
    return getattr(a, name)(offset, *args), getattr(d, name)(offset, *args)


def repattern(draw, a, d):
    if draw.pick([False, True]):
        return a.extend(draw.sparse(d.shape)[0]), d
    return a.to_sparse(int(draw.rng.integers(d.ndim + 1)), layout="coo"), d


STEPS = [index, index, permute, reshape, squeeze, arithmetic, arithmetic, reduce, softmax]
STEPS += [matmul, matmul, mask, join, kron, band, repattern]


def assert_canonical(a):
    rebuilt = sparsa.coo_tensor(a.indices(), np.ones(a.nnz), a.pattern.shape)
    assert rebuilt.to_sparse(layout=a.layout, blocksize=a.blocksize).pattern == a.pattern


def derivatives(result, leaves):
    total = (result * torch.linspace(1, 2, result.numel()).reshape(result.shape) + 1).sin().sum()
    total = total + sum((leaf**3).sum() for leaf in leaves)
    first = torch.autograd.grad(total, leaves, create_graph=True)
    second = torch.autograd.grad(sum((grad**2).sum() for grad in first), leaves, retain_graph=True)
    return first, second


@pytest.mark.parametrize("group", range(20))
def test_random_chains(group):
    for seed in range(100 * group, 100 * (group + 1)):
        draw = Draw(seed)
        a, d = draw.sparse(tuple(draw.size() for _ in range(draw.pick([1, 2, 2, 2, 3, 3, 4]))))
        note = f"seed {seed}:"
        for _ in range(4):
            if (
                not isinstance(a, sparsa.SparseTensor)
                or not 0 < d.ndim < 6
                or math.prod(d.shape) > 2000
            ):
                break
            step = draw.pick(STEPS)
            note += f" {step.__name__}"
            try:
                a, d = step(draw, a, d)
            except BaseException as error:
                raise AssertionError(note) from error
            assert_close(a, d, note=note)
            if isinstance(a, sparsa.SparseTensor):
                assert_canonical(a)
        assert_close(derivatives(densified(a), draw.leaves), derivatives(d, draw.leaves), note=note)
