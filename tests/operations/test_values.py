"""Types of results, and whose memory they have, on every backend."""

import numpy as np
import pytest
import torch

import sparsa
from support.operands import LAYOUTS, assert_close

jax = pytest.importorskip("jax")
jnp = jax.numpy
D = np.array([[2.0, 0, -1], [0, 0, 0], [4, 3, 0]])
BACKENDS = ["numpy", "torch", "jax"]


def name_of(array):
    return str(array.dtype).removeprefix("torch.")


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int32", "float16", "complex64"])
def test_a_reduction_has_the_type_that_is_asked_for(backend, dtype):
    vector = sparsa.to_sparse(np.array([3, 0, 4], np.int32)).to_backend(backend)
    cube = sparsa.stack([sparsa.stack([vector] * 2)] * 2)
    for name in ("sum", "mean"):
        expected = getattr(np, name)(np.array([3, 0, 4]), dtype=dtype)
        sparse = getattr(cube, name)(2, dtype=dtype)
        for found in (getattr(vector, name)(dtype=dtype), sparse.values()[0]):
            assert (name_of(found), found.item()) == (dtype, pytest.approx(expected))


REDUCTIONS = {
    "sum": lambda a: a.sum(),
    "rows": lambda a: a.sum(1),
    "trace": lambda a: a.trace(),
    "mean": lambda a: a.mean(),
    "product": lambda a: a @ a,
    "sum of two": lambda a: a + a.T,
}


@pytest.mark.parametrize(("backend", "x64"), [("numpy", True), ("jax", True), ("jax", False)])
@pytest.mark.parametrize("bits", [8, 16, 32, 64])
@pytest.mark.parametrize("kind", ["int", "uint"])
def test_integers_give_what_the_dense_twin_gives(backend, x64, bits, kind):
    dtype = np.dtype(f"{kind}{bits if x64 else min(bits, 32)}")
    large = np.iinfo(dtype).max // 2
    dense = np.array([[large, 0, 1], [0, 0, 0], [0, 0, large // 2]], dtype)
    with jax.enable_x64(x64):
        twin = dense if backend == "numpy" else jnp.asarray(dense)
        for name, f in REDUCTIONS.items():
            found, expected = f(sparsa.to_sparse(twin)), f(twin)
            found = found.to_dense() if isinstance(found, sparsa.SparseTensor) else found
            exact = np.ravel(expected).tolist()
            assert np.ravel(found).tolist() == (pytest.approx(exact) if name == "mean" else exact)


def test_many_narrow_unsigned_integers_add_up_in_32_bits():
    dense = jnp.full(40_000, 65_535, jnp.uint16)
    assert sparsa.to_sparse(dense).sum().item() == dense.sum().item() == 40_000 * 65_535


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


@pytest.mark.parametrize("backend", ["numpy", "torch"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dense", [D, FULL, np.eye(2)], ids=["D", "full", "diagonal"])
def test_a_result_never_shares_memory_by_luck_of_the_pattern(backend, layout, dense):
    for name, f in NEW_MEMORY.items():
        a = sparsa.to_sparse(dense, layout=layout).to_backend(backend)
        result = f(a)
        (result.values() if isinstance(result, sparsa.SparseTensor) else result)[...] = 0
        assert_close(a.to_dense(), dense, note=name)


def test_nor_does_a_compiled_result():
    a = sparsa.to_sparse(torch.tensor(FULL))
    names = ["sparse_mask", "extend", "tril", "slice", "cat", "to_dense"]
    f = torch.compile(lambda a: [NEW_MEMORY[name](a) for name in names], backend="aot_eager")
    for result in f(a):
        (result.values() if isinstance(result, sparsa.SparseTensor) else result).zero_()
    assert_close(a.to_dense(), FULL)


def scanned(f):
    return lambda batch: jax.lax.scan(lambda carry, a: (carry, f(a)), None, batch)[1]


MAPS = {
    "torch.vmap": ("torch", torch.vmap),
    "compiled": ("torch", lambda f: torch.compile(torch.vmap(f), backend="aot_eager")),
    "jax.vmap": ("jax", jax.vmap),
    "scan": ("jax", scanned),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", MAPS)
def test_a_map_takes_the_members_of_a_batch(name, layout, x64):
    backend, mapped = MAPS[name]
    d = sparsa.to_sparse(D, layout=layout)
    batch = d.with_values(np.stack([d.values(), 2 * d.values()]), batch_dims=1).to_backend(backend)
    x = (torch if backend == "torch" else jnp).asarray(np.array([1.0, 2, 3]))
    torch.compiler.reset()
    assert_close(mapped(lambda a: a @ x)(batch), [[-1, 0, 10], [-2, 0, 20]])
    if name != "compiled":
        assert_close(mapped(lambda a: a * 3)(batch).to_dense(), [3 * D, 6 * D])
        twice = batch.with_values(batch.values()[None], batch_dims=2)
        assert_close(mapped(mapped(lambda a: a.sum()))(twice), [[8, 16]])


def test_the_gradients_of_the_members_are_a_batch(x64):
    d = sparsa.to_sparse(jnp.asarray(D))
    batch = d.with_values(jnp.stack([d.values(), 2 * d.values()]), batch_dims=1)
    grads = jax.vmap(jax.grad(lambda a: (a * a).sum()))(batch)
    assert_close(grads.to_dense(), [2 * D, 4 * D])
