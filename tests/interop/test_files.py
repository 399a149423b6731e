"""`save` and `load`, and exchanging files with other libraries."""

import numpy as np
import pytest
import scipy.io
import scipy.sparse

import sparsa
from support.operands import Operand, Sparse, assert_close, every_layout


def example(layout, **parts):
    operand = Operand(Sparse((6, 12), **parts), layout, np.random.default_rng(1))
    return operand.ours(operand.values)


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
    assert_close(scipy.io.mmread(tmp_path / "a.mtx").toarray(), a, 0)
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


A = sparsa.csr_tensor([0, 2, 3, 5], [0, 1, 1, 0, 2], [2.0, 1, 3, 1, 4])


def test_a_truncated_file_is_refused(tmp_path):
    for name in ("a.mtx", "a.tns", "a.mtx.gz", "a.tns.gz", "a.npz"):
        path = tmp_path / name
        sparsa.save(path, A)
        whole = path.read_bytes()
        for end in range(len(whole)):
            path.write_bytes(whole[:end])
            with pytest.raises(ValueError, match="load: "):
                sparsa.load(path)
