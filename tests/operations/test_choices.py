"""Comparisons, choices by value, updates and the small constructors: what the table cannot say."""

import itertools
import math
import operator

import numpy as np
import pytest
import torch

import sparsa
from support.operands import LAYOUTS, assert_close, densified

BACKENDS = ("numpy", "torch", "jax")
DENSE = np.array([[0.0, 2, -1, 0], [3, 0, 0, 3], [0, 0, 0, 0], [-2, -5, -2, -4]], np.float32)
HUGE = 2**40

every_backend = pytest.mark.parametrize("backend", BACKENDS)


def matrix(backend="numpy", layout="csr", dense=DENSE):
    blocksize = (2, 2) if layout[0] == "b" else None
    return sparsa.to_sparse(dense, layout=layout, blocksize=blocksize).to_backend(backend)


def forms(x):
    """The array in every layout and split into batch, sparse and dense dimensions."""
    yield from (sparsa.to_sparse(x, count) for count in range(x.ndim + 1))
    shared = sparsa.to_sparse((x != 0).any(0))
    for layout in LAYOUTS:
        options = {"blocksize": (2, 2)} if layout[0] == "b" else {}
        yield sparsa.sparse_mask(x, shared.to_sparse(layout=layout, **options).pattern)


def small_integers(seed, nan=False):
    """With many ties, and lines that are empty or full."""
    rng = np.random.default_rng(seed)
    x = rng.integers(-2, 3, (3, 4, 6)) * (rng.random((1, 4, 6)) < rng.random((1, 4, 1)) * 1.3)
    return torch.tensor(np.where(nan & (rng.random(x.shape) < 0.1), np.nan, x))


@every_backend
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_comparison_is_sparse_if_it_is_false_at_zero(backend, layout):
    a, b = matrix(backend, layout), matrix(backend, "coo", DENSE.T)
    tests = (operator.gt, operator.ge, operator.lt, operator.le, operator.eq, operator.ne)
    for test, (other, twin) in itertools.product(tests, [(0, 0), (2, 2), (-1.0, -1), (b, DENSE.T)]):
        for order in (1, -1):
            if test(*[0, 0 if other is b else other][::order]):
                with pytest.raises(ValueError, match="true at unstored positions") as caught:
                    test(*[a, other][::order])
                assert isinstance(caught.value, TypeError)
                continue
            found = test(*[a, other][::order])
            assert found.nnz == (a + b).nnz if other is b else found.pattern is a.pattern
            assert np.array_equal(found.to_dense(), test(*[DENSE, twin][::order]))
            assert "bool" in str(found.dtype)
    row = b.to_dense()[0]
    assert np.array_equal(a >= row, DENSE.T[0] <= DENSE)
    assert np.array_equal(row == a, DENSE.T[0] == DENSE)


def test_a_number_that_rounds_to_zero_is_zero():
    with pytest.raises(ValueError, match="true at unstored"):
        _ = matrix("torch") >= 1e-50
    assert (np.float64(0) < matrix()).pattern == matrix().pattern


@every_backend
def test_logic_on_booleans_and_integers(backend):
    x, y = DENSE.astype(np.int32), DENSE.T.astype(np.int32) + (DENSE == 2)
    for f in (operator.and_, operator.or_, operator.xor):
        for left, right in ((x, y), (x > 0, y < 0)):
            a, b = matrix(backend, dense=left), matrix(backend, "csc", right)
            assert_close([f(a, b), f(a, b.to_dense()), f(b.to_dense(), a)], [f(left, right)] * 3)
            assert f(a, b).dtype == a.dtype
        with pytest.raises(TypeError, match="boolean or integer"):
            f(matrix(backend), a)
    assert_close(matrix(backend).logical_xor(a), np.logical_xor(DENSE, x > 0))
    with pytest.raises(ValueError, match="masked_fill"):
        _ = ~a


def test_nothing_is_dense_where_an_operand_broadcasts():
    a = sparsa.coo_tensor([[1, HUGE - 1], [2, 5]], [3.0, -4.0], (HUGE, HUGE))
    row = sparsa.coo_tensor([[0], [5]], [True], (1, HUGE))
    assert ((a != 0) & row).values().tolist() == [True]
    assert a.masked_fill(row, 0).values().tolist() == [3, 0]
    assert a.where(row, 0).values().tolist() == [-4]
    assert a.filter(row).indices().tolist() == [[HUGE - 1], [5]]
    assert a.keep_topk(1, 0).nnz == 2
    assert a[a < 0].to_dense().tolist() == [-4]
    assert a.nonzero().tolist() == [[1, 2], [HUGE - 1, 5]]
    assert a.index_put((7, 7), 1).nnz == 3
    assert (bool(a.any()), bool(a.all()), int(a.count_nonzero()), a.prod()) == (True, False, 2, 0)
    assert a.equal(a.T.T) and not a.allclose(a.T)
    assert a[1].topk(3).indices.tolist() == [2, 0, 1]
    for dense_result in (lambda: a.argmax(1), lambda: a.diagonal_scatter(1), lambda: a.topk(1)):
        with pytest.raises(MemoryError):
            dense_result()


def test_what_where_leaves_out_reaches_neither_value_nor_gradient():
    values = torch.tensor([math.inf, 2.0, math.nan], requires_grad=True)
    a = sparsa.coo_tensor([[0, 1, 2]], values, (4,))
    kept = a.masked_fill(a.isnan() | a.isinf(), 0)
    kept.values().backward(torch.tensor([math.nan, 1, math.inf]))
    assert (kept.values().tolist(), values.grad.tolist()) == ([0, 2, 0], [0, 1, 0])
    with pytest.raises(ValueError, match="where: the result would be non-zero"):
        sparsa.where(a > 0, a, 1)
    with pytest.raises(TypeError, match="booleans are needed"):
        sparsa.where(a, a, 0)


@every_backend
def test_a_number_takes_the_type_of_the_tensor_unless_it_is_wider(backend):
    a = matrix(backend, dense=DENSE.astype(np.int8))
    for result in (a.masked_fill(a > 0, 7), a.diagonal_scatter([1, 2, 3, 4]), a.maximum(-1)):
        assert result.dtype == a.dtype
    assert_close(a.masked_fill(DENSE == 0, 0.5), np.where(DENSE == 0, 0.5, DENSE))
    assert_close(a.index_put((0, 0), 1.5)[0, :2], [1.5, 2])
    flags = a > 0
    assert a.masked_fill(flags, 0.0).dtype == a.dtype
    assert flags.masked_fill(a > 2, 0).dtype == flags.diagonal_scatter(1).dtype == flags.dtype
    assert not (abs(a).byte() < -1).any() and not (a > 200).any()
    with pytest.raises(ValueError, match="out of range"):
        a.masked_fill(a > 0, 1000)


@pytest.mark.parametrize("seed", range(6))
def test_ranks_are_those_of_a_stable_sort(seed):
    x = small_integers(seed, nan=seed % 2 == 1)
    for a, dim, largest in itertools.product(forms(x), range(3), (True, False)):
        values, indices = x.sort(dim=dim, descending=largest, stable=True)
        for k in (0, 1, 2, x.shape[dim]):
            assert_close(
                a.topk(k, dim, largest), [values.narrow(dim, 0, k), indices.narrow(dim, 0, k)]
            )
        name = "max" if largest else "min"
        assert_close(getattr(a, name)(dim), getattr(x, name)(dim))
        for over in (dim, None):
            found, expected = (getattr(each, f"arg{name}")(over, True) for each in (a, x))
            assert found.dtype == torch.int64 and found.equal(expected)

        stored = a.map_values(torch.ones_like).to_dense() > 0
        ranks = (stored.gather(dim, indices).cumsum(dim)).gather(dim, indices.argsort(dim))
        kept = a.keep_topk(2, dim, largest)
        assert (kept.map_values(torch.ones_like).to_dense() > 0).equal(stored & (ranks <= 2))
        assert_close(kept, torch.where(stored & (ranks <= 2), x, 0))


@pytest.mark.parametrize("seed", range(4))
def test_reductions_and_masks_in_every_form(seed):
    x = small_integers(seed)
    for a, dim in itertools.product(forms(x), (None, 0, 1, 2, (0, 2))):
        assert_close([a.var(dim), a.std(dim, correction=0)], [x.var(dim), x.std(dim, correction=0)])
        assert_close([a.any(dim), a.all(dim)], [np.any(x.numpy(), dim), np.all(x.numpy(), dim)])
        assert_close(
            [a.count_nonzero(dim), a.prod(dim)], [x.count_nonzero(dim), np.prod(x.numpy(), dim)]
        )
        assert_close(
            [a.nonzero(), a[a > 0], a[:, a[0] < 0]], [x.nonzero(), x[x > 0], x[:, x[0] < 0]]
        )
        assert_close([x[(a > 0,)], a.filter(a.values() > 0)], [x[x > 0], x.relu()])
        assert_close(
            a.diagonal_scatter(9, -1, 2, 0), x.diagonal_scatter(torch.full((4, 3), 9.0), -1, 2, 0)
        )


def test_a_product_has_the_right_derivatives_at_stored_zeros():
    a = sparsa.coo_tensor([[0] * 5, range(5)], torch.tensor([2.0, 0, 3, 0, 5]), (2, 5))
    hessian = torch.func.hessian(lambda v: a.with_values(v).prod(1).sum())(a.values())
    assert_close(hessian, torch.func.hessian(lambda v: math.prod(v))(a.values()))
    assert a.prod(1, stored=True).tolist() == [0, 1]
    large = np.array([[1e30, 1e30, 0], [np.inf, 0, 0], [np.inf, 2, 1]], np.float32)
    assert_close(sparsa.to_sparse(large).prod(1), [0, np.nan, np.inf])


def test_the_variance_loses_nothing_to_a_large_mean():
    x = (1e4 + np.random.default_rng(0).normal(size=300_000)).astype(np.float32)
    assert sparsa.to_sparse(x).var() == pytest.approx(x.astype(np.float64).var(ddof=1), rel=1e-4)
    flat = sparsa.to_sparse(torch.ones(3)).requires_grad_()
    flat.std().backward()
    assert flat.grad.values().tolist() == [0, 0, 0]


def test_indices_are_traced_batched_and_checked_under_jax():
    import jax

    a = matrix("jax")
    both = jax.numpy.stack([a.values(), -a.values()])
    found = jax.jit(jax.vmap(lambda v: a.with_values(v).argmax(1)))(both)
    assert found.dtype == np.int32
    assert found.tolist() == [DENSE.argmax(1).tolist(), DENSE.argmin(1).tolist()]
    with pytest.raises(ValueError, match="64-bit"):
        sparsa.coo_tensor([[1]], jax.numpy.ones(1), (HUGE,)).argmax()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_update_of_stored_positions_keeps_the_pattern(layout):
    a = matrix("torch", layout)
    for accumulate, corner in ((False, 8), (True, 17)):
        updated = a.index_put(([0, 0], [1, 1]), torch.tensor([7.0, 8]), accumulate)
        assert updated.pattern is a.pattern and updated[0, 1] == corner
    assert a.to_dense().tolist() == DENSE.tolist()
    assert a.filter(a > a.mean()).equal(DENSE.clip(0))
    leaf = sparsa.eye(2, requires_grad=True)
    leaf.diagonal_scatter(torch.ones(2)).sum().backward()
    assert leaf.grad.values().tolist() == [0, 0]
    with pytest.raises(IndexError, match="index_put: index 4"):
        a.index_put(([4], [0]), 1)
    with pytest.raises(ValueError, match="index_put: values has shape"):
        a.index_put(([0, 1], [0, 1]), [1, 2, 3])


def test_equal_and_allclose_ignore_patterns():
    a = matrix()
    assert a.equal(matrix(layout="bsc")) and a.equal(DENSE) and sparsa.equal(DENSE, a)
    assert not a.equal(a.T) and not a.equal(a[:2]) and not (a * np.nan).equal(a * np.nan)
    near = a + sparsa.eye(4, dtype="float32") * 1e-9
    assert near.allclose(a) and not near.allclose(a, atol=0)
    assert sparsa.allclose(DENSE, 2 * a, rtol=0.5) and not sparsa.allclose(2 * DENSE, a, rtol=0.5)


@pytest.mark.parametrize("density", [0, 0.01, 0.2, 0.7, 1])
def test_random_stores_the_exact_share_uniformly(density):
    a, b = (sparsa.random((200, 300), density, seed=1, layout=layout) for layout in ("coo", "csc"))
    assert a.nnz == round(60_000 * density) and a.equal(b)
    assert (a.values() > 0).all() and (a.values() <= 1).all()
    quarters = (a.to_dense() > 0).reshape(2, 100, 2, 150).sum((1, 3))
    assert np.abs(quarters - a.nnz / 4).max() <= 2 * math.sqrt(a.nnz)
    assert density in (0, 1) or sparsa.random((200, 300), density, seed=2).pattern != a.pattern


def test_the_small_constructors():
    assert sparsa.random((HUGE, HUGE), 50 / HUGE**2, dtype=bool).values().tolist() == [True] * 50
    drawn = []
    for _ in range(2):
        torch.manual_seed(3)
        drawn.append(sparsa.random((9, 9), 0.5, requires_grad=True))
    assert drawn[0].equal(drawn[1]) and drawn[0].is_leaf and drawn[0].dtype == torch.float32
    empty = sparsa.zeros((2, 4), layout="bsr", blocksize=(2, 2), dtype=torch.int8)
    assert (empty.nnz, empty.layout, empty.dtype, empty.shape) == (0, "bsr", torch.int8, (2, 4))
    edges = sparsa.coo_tensor(torch.tensor([[0, 1, 0], [1, 0, 1]]))
    assert (edges.dtype, edges.to_dense().tolist()) == (torch.float32, [[0, 2], [1, 0]])
    a = matrix()
    assert_close(sparsa.block([[a, None], [None, DENSE[:1]]]), sparsa.block_diag(a, DENSE[:1]))
    bad = [[[a, None], [a, None]], [[a, a], [a]], [[a[:, :1], a[:, 1:]], [a[:, 1:], a[:, :1]]], []]
    for blocks in bad:
        with pytest.raises(ValueError, match="block: "):
            sparsa.block(blocks)
    with pytest.raises(TypeError, match="shape="):
        sparsa.coo_tensor([[0, 1], [1, 0]], torch.Size([3, 3]))
    with pytest.raises(ValueError, match="random: density"):
        sparsa.random((2, 2), 1.5)
    with pytest.raises(MemoryError):
        sparsa.random((HUGE, HUGE), 0.5)


@every_backend
def test_pointwise_functions_and_their_keywords(backend):
    x = np.array([0, -0.5, 0.26, np.inf, -np.inf, np.nan, 7.75], np.float32)
    a, twin = sparsa.to_sparse(x).to_backend(backend), torch.tensor(x)
    calls = {
        **{
            name: {} for name in ("frac", "signbit", "isposinf", "isneginf", "erfinv", "nan_to_num")
        },
        "round": {"decimals": 1},
    }
    with np.errstate(all="ignore"):
        for name, options in [*calls.items(), ("nan_to_num", {"nan": 1, "neginf": -2})]:
            assert_close(getattr(a, name)(**options), getattr(twin, name)(**options), 1e-6, name)
    for dense, mode in itertools.product((DENSE, DENSE.astype(np.int32)), ("floor", "trunc")):
        for divisor in (2, np.array([2, -3, 2, 3], dense.dtype)):
            found = matrix(backend, dense=dense).div(divisor, rounding_mode=mode)
            assert_close(found, torch.tensor(dense).div(torch.tensor(divisor), rounding_mode=mode))


@pytest.mark.parametrize("order", ["fro", 1, -1, math.inf, -math.inf])
def test_matrix_norms(order):
    x = small_integers(1)
    for a in forms(x):
        for args in ((), ((2, 0), True)):
            assert_close(
                torch.linalg.matrix_norm(a, order, *args), torch.linalg.matrix_norm(x, order, *args)
            )
        assert_close(
            torch.linalg.norm(
                a[0].to_sparse() if a.sparse_dim() > 1 else sparsa.to_sparse(x[0]), order
            ),
            torch.linalg.norm(x[0], order),
        )
        for dim in range(3):
            found = torch.nn.functional.normalize(a, 1, dim)
            assert found.pattern is a.pattern
            assert_close(densified(found), torch.nn.functional.normalize(x, 1, dim))


def test_a_graph_learner_trains_compiled_and_exported(tmp_path):
    class Learner(torch.nn.Module):
        """Learns which candidate edges to use."""

        def __init__(self, candidates):
            super().__init__()
            self.weights = sparsa.torch.SparseParameter(candidates)

        def forward(self, x):
            a = self.weights()
            a = a.where(a > 0.2, 0).maximum(a.T * 0.5).diagonal_scatter(1.0)
            y = torch.nn.functional.normalize(a, 1) @ x
            best = a.topk(2)
            return y * best.values.sum(1, keepdim=True) + x[best.indices[:, 1]] * a.std(1)[:, None]

    torch.manual_seed(0)
    model, x = Learner(sparsa.random((30, 30), 0.2, dtype=torch.float32)), torch.randn(30, 4)
    torch.export.save(torch.export.export(model, (x,)), tmp_path / "learner.pt2")
    assert_close(torch.export.load(tmp_path / "learner.pt2").module()(x), model(x), 1e-6)
    compiled, losses = torch.compile(model, backend="aot_eager", fullgraph=True), []
    optimiser = torch.optim.Adam(model.parameters(), 0.05)
    for _ in range(30):
        optimiser.zero_grad()
        losses.append((compiled(x) - x).square().mean())
        losses[-1].backward()
        optimiser.step()
    assert losses[-1] < losses[0] / 3
