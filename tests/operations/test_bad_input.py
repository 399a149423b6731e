"""Every argument of the public entries, given each of a set of wrong values, on every backend."""

import importlib
import re
import sys

import numpy as np
import pytest
import scipy.sparse
import torch

import sparsa
from sparsa import _imports, linalg
from sparsa.torch import SparseParameter
from support import ROOT

A = sparsa.csr_tensor([0, 2, 3, 5], [0, 1, 1, 0, 2], [2.0, 1, 3, 1, 4])
META = torch.zeros(3, dtype=torch.int64, device="meta")
WRONG = [None, "a", object(), -7, 2**62, 10**30, 1.5, float("nan"), 1j, [], [None], [[1], [1, 2]]]
WRONG += [[-9, 1], (2**62, 2**62), np.ones((2, 2, 2)), META, scipy.sparse.eye(3), A.pattern]
WRONG += [sparsa.coo_tensor([[0]], [1.0], (2**60,)), torch.empty(3, dtype=torch.float8_e5m2)]


def entries(a):
    """Functions, each with right arguments."""
    x, v, three = a.to_dense(), a.values(), [0, 1, 2]
    yield sparsa.coo_tensor, [three, three], x[0], (3, 3)
    yield sparsa.csr_tensor, [0, 1, 2, 3], three, x[0], (3, 3)
    yield sparsa.bsc_tensor, [0, 1], [0], x[None], (3, 3)
    yield sparsa.diags, [x[0]], [0], (3, 3)
    yield sparsa.eye, 3, 3
    yield sparsa.Assembly, [three], (3,)
    yield sparsa.Assembly([three]), x[0], 0
    yield sparsa.SparseTensor, a.pattern, v
    yield sparsa.to_sparse, x, 2
    yield sparsa.matmul, a, x
    yield sparsa.sampled_matmul, x, x, a
    yield sparsa.sparse_mask, x, a
    yield sparsa.cat, [a, a], 0
    yield sparsa.stack, [a, a], 0
    yield sparsa.block_diag, a, a
    yield sparsa.kron, a, a
    yield linalg.solve, a, x, "lu"
    yield linalg.solve_triangular, a, x, True
    yield linalg.factorize, a, "lu"
    yield linalg.slogdet, a
    yield sparsa.save, "a.npz", a
    yield a.with_values, v, 0
    yield a.map_values, abs
    yield a.extend, a
    yield a.index_select, 0, three
    yield a.clamp, -1, 1
    yield a.norm, 2, 0, False
    yield a.diagonal, 0, 0, 1
    yield a.transpose, 0, 1
    yield a.permute, (1, 0)
    yield a.reshape, (9,)
    yield sparsa.zeros, (3, 3)
    yield sparsa.random, (3, 3), 0.5
    yield sparsa.block, [[a, None], [None, a]]
    yield sparsa.where, a > 1, x, a
    yield sparsa.allclose, a, a, 0.1
    yield linalg.matrix_norm, a, 1, (0, 1)
    yield a.masked_fill, a > 1, 2
    yield (a > 1).bitwise_and, a > 2
    yield a.filter, v > 1
    yield a.index_put, (three, three), x[0], True
    yield a.diagonal_scatter, x[0], 0, 0, 1
    yield a.narrow, 0, 1, 2
    yield a.normalize, 2, 1, 0.1
    yield a.broadcast_to, (2, 3, 3)
    yield a.nan_to_num, 1
    yield from ((f, 1, 0) for f in (a.topk, a.keep_topk, a.split, a.chunk, a.select))
    yield from ((f, 0, 1) for f in (a.flatten, a.var, a.std))
    yield from ((f, a) for f in (a.gt, a.ne, a.maximum, a.logical_or, a.equal))
    yield from ((f, 1) for f in (a.argmax, a.prod, a.any, a.count_nonzero, a.floor_divide, a.max))
    yield from ((f, x) for f in (a.add, a.sub, a.mul, a.div))
    yield from ((f, 1) for f in (a.__getitem__, a.pow, a.leaky_relu, a.prune, a.size, a.tril))
    yield from ((f, 1) for f in (a.sum, a.amax, a.softmax, a.squeeze, a.unsqueeze, a.to_sparse))


@pytest.mark.parametrize("backend", ["numpy", "torch", "jax"])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_wrong_argument_gives_a_tensor_or_an_error_that_names_the_operation(
    backend, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    # JAX has no such integer, and compiles for each type of number.
    wrong = [w for w in WRONG if backend != "jax" or not re.search(r"461168|^1j", str(w))]
    for f, *right in entries(A.to_backend(backend)):
        f(*right)
        name = getattr(f, "__name__", "Assembly").replace("__getitem__", "index")
        for place in range(len(right)):
            for value in wrong:
                try:
                    result = f(*right[:place], value, *right[place + 1 :])
                except (ValueError, IndexError, TypeError, MemoryError) as error:
                    assert str(error).startswith(f"{name}: "), (name, place, value)
                else:
                    assert "transformed" not in repr(result), (name, place, value)


T = A.to_backend("torch")


REFUSED = [
    (lambda: sparsa.cat(A), TypeError, "cat: tensors is a SparseTensor"),
    (lambda: sparsa.diags(range(2**60), [0, 1]), ValueError, "diagonals for 2 offsets"),
    (lambda: sparsa.eye(3, 2**63), ValueError, "eye: a size is 9223372036854775808"),
    (lambda: A.sum(range(2**60)), ValueError, "sum: dim cannot have"),
    (lambda: A.sum(0, axis=1), TypeError, "sum: dim and axis"),
    (lambda: A.mean(dtype="real"), TypeError, "mean: dtype is 'real'"),
    (lambda: A @ np.ma.masked_array(np.ones(3), [0, 1, 0]), TypeError, "masked array"),
    (lambda: A[0, :1].reshape(()).to_scipy(), ValueError, "to_scipy: .*no dimensions"),
    (lambda: sparsa.load(None), TypeError, "load: path is a NoneType"),
    (lambda: T.to("gpu"), ValueError, "to: device is 'gpu'"),
    (lambda: T.to("meta") @ torch.ones(3), ValueError, "matmul: .*different devices"),
    (lambda: T * torch.ones((), device="meta"), ValueError, "mul: .*different devices"),
    (lambda: T.to("meta").prune(), ValueError, "prune: .*meta device"),
    (lambda: T.clamp(torch.tensor(-1.0)), TypeError, "clamp: min is a Tensor"),
    (lambda: T[:1].with_values(torch.ones(3)), ValueError, "with_values: values has shape"),
    (lambda: sparsa.kron(T, WRONG[-2]).to_torch_sparse(), ValueError, "too large for PyTorch"),
    (lambda: setattr(T, "grad", A), ValueError, "grad: "),
    (lambda: setattr(A, "grad", None), TypeError, "grad: the values are numpy's"),
    (lambda: sparsa.vjp(None, T), TypeError, "vjp: f is a NoneType"),
    (lambda: torch.nn.Parameter(T.clone()), TypeError, "SparseParameter"),
    (lambda: SparseParameter(T).propose(3, generator=0), TypeError, "propose: generator is 0"),
]


@pytest.mark.parametrize(("call", "error", "message"), REFUSED)
def test_the_cause_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_indices_that_change_later_change_nothing():
    indices, picks = torch.tensor([[0, 1], [1, 0]]), torch.tensor([0])
    assembly, values = sparsa.Assembly(indices), torch.ones(2, requires_grad=True)
    total = sparsa.coo_tensor(indices, values)[picks].sum()
    indices += 10**9
    picks += 10**9
    (total + 2 * assembly(values)[1].sum()).backward()
    assert values.grad.tolist() == [1, 2]


@pytest.mark.parametrize("framework", _imports.OLDEST)
def test_a_release_older_than_the_package_declares_is_refused(framework, monkeypatch):
    oldest = ".".join(map(str, _imports.OLDEST[framework]))
    project = (ROOT / "pyproject.toml").read_text()
    assert f'{framework} = ["{framework}>={oldest}"]' in project
    A.to_backend(framework)
    monkeypatch.setattr(f"{framework}.__version__", "0.4.1")
    with pytest.raises(ImportError, match=f"needs {framework} {oldest} or later, but 0.4.1"):
        importlib.reload(sys.modules[f"sparsa._backends.{framework}.private"])
