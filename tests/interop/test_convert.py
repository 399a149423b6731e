"""SciPy, `torch.sparse`, pickles and files."""

import copy
import pickle

import numpy as np
import pytest
import scipy.io
import scipy.sparse
import torch

import sparsa
from support.operands import LAYOUTS, Operand, Sparse, assert_close

every_layout = pytest.mark.parametrize("layout", LAYOUTS)


def example(layout, **parts):
    operand = Operand(Sparse((6, 12), **parts), layout, np.random.default_rng(1))
    return operand.ours(operand.values)


def torch_sparse(dense, layout):
    options = {"blocksize": (2, 3)} if layout[0] == "b" else {}
    return dense.to_sparse(layout=getattr(torch, f"sparse_{layout}"), **options)


@every_layout
def test_scipy_round_trip_keeps_stored_zeros(layout):
    a = example(layout).relu()
    converted = a.to_scipy()
    assert (converted.format, converted.nnz) == (layout.replace("bsc", "bsr"), a.nnz)
    assert_close(converted.toarray(), a)
    back = sparsa.to_sparse(converted, layout=layout, blocksize=a.blocksize)
    assert back.pattern == a.pattern
    converted.data[:] = 9
    assert_close(back, a)


@pytest.mark.parametrize("format", ["coo", "csr", "csc", "bsr", "dia", "dok", "lil"])
def test_every_scipy_format(format):
    dense = example("coo").to_dense()
    for kind in (scipy.sparse.coo_array, scipy.sparse.coo_matrix):
        assert_close(sparsa.to_sparse(kind(dense).asformat(format)), dense)


@pytest.mark.skipif(np.lib.NumpyVersion(scipy.__version__) < "1.15.0", reason="matrices only")
def test_scipy_beyond_matrices():
    a = example("csr", batch=(2,), dense=(3,))
    assert_close(sparsa.to_sparse(a.to_scipy()), a)
    unsorted = scipy.sparse.csr_array(([1.0, 2, 3], [1, 0, 1], [0, 3]), shape=(1, 2))
    assert sparsa.to_sparse(unsorted).values().tolist() == [2, 4]


def test_a_derivative_is_not_dropped_in_silence():
    a = sparsa.eye(2, requires_grad=True)
    for convert in (a.to_scipy, lambda: a.to_backend("numpy")):
        with pytest.raises(ValueError, match="detach"):
            convert()


@every_layout
@pytest.mark.parametrize("dense", [(), (2,)])
def test_torch_sparse_round_trip_to_second_order(layout, dense):
    a = example(layout, dense=dense).to_backend("torch")
    exported = a.to_torch_sparse()
    assert exported.layout == getattr(torch, f"sparse_{layout}")
    assert_close(exported.to_dense(), a)

    def f(values):
        back = sparsa.to_sparse(a.with_values(values**2).to_torch_sparse())
        assert back.pattern == a.pattern
        return back.values().sin()

    values = a.values().requires_grad_()
    assert torch.autograd.gradcheck(f, values, fast_mode=True)
    assert torch.autograd.gradgradcheck(f, values, fast_mode=True)


@every_layout
@pytest.mark.parametrize("batch", [(), (2,)])
def test_gradients_reach_a_torch_sparse_leaf(layout, batch):
    dense = torch.tensor(example("coo").to_dense())
    dense = torch.stack([dense, dense.flip(0)]) if batch else dense
    leaf = torch_sparse(dense, layout).requires_grad_()
    (grad,) = torch.autograd.grad((sparsa.to_sparse(leaf) ** 3).sum(), leaf, create_graph=True)
    assert grad.layout == leaf.layout
    assert_close(grad.detach().to_dense(), 3 * dense**2)
    (second,) = torch.autograd.grad(sparsa.to_sparse(grad).sum(), leaf)
    assert_close(second.to_dense(), 6 * dense)


def test_uncoalesced_torch_input():
    values = torch.tensor([2.0, 5.0], requires_grad=True)
    given = torch.sparse_coo_tensor([[1, 1]], values, (3,), check_invariants=True)
    (sparsa.to_sparse(given) ** 2).sum().backward()
    assert values.grad.tolist() == [14, 14]


def test_torch_sparse_conversion_allocates_nothing_dense():
    a = sparsa.eye(200_000, layout="csr", requires_grad=True)
    sparsa.to_sparse(a.to_torch_sparse()).sum().backward()
    assert a.grad.values().eq(1).all()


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
@pytest.mark.parametrize("name", ["a.mtx", "a.MM.gz", "a.tns", "a.npz"])
def test_files_round_trip(layout, name, tmp_path):
    a = example(layout).relu()
    sparsa.save(tmp_path / name, a.to_backend("torch").requires_grad_())
    back = sparsa.load(str(tmp_path / name))
    assert isinstance(back.values(), np.ndarray) and back.nnz == a.nnz
    assert_close(back, a, 0)


def test_scipy_reads_our_npz_and_we_read_its(tmp_path):
    a = example("csc")
    sparsa.save(tmp_path / "ours.npz", a)
    scipy.sparse.save_npz(tmp_path / "theirs.npz", a.to_scipy())
    assert_close(scipy.sparse.load_npz(tmp_path / "ours.npz").toarray(), a, 0)
    assert_close(sparsa.load(tmp_path / "theirs.npz"), a, 0)


def test_other_readers_take_our_text_files(tmp_path):
    a = example("csr")
    for name in ("a.mtx", "a.tns"):
        sparsa.save(tmp_path / name, a)
    assert_close(scipy.io.mmread(tmp_path / "a.mtx", spmatrix=False).toarray(), a, 0)
    # As in SPLATT, a line that starts with `#` is skipped.
    *indices, values = np.loadtxt(tmp_path / "a.tns").T
    assert_close(sparsa.coo_tensor(np.array(indices, int) - 1, values, a.shape), a, 0)


def test_arrays_and_files_of_pydata_sparse(tmp_path):
    sparse = pytest.importorskip("sparse")
    dense = np.array([[0, 2.0, 0], [3, 0, 4]])
    coo = sparse.COO(np.argwhere(dense).T, [2.0, 3, 4], (2, 3), has_duplicates=False, sorted=True)
    by_column = sparse.GCXS.from_scipy_sparse(scipy.sparse.csc_array(dense))
    assert_close(sparsa.to_sparse(coo), dense, 0)
    assert_close(sparsa.eye(2) @ coo, dense, 0)
    assert_close(sparsa.to_sparse(by_column), dense, 0)
    assert sparsa.to_sparse(by_column).layout == "csc"
    sparse.save_npz(tmp_path / "a.npz", coo)
    assert_close(sparsa.load(tmp_path / "a.npz"), dense, 0)
    filled = sparse.COO(coo, fill_value=np.nan)
    sparse.save_npz(tmp_path / "a.npz", filled)
    for call in (lambda: sparsa.to_sparse(filled), lambda: sparsa.load(tmp_path / "a.npz")):
        with pytest.raises(ValueError, match="fill_value"):
            call()


def test_bad_files(tmp_path):
    with pytest.raises(FileNotFoundError):
        sparsa.load(tmp_path / "absent.mtx")
    (tmp_path / "bad.mtx").write_text(
        "%%MatrixMarket matrix coordinate real general\n1 1 1\n1 1 x\n"
    )
    with pytest.raises(ValueError, match="line 3"):
        sparsa.load(tmp_path / "bad.mtx")


def test_a_subclass_of_a_scipy_array_converts():
    class Graph(scipy.sparse.csr_array):
        pass

    assert_close(sparsa.to_sparse(Graph(np.eye(2))), np.eye(2))


@every_layout
@pytest.mark.parametrize("indices", [[[3, 0, 3, 1], [2, 1, 2, 0]], [[0, 1], [0, 1]], [[], []]])
def test_an_assembly_is_pickled_and_copied(layout, indices):
    blocksize = (2, 3) if layout[0] == "b" else None
    assembly = sparsa.Assembly(indices, (4, 6), layout=layout, blocksize=blocksize)
    values = 2.0 ** np.arange(len(indices[0]))
    for restored in (pickle.loads(pickle.dumps(assembly)), copy.deepcopy(assembly)):
        assert restored.pattern == assembly.pattern
        assert_close(restored(values), sparsa.coo_tensor(indices, values, (4, 6)).to_dense())
