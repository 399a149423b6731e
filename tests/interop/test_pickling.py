"""Pickling and copying."""

import copy
import pickle

import numpy as np
import pytest

import sparsa
from support.operands import Operand, Sparse, assert_close, every_layout


def example(layout, **parts):
    operand = Operand(Sparse((6, 12), **parts), layout, np.random.default_rng(1))
    return operand.ours(operand.values)


@every_layout
@pytest.mark.parametrize("backend", ["numpy", "torch"])
def test_pickle_and_deepcopy(layout, backend):
    a = example(layout, batch=(2,), dense=(3,)).to_backend(backend)
    a = a.requires_grad_() if backend == "torch" else a
    for first, second in (
        pickle.loads(pickle.dumps([a, a.detach()])),
        copy.deepcopy([a, a.detach()]),
    ):
        assert first.pattern is second.pattern
        assert (first.pattern, hash(first.pattern)) == (a.pattern, hash(a.pattern))
        assert first.values() is not a.values() and first.requires_grad == a.requires_grad
        assert_close(first, a)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("version", 99),
        ("layout", "ell"),
        ("shape", (2, 1)),
        ("shape", (2, 3, 4)),
        ("arrays", [[0, 1, 3], [1, 2, 0]]),
        ("arrays", [[0, 1, 3], [1, 0, 0]]),
        ("arrays", [[0, 2, 1], [1, 0, 2]]),
        ("arrays", [[0, 1, 3]]),
    ],
)
def test_a_damaged_pickle_is_refused(field, value):
    a = sparsa.csr_tensor([0, 1, 3], [1, 0, 2], [2.0, -3, 5])
    with pytest.raises(ValueError):
        object.__new__(sparsa.Pattern).__setstate__({**a.pattern.__getstate__(), field: value})
    with pytest.raises(ValueError, match="values"):
        object.__new__(sparsa.SparseTensor).__setstate__({**a.__getstate__(), "values": np.ones(2)})


@every_layout
@pytest.mark.parametrize("indices", [[[3, 0, 3, 1], [2, 1, 2, 0]], [[0, 1], [0, 1]], [[], []]])
def test_an_assembly_is_pickled_and_copied(layout, indices):
    blocksize = (2, 3) if layout[0] == "b" else None
    assembly = sparsa.Assembly(indices, (4, 6), layout=layout, blocksize=blocksize)
    values = 2.0 ** np.arange(len(indices[0]))
    for restored in (pickle.loads(pickle.dumps(assembly)), copy.deepcopy(assembly)):
        assert restored.pattern == assembly.pattern
        assert_close(restored(values), sparsa.coo_tensor(indices, values, (4, 6)).to_dense())
