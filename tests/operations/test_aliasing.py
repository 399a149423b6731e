"""A result that is documented as new never shares memory with an operand."""

import numpy as np
import pytest
import torch

import sparsa
from support.operands import LAYOUTS, assert_close

FULL = np.arange(1.0, 5).reshape(2, 2)


NEW_MEMORY = {
    "prune": lambda a: a.prune(),
    "sparse_mask": lambda a: sparsa.sparse_mask(a, a),
    "extend": lambda a: a.extend(a),
    "tril": lambda a: a.tril(5),
    "triu": lambda a: a.triu(-5),
    "slice": lambda a: a[:],
    "rows": lambda a: a[list(range(len(a)))],
    "index_select": lambda a: a.index_select(1, list(range(len(a)))),
    "mask": lambda a: a[np.ones(a.shape, bool)],
    "diagonal": lambda a: a.diagonal(),
    "cat": lambda a: sparsa.cat([a]),
    "stack": lambda a: sparsa.stack([a]),
    "block_diag": lambda a: sparsa.block_diag(a),
    "sum": lambda a: a.unsqueeze(0).sum(0),
    "amax": lambda a: a.unsqueeze(0).amax(0),
    "to_dense": lambda a: a.to_dense(),
    "add": lambda a: a + a[:].tril(-5),
    "from dense": lambda a: sparsa.to_sparse(a.values()),
    "mask of dense": lambda a: sparsa.sparse_mask(a.values(), sparsa.to_sparse(a.values())),
    "diags": lambda a: sparsa.diags(a.values().reshape(-1)),
}


D = np.array([[2.0, 0, -1], [0, 0, 0], [4, 3, 0]])


@pytest.mark.parametrize("backend", ["numpy", "torch"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dense", [D, FULL, np.eye(2)], ids=["D", "full", "diagonal"])
def test_a_result_never_shares_memory_whatever_the_pattern(backend, layout, dense):
    for name, f in NEW_MEMORY.items():
        a = sparsa.to_sparse(dense, layout=layout).to_backend(backend)
        result = f(a)
        (result.values() if isinstance(result, sparsa.SparseTensor) else result)[...] = 0
        assert_close(a.to_dense(), dense, note=name)


def test_a_compiled_result_never_shares_memory():
    a = sparsa.to_sparse(torch.tensor(FULL))
    names = ["sparse_mask", "extend", "tril", "slice", "cat", "to_dense"]
    f = torch.compile(lambda a: [NEW_MEMORY[name](a) for name in names], backend="aot_eager")
    for result in f(a):
        (result.values() if isinstance(result, sparsa.SparseTensor) else result).zero_()
    assert_close(a.to_dense(), FULL)
