"""`sample_neighbors`. The table checks its values and derivatives in every layout."""

import jax
import numpy as np
import pytest
import scipy.stats
import torch

import sparsa

A = sparsa.random((30, 40), 0.3, seed=0, layout="csr")
NODES = np.arange(30)


@pytest.mark.parametrize(("degree", "k"), [(5, 2), (64, 63), (100, 10), (1000, 3)])
def test_entries_are_drawn_evenly_and_independently(degree, k):
    row = sparsa.csr_tensor([0, degree], 3 * np.arange(degree), np.ones(degree))
    drawn = sparsa.sample_neighbors(row, np.zeros(8000, int), k, seed=1).col_indices()
    by_seed = [sparsa.sample_neighbors(row, [0], k, seed=s).col_indices() for s in range(400)]
    for columns in (drawn // 3, np.concatenate(by_seed) // 3):
        assert (np.diff(columns.reshape(-1, k)) > 0).all()
        counts = np.bincount(columns, minlength=degree)
        expected = len(columns) / degree
        # Drawing without replacement narrows the counts by this factor.
        statistic = ((counts - expected) ** 2 / expected).sum() * (degree - 1) / (degree - k)
        assert 1e-4 < scipy.stats.chi2.sf(statistic, degree - 1) < 1 - 1e-4
    sums = drawn.reshape(-1, k).sum(1)
    assert abs(np.corrcoef(sums[1:], sums[:-1])[0, 1]) < 0.05


@pytest.mark.parametrize("k", [0, 1, 12, 2**62])
def test_each_row_keeps_k_entries_or_all(k):
    drawn = sparsa.sample_neighbors(A, NODES, k, seed=0)
    assert (np.diff(drawn.crow_indices()) == np.minimum(np.diff(A.crow_indices()), k)).all()
    assert (drawn.values() == A.to_dense()[tuple(drawn.indices())]).all()
    assert sparsa.sample_neighbors(A, [], k).shape == (0, 40)


def test_dense_dimensions_come_along():
    hybrid = A.with_values(np.stack([A.values(), -A.values()], 1))
    found = sparsa.sample_neighbors(hybrid, NODES, 2, seed=0).to_dense()
    expected = sparsa.sample_neighbors(A, NODES, 2, seed=0).to_dense()
    assert (found == np.stack([expected, -expected], -1)).all()
    rows = sparsa.to_sparse(np.ones((3, 4)), 1)
    assert sparsa.sample_neighbors(rows, [2, 1], 3).to_dense().sum(1).tolist() == [3, 3]


def test_seeds():
    def pattern(a, seed=None):
        return sparsa.sample_neighbors(a, NODES, 2, seed=seed).pattern

    on_torch, on_jax = A.to_backend("torch"), A.to_backend("jax")
    assert pattern(A, 5) == pattern(on_torch, 5) == pattern(on_jax, 5) != pattern(A, 6)
    for a, reseed in ((A, np.random.seed), (on_torch, torch.manual_seed)):
        reseed(0)
        first, second = pattern(a), pattern(a)
        reseed(0)
        assert pattern(a) == first != second
    key, other = jax.random.key(0), jax.random.key(1)
    assert pattern(on_jax, key) != pattern(on_jax, other)
    traced = jax.jit(lambda a: sparsa.sample_neighbors(a, NODES, 2, seed=key))(on_jax)
    assert traced.pattern == pattern(on_jax, key)
    with pytest.raises(ValueError, match="needs a random key"):
        pattern(on_jax)
    with pytest.raises(ValueError, match="sample_neighbors"):
        jax.jit(lambda key: sparsa.sample_neighbors(on_jax, NODES, 2, seed=key))(key)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((A, [30], 1), IndexError, "30"),
        ((A, [0.5], 1), IndexError, "integers are needed"),
        ((A, [[0]], 1), ValueError, "vector of integers"),
        ((A, [0], -1), ValueError, "k is -1"),
        ((A, [0], 1.5), TypeError, "k"),
        ((A[0], [0], 1), ValueError, "two sparse dimensions"),
        ((A.to_dense(), [0], 1), TypeError, "a sparse matrix is needed"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=f"sample_neighbors: .*{message}"):
        sparsa.sample_neighbors(*arguments)
