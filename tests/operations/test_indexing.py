"""Reading and updating elements by index."""

import numpy as np
import pytest
import torch

import sparsa
from support.known_answers import check, leaf
from support.operands import LAYOUTS, every_layout
from support.samples import DENSE, matrix


@every_layout
def test_gradients_of_indexing(layout):
    a = leaf([[None, 2, None], [-3, None, 5]], layout)
    check((a[1] ** 2).sum(), 34, (a, [0, -6, 10]))
    check(sum(a[i].sum() for i in range(2)), 4, (a, [1, 1, 1]))
    check(a.to_sparse(layout="coo").values()[0] ** 2, 4, (a, [4, 0, 0]))
    check(a[0, 0], 0, (a, [0, 0, 0]))


def test_an_outer_index_is_never_expanded_to_a_grid():
    picks = np.arange(0, 10**6, 2)
    assert sparsa.eye(10**6, layout="csr")[np.ix_(picks, picks)].nnz == len(picks)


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
