"""`sparsa.partition`, on graphs whose best cuts are known."""

import numpy as np
import pytest
import scipy.sparse
import torch

import sparsa
from support.operands import LAYOUTS


def shuffled(matrix):
    order = np.random.default_rng(0).permutation(matrix.shape[0])
    return sparsa.to_sparse(scipy.sparse.csr_array(matrix)[order][:, order])


def mesh(side):
    path = scipy.sparse.diags_array([1.0, 1.0], offsets=[-1, 1], shape=(side, side))
    return scipy.sparse.kronsum(path, path)


def star(leaves):
    return scipy.sparse.coo_array(
        (np.ones(leaves), (np.zeros(leaves, int), 1 + np.arange(leaves))), (leaves + 1,) * 2
    )


def cut(a, parts):
    """The entries that a partition cuts. Its balance is checked too."""
    found = sparsa.partition(a, parts)
    sizes, mean = np.bincount(found, minlength=parts), a.shape[0] / parts
    assert len(sizes) == parts and sizes.sum() == a.shape[0]
    assert min(0.97 * mean, np.floor(mean)) <= sizes.min()
    assert sizes.max() <= max(1.03 * mean, np.ceil(mean))
    rows, columns = a.indices()
    return (found[rows] != found[columns]).sum()


@pytest.mark.parametrize(("parts", "lines"), [(1, 0), (2, 1), (3, 5 / 3), (4, 2), (9, 4), (16, 6)])
def test_a_shuffled_mesh_is_cut_nearly_as_by_straight_lines(parts, lines):
    assert cut(shuffled(mesh(60)), parts) <= 1.25 * lines * 2 * 60


def test_an_entry_joins_its_row_and_column_in_either_direction():
    assert cut(shuffled(scipy.sparse.triu(mesh(40))), 4) <= 1.25 * 2 * 40


@pytest.mark.parametrize("parts", [2, 3, 6])
def test_components_stay_whole_if_they_fit(parts):
    assert cut(shuffled(scipy.sparse.block_diag([mesh(10)] * 6)), parts) == 0
    alone = scipy.sparse.eye_array(2000)
    assert cut(shuffled(scipy.sparse.block_diag([mesh(15), mesh(12), alone])), parts) == 0


def test_a_component_that_does_not_fit_is_cut():
    assert cut(shuffled(scipy.sparse.block_diag([mesh(30), mesh(10)])), 2) <= 1.25 * 2 * 30


def test_hubs():
    assert cut(shuffled(star(20_000)), 2) <= 10_000
    assert cut(shuffled(scipy.sparse.block_diag([star(999)] * 4)), 4) == 0


def test_any_number_of_parts_is_balanced():
    rng = np.random.default_rng(0)
    for order in (0, 1, 2, 3, 7, 20, 150):
        for density in (0, 0.02, 0.2, 1):
            a = sparsa.random((order, order), density, seed=rng)
            for parts in {1, 2, 3, max(order // 2, 1), max(order - 1, 1), order + 3}:
                cut(a, parts)


def test_the_result_follows_from_the_positions_alone():
    a = shuffled(mesh(12)).to_sparse(layout="bsr", blocksize=(2, 2)).to_sparse(layout="coo")
    expected = sparsa.partition(a.pattern, 5)
    for layout in LAYOUTS:
        blocksize = (2, 2) if layout[0] == "b" else None
        assert (
            sparsa.partition(a.to_sparse(layout=layout, blocksize=blocksize), 5) == expected
        ).all()
    assert torch.equal(sparsa.partition(-a.to_backend("torch"), 5), torch.from_numpy(expected))
    pytest.importorskip("jax")
    assert (sparsa.partition(a.to_backend("jax"), 5) == expected).all()


@pytest.mark.parametrize(
    ("a", "parts", "error", "message"),
    [
        (sparsa.eye(3, 4), 2, ValueError, "a square matrix"),
        (sparsa.eye(3), 0, ValueError, "parts is 0"),
        (sparsa.eye(3), -1, ValueError, "parts is -1"),
        (sparsa.eye(3), 2.0, TypeError, "parts"),
        (np.eye(3), 2, TypeError, "a sparse matrix"),
        (sparsa.zeros((2**40, 2**40)), 2, ValueError, "at most"),
    ],
)
def test_bad_arguments(a, parts, error, message):
    with pytest.raises(error, match=f"partition: .*{message}"):
        sparsa.partition(a, parts)
