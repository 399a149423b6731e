"""The planners on patterns large enough for their threads, vectors and long lanes."""

import numpy as np
import pytest
import torch

import sparsa

SHAPE = (360, 420)
LAYOUTS = ["csr", "csc", "coo", "bsr"]


@pytest.fixture(autouse=True)
def threads():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(before)


def dense(seed, shape=SHAPE):
    """Whole numbers, in empty, short and nearly full rows and columns."""
    rng = np.random.default_rng(seed)
    rows, cols = (rng.choice([0, 0.1, 0.3, 1], size) for size in (shape[0], shape[-1]))
    density = rows.reshape(-1, *[1] * (len(shape) - 1)) * cols
    return torch.tensor(rng.integers(1, 9, shape) * (rng.random(shape) < 0.9 * density)).float()


def sparse(x, layout):
    return sparsa.to_sparse(x, layout=layout, blocksize=(3, 2) if layout == "bsr" else None)


def check(f, layouts, *arrays, oracle=None):
    """The result, its order and the gradients, on the first call and from the cache."""
    leaves = [x.clone().requires_grad_() for x in arrays]
    expected = (oracle or f)(*leaves)
    weights = torch.arange(expected.numel()).reshape(expected.shape) % 5.0
    grads = torch.autograd.grad(expected, leaves, weights)
    operands = [sparse(x, k).requires_grad_() for x, k in zip(arrays, layouts, strict=True)]
    for _ in range(2):
        found = f(*operands)
        if isinstance(found, sparsa.SparseTensor):
            again = sparsa.coo_tensor(found.indices(), found.values().flatten(), found.shape)
            assert (
                again.to_sparse(layout=found.layout, blocksize=found.blocksize).pattern
                == found.pattern
            )
            found = found.to_dense()
        assert torch.equal(found, expected)
        ours = torch.autograd.grad(found, [a.values() for a in operands], weights)
        for a, own, grad in zip(operands, ours, grads, strict=True):
            assert torch.equal(own, sparsa.sparse_mask(grad, a).values())


def subscripts(rng, size):
    some = rng.permutation(size)[: size // 3]
    return [
        slice(None),
        slice(size // 5, size // 2),
        slice(3, None, 7),
        slice(None, 2, -2),
        size // 3,
        rng.random(size) < 0.5,
        np.sort(some),
        some,
        rng.permutation(size),
        np.sort(rng.integers(size, size=size)),
        rng.integers(-size, size, size=size // 2),
    ]


def indexed(x, key):
    """NumPy's rules, since PyTorch has no negative steps."""
    return x.flatten()[np.arange(x.numel()).reshape(x.shape)[key].copy()]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_pair_of_subscripts(layout):
    x, rng = dense(0), np.random.default_rng(1)
    keys = []
    for rows in subscripts(rng, SHAPE[0]):
        for cols in subscripts(rng, SHAPE[1]):
            both = isinstance(rows, np.ndarray) and isinstance(cols, np.ndarray)
            keys.append(np.ix_(rows, cols) if both else (rows, cols))
    i, j = (rng.integers(size, size=(40, 50)) for size in SHAPE)
    keys += [
        (i, j),
        (i.ravel(), j.ravel()),
        (i, 5),
        (i[0][None], j[0][:, None]),
        i[:3],
        x.numpy() > 4,
    ]
    for key in keys[:: 5 if layout == "bsr" else 1]:
        check(lambda a, key=key: a[key], [layout], x, oracle=lambda x, key=key: indexed(x, key))


def test_subscripts_of_three_dimensions():
    shape, rng = (40, 30, 50), np.random.default_rng(2)
    x, choices = dense(3, shape), [subscripts(rng, size) for size in shape]
    for _ in range(60):
        key = [own[rng.integers(5)] for own in choices]
        dim = rng.integers(3)
        key[dim] = choices[dim][rng.integers(5, 11)]
        check(
            lambda a, k=tuple(key): a[k], ["coo"], x, oracle=lambda x, k=tuple(key): indexed(x, k)
        )


@pytest.mark.parametrize("first", LAYOUTS)
@pytest.mark.parametrize("second", LAYOUTS)
def test_two_patterns(first, second):
    x, y = dense(4), dense(5)
    for other in (y, x * (y > 4), x + y, torch.eye(*SHAPE)):
        for f in (torch.add, torch.sub, torch.mul):
            check(f, [first, second], x, other)
    for dim in (0, 1):
        check(lambda a, b, dim=dim: torch.cat([a, b, a], dim), [first, second], x, y)
        check(lambda a, b, dim=dim: torch.stack([a, b], dim), [first, second], x, y)
    check(torch.block_diag, [first, second], x, y)
    check(lambda a, b: a @ b, [first, second], x[:120], y.T[:, :300])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_one_pattern(layout):
    x, v = dense(6), torch.arange(SHAPE[0]) % 3.0
    for k in (0, 7, -100, 500, -500):
        for f in (torch.tril, torch.triu, torch.diagonal):
            check(lambda a, f=f, k=k: f(a, k), [layout], x)
    for f in (lambda a: a.T @ v, lambda a: v[:, None] * a, lambda a: a.reshape(84, -1)):
        check(f, [layout], x)
    for dim in (0, 1):
        check(lambda a, dim=dim: a.sum(dim), [layout], x)
        assert torch.equal(sparse(-x, layout).amin(dim), -x.amax(dim))
    for other in ("csr", "csc", "coo"):
        check(lambda a, other=other: a.to_sparse(layout=other), [layout], x, oracle=torch.clone)
    check(lambda a: a.prune(4), [layout], x, oracle=lambda x: x * (x > 4))


@pytest.mark.parametrize("layout", ["csr", "csc"])
def test_lanes_that_are_nearly_all_empty(layout):
    x, y = (dense(seed, (6, 30_000)) * (torch.rand(30_000) < 0.01) for seed in (10, 11))
    x, y = (x, y) if layout == "csc" else (x.T.contiguous(), y.T.contiguous())
    picks = np.array([5, 0, 5, 3])
    for f in (
        lambda a: a.triu(1) + a.tril(-3),
        lambda a: a.reshape(-1, 2 * a.shape[1]),
        lambda a: a[picks] if layout == "csc" else a[:, picks],
    ):
        check(f, [layout], x)
    small = torch.tensor([[1.0, 0], [2, 3]])
    check(sparsa.kron, [layout] * 2, x, small, oracle=torch.kron)
    for other in ("csr", "csc", "coo"):
        check(lambda a, other=other: a.to_sparse(layout=other), [layout], x, oracle=torch.clone)
    for f in (
        torch.add,
        torch.mul,
        lambda *both: torch.cat(both),
        lambda *both: torch.cat(both, 1),
    ):
        check(f, [layout] * 2, x, y)


@pytest.mark.parametrize("scale", [1, 2**59])
def test_sums_of_integers_in_short_and_long_rows_are_exact(scale):
    x = torch.cat([dense(12), dense(13) * (torch.rand(SHAPE) < 0.1)]).long() * scale
    assert torch.equal(sparse(x, "csr").sum(1), x.sum(1))
    assert torch.equal(sparse(x, "csr").count_nonzero(1), x.count_nonzero(1))


@pytest.mark.parametrize("shape", [(300, 40), (3, 90_000), (2**40, 50), (20, 30, 40), (70_000,)])
def test_triplets_in_any_order_with_duplicates(shape):
    rng = np.random.default_rng(7)
    indices = np.stack([(rng.random(30_000) ** 3 * size).astype(int) for size in shape])
    values = torch.arange(30_000.0, dtype=torch.float64, requires_grad=True)
    a = sparsa.coo_tensor(indices, values, shape)
    distinct, slots = np.unique(indices, axis=1, return_inverse=True)
    assert np.array_equal(a.indices(), distinct)
    assert np.array_equal(a.values().detach(), np.bincount(slots.ravel(), values.detach()))
    (grad,) = torch.autograd.grad(a.values(), values, torch.arange(a.nnz).double())
    assert np.array_equal(grad, slots.ravel())


@pytest.mark.parametrize("count", [2**k + step for k in (6, 10, 11, 14, 16) for step in (-1, 0, 1)])
def test_counts_of_entries_at_the_edges_of_words_and_pieces(count):
    rng = np.random.default_rng(count)
    places = rng.permutation(np.prod(SHAPE))[:count]
    for own in (places // 2, places):
        indices, x = np.unravel_index(own, SHAPE), torch.zeros(SHAPE)
        x.view(-1).index_add_(0, torch.tensor(own), torch.ones(count))
        a = sparsa.coo_tensor(np.stack(indices), torch.ones(count), SHAPE)
        for f in (
            lambda a: a,
            lambda a: a.triu(),
            lambda a: a[1:] + a[:-1],
            lambda a: a[:, 1:] * a[:, :-1],
        ):
            assert torch.equal(f(a).to_dense(), f(x))
        assert a.prune().nnz == x.count_nonzero()


@pytest.mark.parametrize("width", [1, 16])
@pytest.mark.parametrize("nodes", [1, 3])
def test_a_product_has_the_same_bits_on_its_first_call_and_on_any_threads(width, nodes):
    rng = np.random.default_rng(8)
    links = sparsa.coo_tensor(
        rng.integers(2400, size=(2, 12_000)), torch.ones(12_000), (2400, 2400)
    )
    a = sparsa.kron(links, torch.ones(nodes, nodes)).to_sparse(layout="csr")
    a, x = a.with_values(torch.rand(a.nnz)).requires_grad_(), torch.rand(len(a), width)
    steps = []
    for threads in (3, 1, 2, 3):
        torch.set_num_threads(threads)
        y = a @ x.requires_grad_()
        steps.append([y, *torch.autograd.grad(y, (a.values(), x), x)])
    assert all(all(map(torch.equal, step, steps[0])) for step in steps)


def test_an_index_that_changes_in_place_is_read_again():
    x = dense(9)
    a, index = sparse(x, "csr"), torch.tensor([4, 7, 9])
    for _ in range(200):
        assert torch.equal(a[index].to_dense(), x[index])
        index.copy_(torch.randint(10, (3,)))
