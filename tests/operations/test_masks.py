"""A stored `False` is masked out, and a sparse mask indexes a dense array as a dense mask does."""

import operator

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import torch.nn.functional as F

import sparsa
from support.known_answers import check, tensor
from support.operands import BACKENDS, LAYOUTS, assert_close, every_backend, every_layout

ARRAYS = {"numpy": np.asarray, "torch": torch.tensor, "jax": jnp.asarray}
X = np.array([[1, -1], [7, 2]], "float32")
KEPT = np.diag([1.0, 2.0])


def stored(rows, layout, backend):
    blocksize = (2, 2) if layout[0] == "b" else None
    tensor = sparsa.to_sparse(np.array(rows, "float32"), layout=layout, blocksize=blocksize)
    return tensor.to_backend(backend)


def on_mask(x, eye, mask):
    return [
        sparsa.sparse_mask(x, mask),
        sparsa.sampled_matmul(x, eye, mask),
        sparsa.sampled_add(x, 0 * eye, mask),
    ]


@every_backend
@pytest.mark.parametrize("layout", LAYOUTS)
def test_results_are_zero_where_the_mask_is_false(backend, layout):
    A = stored([[1, -1], [0, 2]], layout, backend)
    x, eye = ARRAYS[backend](X), ARRAYS[backend](np.eye(2, dtype="float32"))
    not_finite = ARRAYS[backend](np.array([[1, np.nan], [np.inf, 2]], "float32"))
    results = [*on_mask(x, eye, A > 0), *on_mask(A, eye, A > 0), A.sparse_mask(A > 0)]
    for result in [*results, sparsa.sparse_mask(not_finite, A > 0)]:
        assert result.pattern is A.pattern and result.dtype == A.dtype
        assert_close(result, KEPT, 0)
    assert_close(sparsa.sparse_mask(A, A * 0), A, 0)


@every_backend
def test_a_mask_meets_batch_and_dense_dimensions(backend):
    rng = np.random.default_rng(0)
    base = sparsa.to_sparse(np.ones((4, 5)))
    flags = rng.random((3, 20)) < 0.5
    heads = base.with_values(flags, batch_dims=1).to_backend(backend)
    one, dense = base.with_values(flags[0]).to_backend(backend), flags.reshape(3, 4, 5)
    for mask, shape, twin in [
        (heads, (2, 1, 4, 5), dense),
        (one, (2, 4, 5), dense[0]),
        (one, (4, 5, 20), dense[0, ..., None]),
    ]:
        x = rng.integers(1, 9, shape).astype("int8")
        result = sparsa.sparse_mask(ARRAYS[backend](x), mask)
        assert "int8" in str(result.dtype)
        assert_close(result, x * twin, 0)


@every_backend
@pytest.mark.parametrize("of_mask", BACKENDS)
def test_a_mask_does_not_choose_the_backend(backend, of_mask):
    mask, x = stored([[1, -1], [0, 2]], "csr", of_mask) > 0, ARRAYS[backend](X)
    result = sparsa.sparse_mask(x, mask)
    assert type(result.values()) is type(x)
    assert_close(result, KEPT, 0)


def test_masks_of_other_libraries_and_sparse_gradients():
    A, x = stored([[1, -1], [0, 2]], "coo", "torch"), torch.tensor(X, requires_grad=True)
    for mask in [(A > 0).to_torch_sparse(), (A > 0).to_scipy()]:
        assert_close(sparsa.sparse_mask(x, mask), KEPT, 0)
    assert_close(x.sparse_mask(A > 0), KEPT, 0)
    sparsa.sampled_matmul(x, torch.eye(2), A > 0, sparse_grad=True).sum().backward()
    assert_close(x.grad.to_dense(), np.eye(2), 0)


@pytest.mark.parametrize("of_mask", ["numpy", "torch"])
def test_a_compiled_graph_masks_out(of_mask):
    torch.compiler.reset()
    compiled = torch.compile(
        lambda x, mask: sum(result.sum() for result in on_mask(x, torch.eye(2), mask)),
        fullgraph=True,
        backend="aot_eager",
    )
    A = stored([[1, -1], [0, 2]], "csr", of_mask)
    for mask, kept in [(A > 0, np.eye(2)), (A < 0, [[0, 1], [0, 0]]), (A, [[1, 1], [0, 1]])]:
        x = torch.tensor(X, requires_grad=True)
        compiled(x, mask).backward()
        assert_close(x.grad, 3 * np.array(kept), 0)


def total(x, eye, A):
    return sum(result.sum() for result in on_mask(x, eye, A > 0))


def test_a_mask_may_be_traced_or_mapped():
    A = stored([[1, -1], [0, 2]], "csr", "jax")
    assert_close(jax.jit(jax.grad(total))(jnp.asarray(X), jnp.eye(2), A), 3 * np.eye(2), 0)
    A = A.to_backend("torch")
    each = torch.vmap(lambda v: total(torch.tensor(X), torch.eye(2), A.with_values(v)))
    assert each(torch.stack([A.values(), -A.values()])).tolist() == [9, -3]


@every_backend
@pytest.mark.parametrize("layout", LAYOUTS)
def test_attention_never_attends_to_padding_unasked(backend, layout):
    q, v = (ARRAYS[backend](np.array(x, "float32")) for x in ([[0], [0]], [[0], [10]]))
    causal, full = stored([[1, 0], [1, 1]], layout, backend), stored([[1, 2]] * 2, layout, backend)
    for attend in [
        lambda mask: sparsa.attention(q, q, v, mask),
        lambda mask: sparsa.additive_attention(q[:, 0], q[:, 0], v, mask),
    ]:
        assert_close(attend(causal != 0), [[0], [5]])
        assert_close(attend(full), [[5], [5]])
        if layout[0] != "b":
            assert_close(attend(causal * 0), [[0], [5]])
            continue
        assert_close(attend(causal.pattern), [[5], [5]])
        with pytest.raises(ValueError, match=r"attention: .* padding.*`mask != 0`"):
            attend(causal)


def test_padding_is_refused_in_every_mode():
    def attend(q, mask):
        return sparsa.attention(q, q, q, mask)

    torch.compiler.reset()
    causal, full = (stored(rows, "bsr", "torch") for rows in ([[1, 0], [1, 1]], [[1, 1], [1, 1]]))
    q = torch.ones(2, 1)
    for call in [
        lambda mask: torch.compile(attend, fullgraph=True, backend="aot_eager")(q, mask),
        lambda mask: torch.vmap(lambda v: attend(q, mask.with_values(v)))(mask.values()[None])[0],
        lambda mask: F.scaled_dot_product_attention(q, q, q, mask),
        lambda mask: np.asarray(jax.jit(attend)(q.numpy(), mask.to_backend("jax"))),
    ]:
        assert_close(call(full), q)
        with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match="padding"):
            call(causal)


KEYS = [
    ((3,), (3,), lambda m: m),
    ((40,), (40,), lambda m: m),
    ((2, 2, 2, 2), (2, 2), lambda m: m),
    ((3, 4), (3, 4), lambda m: m),
    ((2, 3, 4), (3,), lambda m: (slice(None), m)),
    ((2, 3, 4), (3, 4), lambda m: (None, ..., m)),
    ((2, 3, 4), (4,), lambda m: (1, slice(None), m)),
]


@every_backend
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("shape", "size", "key"), KEYS)
def test_a_sparse_mask_reads_and_writes_a_dense_tensor(shape, size, key, backend):
    signs = np.resize([1, 0, 2, -1], size)
    mask, twin = sparsa.to_sparse(signs).to_backend(backend) > 0, torch.tensor(signs > 0)
    x = torch.arange(1.0, 1 + np.prod(shape)).reshape(shape).requires_grad_()
    assert torch.equal(x[key(mask)], x[key(twin)])
    with torch.device("cpu"):
        assert torch.equal(operator.getitem(x, key(mask)), x[key(twin)])
    results = []
    for index in (mask, twin):
        y = x.clone()
        y[key(index)] = 0
        y[key(index)] += 2 * x[key(index)]
        results.append((y, *torch.autograd.grad(y.square().sum(), x)))
    assert all(map(torch.equal, *results))


def test_a_sparse_index_that_does_not_fit_is_refused():
    x, mask = torch.arange(4.0), sparsa.to_sparse(torch.tensor([True, False, True]))
    for key in [mask, (mask, mask), sparsa.to_sparse(torch.tensor([2]))]:
        with pytest.raises(IndexError):
            x[key]
        with pytest.raises(IndexError):
            x[key] = 9
    assert x.tolist() == [0, 1, 2, 3]
    for other in (np.arange(3.0), jnp.arange(3.0)):
        with pytest.raises((TypeError, IndexError)):
            other[mask]
    assert len(mask) == 3 and [bool(flag) for flag in reversed(mask[1:])] == [True, False]


def test_a_compiled_function_indexes_by_a_sparse_mask():
    def zeroed(x, mask):
        y = x.clone()
        y[mask] = 0
        return x[mask], y * len(mask)

    mask = sparsa.to_sparse(torch.tensor([True, False, True]))
    taken, left = torch.compile(zeroed, backend="eager")(torch.tensor([10, 20, 30]), mask)
    assert (taken.tolist(), left.tolist()) == ([10, 30], [0, 60, 0])


@every_layout
@pytest.mark.parametrize("flags", [[1, 1, 1], [1, 0, 1], [0, 0, 0]])
def test_gradients_of_sparse_mask(layout, flags):
    d, mask = tensor([[4, 5, 6]]), sparsa.to_sparse(np.array([flags]), layout=layout)
    kept = np.array([[4, 5, 6]]) * flags
    check((sparsa.sparse_mask(d, mask) ** 2).sum(), (kept**2).sum(), (d, 2 * kept))
    assert sparsa.gradcheck(lambda d: sparsa.sparse_mask(d, mask) ** 2, d)
    assert sparsa.gradcheck(lambda a: a.to_dense() ** 2, sparsa.sparse_mask(d, mask))
    assert sparsa.gradcheck(lambda d: sparsa.to_sparse(d, layout=layout) ** 2, d)
    assert sparsa.gradcheck(lambda d: sparsa.to_sparse(d, sparse_dim=1) ** 2, d)
