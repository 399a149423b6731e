"""The caches stay within their budget, and free what belongs to a deleted pattern."""

import gc

import numpy as np
import pytest
import scipy.sparse
import torch

import sparsa
from support.fresh import run_fresh
from support.operands import assert_close


@pytest.fixture
def budget():
    before = sparsa.cache_info().budget
    sparsa.clear_caches()
    yield sparsa.set_cache_budget
    sparsa.set_cache_budget(before)


def random(order, count):
    rng = np.random.default_rng(0)
    indices = rng.integers(order, size=(2, count))
    return sparsa.coo_tensor(indices, rng.random(count), (order, order)).to_sparse(layout="csr")


def test_results_of_results_count_against_the_budget(budget):
    a = random(2000, 50_000)
    budget(4 << 20)
    for _ in range(2):
        for start in range(6):
            for offset in range(4):
                found = a[start:][:, start:].tril(offset)
                assert sparsa.cache_info().size <= 4 << 20
    assert found.nnz == scipy.sparse.tril(a.to_scipy()[start:, start:], offset).nnz
    assert sparsa.cache_info().size > 0
    sparsa.clear_caches()
    assert sparsa.cache_info() == (0, 4 << 20)


def test_no_result_needs_a_cache(budget):
    budget(0)
    a = (random(30, 100) + sparsa.eye(30) * 9).to_backend("torch").requires_grad_()
    ends = [torch.linalg.solve(m @ m.T, torch.ones(30).double()) for m in (a, a.to_dense())]
    assert_close(*[[y, torch.autograd.grad(y.sum(), a.values())] for y in ends])
    assert sparsa.cache_info().size == 0


def test_a_dropped_pattern_takes_its_plans_along(budget):
    for _ in range(3):
        a = random(2000, 50_000)
        assert (a.T @ a).nnz > a.nnz
        assert sparsa.cache_info().size > 0
        del a
        gc.collect()
    # What is left is memory of freed results, waiting to be used again.
    left = sparsa.cache_info().size
    for _ in range(10):
        a = random(2000, 50_000)
        assert (a.T @ a).nnz > a.nnz
    del a
    assert sparsa.cache_info().size <= 2 * left


@pytest.mark.parametrize(
    ("size", "error"), [(-1, ValueError), (2**70, ValueError), ("1", TypeError)]
)
def test_a_bad_budget_is_refused(size, error):
    before = sparsa.cache_info().budget
    with pytest.raises(error, match="set_cache_budget: budget"):
        sparsa.set_cache_budget(size)
    assert sparsa.cache_info().budget == before


def test_compiled_solves_that_are_dropped_leave_nothing():
    script = """
    import gc, weakref

    left = []
    for _ in range(3):
        order = 10_000
        bands = [torch.tensor(x, dtype=torch.float64) for x in (-1.0, -1, 5, -1, -1)]
        a = sparsa.diags(bands, [-100, -1, 0, 1, 100], (order, order)).requires_grad_()
        solve = torch.compile(sparsa.linalg.solve, backend="aot_eager", fullgraph=True)
        solve(a, torch.ones(order).double()).sum().backward()
        held, pattern = sparsa.cache_info().size, weakref.ref(a.pattern)
        del a, solve
        torch.compiler.reset()
        gc.collect()
        left.append(sparsa.cache_info().size)
        assert pattern() is None and left[-1] < held
    # What is left is the memory of freed factors, which each round has used again.
    assert left[2] == left[1] < 1.1 * left[0]
    """
    run_fresh(script, imports="torch, sparsa")
