"""Fused attention, at sizes that reach its vectors, panels and threads."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import sparsa
from support.fresh import on_linux, run_fresh
from support.operands import LAYOUTS, assert_close

N, M = 72, 84
ROWS, COLS = torch.arange(N)[:, None], torch.arange(M)
BAND = (ROWS - COLS).abs() <= 20
GRAPH = torch.rand(N, M, generator=torch.Generator().manual_seed(0)) < 0.07 * (ROWS % 5 > 0)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def sparse(x, layout="csr"):
    return sparsa.to_sparse(x, layout=layout, blocksize=(4, 6) if layout[0] == "b" else None)


def leaves(lead, width=5, value_width=3):
    shapes = [(N, width), (M, width), (M, value_width)]
    return [torch.randn(*lead, *shape, dtype=torch.float64, requires_grad=True) for shape in shapes]


def weighted(scores, allowed):
    allowed = allowed & (scores > -torch.inf)
    powers = scores.masked_fill(~allowed, -torch.inf).exp()
    return powers / (powers.sum(-1, keepdim=True) + ~allowed.any(-1, keepdim=True))


def dense(q, k, v, allowed, bias=0):
    return weighted(q @ k.mT / q.shape[-1] ** 0.5 + bias, allowed) @ v


def agree(found, expected, inputs):
    cotangent = torch.randn_like(expected)
    grads = [torch.autograd.grad(y, inputs, cotangent) for y in (found, expected)]
    assert_close([found, grads[0]], [expected, grads[1]])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("allowed", [BAND, GRAPH], ids=["band", "graph"])
@pytest.mark.parametrize(("lead", "widths"), [((), (1, 1)), ((2, 5), (16, 37)), ((19,), (70, 8))])
def test_stored_falses_and_empty_rows(layout, allowed, lead, widths):
    qkv = leaves(lead, *widths)
    agree(sparsa.attention(*qkv, sparse(allowed, layout)), dense(*qkv, allowed), qkv)


@pytest.mark.parametrize("allowed", [BAND, GRAPH], ids=["band", "graph"])
@pytest.mark.parametrize("shape", [(), (M,), (N, 1), (2, 1, 1, M), (3, N, M), (4, 2, 3, 1, M)])
def test_a_dense_bias_broadcasts(allowed, shape):
    qkv, bias = leaves((2, 3)), torch.randn(shape, dtype=torch.float64, requires_grad=True)
    found = sparsa.attention(*qkv, sparse(allowed).pattern, bias=bias)
    agree(found, dense(*qkv, allowed, bias), [*qkv, bias])


@pytest.mark.parametrize("allowed", [BAND, GRAPH], ids=["band", "graph"])
def test_key_padding_may_leave_a_row_nothing(allowed):
    qkv, is_key = leaves((2, 3)), (torch.tensor([[30], [0]]) > COLS)[:, None, None]
    for bias in (is_key, torch.where(is_key, 0, -torch.inf).double()):
        found = sparsa.attention(*qkv, sparse(allowed, "bsr"), bias=bias)
        assert not found[1].any()
        agree(found, dense(*qkv, allowed & is_key), qkv)


@pytest.mark.parametrize("shape", [(2, 1), (2, 3), (3,)])
def test_a_stack_of_masks_with_a_sparse_bias_for_each_head(shape):
    qkv, allowed = leaves((2, 3)), torch.rand(*shape, N, M) < 0.1
    values = torch.randn(3, int(BAND.sum()), dtype=torch.float64, requires_grad=True)
    bias = sparse(BAND).with_values(values, batch_dims=1)
    found = sparsa.attention(*qkv, sparsa.to_sparse(allowed), bias=bias)
    agree(found, dense(*qkv, allowed, bias.to_dense()), [*qkv, values])


def test_a_batch_of_boolean_values_on_one_pattern():
    qkv, mask = leaves((2, 3)), sparse(BAND)
    mask = mask.with_values(torch.rand(2, 1, mask.nnz) < 0.5, batch_dims=2)
    agree(sparsa.attention(*qkv, mask), dense(*qkv, mask.to_dense()), qkv)


@pytest.mark.parametrize("operand", range(3))
@pytest.mark.parametrize("number", [torch.inf, torch.nan])
def test_masked_positions_are_never_multiplied_by_infinity(operand, number):
    qkv, mask = leaves((2,)), sparse(BAND).pattern
    clean = sparsa.attention(*qkv, mask)
    expected = torch.autograd.grad(clean.sum(), qkv)
    qkv[operand].data[:, 0] = number
    found = sparsa.attention(*qkv, mask)
    assert not found[:, 0].isfinite().all()
    assert_close(found[:, 21:], clean[:, 21:])
    assert_close(
        [g[:, 41:] for g in torch.autograd.grad(found.sum(), qkv)], [g[:, 41:] for g in expected]
    )


def test_large_scores_do_not_overflow():
    q, k, v = (x.detach().float() for x in leaves((4,)))
    for allowed in (BAND, GRAPH):
        best = (q @ k.mT).masked_fill(~allowed, -torch.inf).argmax(-1)
        expected = v.gather(1, best[..., None].expand(-1, -1, 3)) * allowed.any(1)[:, None]
        assert torch.equal(sparsa.attention(q, k, v, sparse(allowed), scale=1e12), expected)


@pytest.mark.parametrize("heads", [1, 8, 19])
def test_additive_scores(heads):
    (own, other, v), mask = leaves((heads,), 1), sparse(GRAPH)
    found = sparsa.additive_attention(own[..., 0], other[..., 0], v, mask, negative_slope=0.3)
    agree(found, weighted(F.leaky_relu(own + other.mT, 0.3), GRAPH) @ v, [own, other, v])
    unfused = sparsa.sampled_add(own, other.mT, mask).leaky_relu(0.3).softmax(-1) @ v
    assert_close(found, unfused)


@pytest.mark.parametrize("layout", ["csr", "csc"])
@pytest.mark.parametrize("allowed", [BAND, GRAPH], ids=["band", "graph"])
def test_every_derivative_sees_the_same_dropout(allowed, layout):
    (q, k, v), mask = leaves((2, 3)), sparse(allowed, layout).pattern

    def ours(q, k, v):
        return sparsa.attention(q, k, v, mask, dropout_p=0.25, seed=7)

    kept = ours(q, k, torch.eye(M).double()) != 0
    assert 0.7 < kept.sum() / (6 * allowed.sum()) < 0.8
    assert not torch.equal(kept[0, 0], kept[0, 1]) and not torch.equal(kept[0], kept[1])

    def oracle(q, k, v):
        return (weighted(q @ k.mT / 5**0.5, allowed) * kept / 0.75) @ v

    agree(ours(q, k, v), oracle(q, k, v), [q, k, v])
    assert_close(*[torch.func.jvp(f, (q, k, v), (q, k, v))[1] for f in (ours, oracle)])
    slopes = [
        torch.autograd.grad(f(q, k, v).sin().sum(), k, create_graph=True)[0] for f in (ours, oracle)
    ]
    agree(*slopes, [q, k, v])


def test_dropout_draws_from_the_framework():
    qkv, mask = [x.detach() for x in leaves((2,))], sparse(BAND).pattern

    def f(q, k, v, **options):
        return sparsa.attention(q, k, v, mask, dropout_p=0.5, **options)

    for g in (f, torch.compile(f, backend="aot_eager", fullgraph=True)):
        torch.manual_seed(1)
        first, second = g(*qkv), g(*qkv)
        torch.manual_seed(1)
        assert torch.equal(g(*qkv), first) and not torch.equal(first, second)
    twins = torch.vmap(f, randomness="different")(*[x[:1].expand(2, -1, -1) for x in qkv])
    assert not torch.equal(*twins)
    assert not sparsa.attention(*qkv, mask, dropout_p=1).any()

    arrays = [x.numpy() for x in qkv]
    assert not np.array_equal(f(*arrays), f(*arrays))
    assert_close(f(*arrays, seed=3), f(*qkv, seed=3))
    jax = pytest.importorskip("jax")
    arrays = [jax.numpy.asarray(x, "float32") for x in arrays]
    slope = jax.jit(jax.grad(lambda q, key: f(q, *arrays[1:], seed=key).sum()))
    assert not np.array_equal(*[slope(arrays[0], jax.random.key(k)) for k in range(2)])
    with pytest.raises(ValueError, match="needs a random key"):
        f(*arrays)


def test_transposed_views_stay_and_only_the_operands_are_saved():
    qkv = [torch.randn(n, 4, 8).transpose(0, 1).requires_grad_() for n in (N, M, M)]
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        found = sparsa.attention(*qkv, sparse(BAND).pattern)
    assert [x.data_ptr() for x in saved] == [x.data_ptr() for x in qkv]
    grads = torch.autograd.grad(found.sum(), qkv)
    assert all(x.transpose(0, 1).is_contiguous() for x in (found, *grads))


def test_a_huge_mask_with_key_padding_stays_sparse():
    n = 300_000
    x, mask = torch.ones(n, 2, requires_grad=True), sparsa.eye(n, layout="csr")
    found = sparsa.attention(x, x, x, mask, bias=torch.arange(n) % 2 == 0)
    assert found.sum() == n == torch.autograd.grad(found.sum(), x)[0].sum()


@pytest.mark.parametrize("options", [{}, {"scale": 0.3}, {"enable_gqa": True}])
def test_scaled_dot_product_attention(options):
    q, k, v = leaves((2, 4))
    k, v = (x[:, :2] if "enable_gqa" in options else x for x in (k, v))
    bias = torch.randn(N, M, dtype=torch.float64)
    for ours, theirs in [(BAND, BAND), (bias * BAND, bias.masked_fill(~BAND, -torch.inf))]:
        found = F.scaled_dot_product_attention(q, k, v, sparse(ours), **options)
        agree(found, F.scaled_dot_product_attention(q, k, v, theirs, **options), [q, k, v])
    found = F.scaled_dot_product_attention(
        q,
        q[..., :1, :].expand(2, 4, M, 5),
        torch.ones(M, 1).double(),
        attn_mask=sparse(BAND),
        is_causal=True,
    )
    assert_close(found, torch.ones(2, 4, N, 1).double())


@pytest.mark.parametrize(
    ("change", "kind", "words"),
    [
        ({"Q": torch.ones(N, 4)}, ValueError, "equally wide"),
        ({"Q": torch.ones(5)}, ValueError, "dimension for its rows"),
        ({"V": torch.ones(N, 3)}, ValueError, "row of the values"),
        ({"V": torch.ones(3, M, 3)}, ValueError, "must broadcast"),
        ({"V": sparsa.eye(M)}, TypeError, "dense"),
        ({"K": torch.ones(M, 5) * 1j}, TypeError, "real"),
        ({"mask": sparse(BAND.T)}, ValueError, "must end with"),
        ({"mask": BAND}, TypeError, "to_sparse"),
        ({"bias": torch.ones(N)}, ValueError, "the bias"),
        ({"scale": float("nan")}, ValueError, "finite"),
        ({"dropout_p": -0.1}, ValueError, "probability"),
        ({"dropout_p": 1.5}, ValueError, "probability"),
        ({"dropout_p": 0.5, "seed": "a"}, TypeError, "seed"),
    ],
)
def test_bad_input(change, kind, words):
    given = dict(zip("QKV", leaves((2,)), strict=True)) | {"mask": sparse(BAND)} | change
    with pytest.raises(kind, match=f"attention: .*{words}"):
        sparsa.attention(**given)


@pytest.mark.parametrize("shape", [(0, 2, 2), (3, 0, 2), (3, 2, 0)])
def test_nothing_of_a_dimension(shape):
    qkv = leaves(shape[:1], *shape[1:])
    for allowed in (BAND, GRAPH):
        scores = qkv[0] @ qkv[1].mT
        agree(
            sparsa.attention(*qkv, sparse(allowed), scale=1),
            weighted(scores, allowed) @ qkv[2],
            qkv,
        )


def test_operands_too_large_for_the_caches():
    mask = sparsa.diags([1.0, 1.0, 1.0], [-7, 0, 900], (20_000, 20_000), layout="csr").pattern
    q, k, v = qkv = [torch.randn(20_000, 8, 16).transpose(0, 1).requires_grad_() for _ in range(3)]
    results = [
        sparsa.attention(*qkv, mask),
        (sparsa.sampled_matmul(q, k.mT, mask) / 4).softmax(-1) @ v,
    ]
    found, expected = ([y, *torch.autograd.grad(y, qkv, v)] for y in results)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


FEW = (COLS % 11 == 3) & (ROWS % 9 == COLS % 9)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("allowed", [BAND, FEW, FEW & False], ids=["band", "few keys", "none"])
@pytest.mark.parametrize("heads", [(6, 2, 2), (6, 1, 1), (6, 2, 3), (12, 2, 3), (2, 2, 2)])
def test_grouped_heads(layout, allowed, heads):
    qkv = [leaves((2, own))[which] for which, own in enumerate(heads)]
    repeated = [x.repeat_interleave(heads[0] // x.shape[1], 1) for x in qkv]
    bias = torch.randn(heads[0], 1, M, dtype=torch.float64, requires_grad=True)
    found = sparsa.attention(*qkv, sparse(allowed, layout), bias=bias, enable_gqa=True)
    agree(found, dense(*repeated, allowed, bias), [*qkv, bias])


@pytest.mark.parametrize("allowed", [GRAPH, FEW], ids=["graph", "few keys"])
@pytest.mark.parametrize("lead", [(4,), (2, 1), (2, 4)])
def test_grouped_heads_with_a_mask_for_each_head_or_member(allowed, lead):
    allowed = allowed & (torch.rand(*lead, N, M) < 0.7)
    q, (_, k, v) = leaves((2, 4))[0], leaves((2, 2))
    bias = sparsa.to_sparse(torch.randn(4, N, M, dtype=torch.float64) * GRAPH)
    found = sparsa.attention(q, k, v, sparsa.to_sparse(allowed), bias=bias, enable_gqa=True)
    repeated = [x.repeat_interleave(2, 1) for x in (k, v)]
    agree(found, dense(q, *repeated, allowed, bias.to_dense()), [q, k, v])


def test_heads_that_do_not_divide_are_refused():
    q, (_, k, v), mask = leaves((6,))[0], leaves((4,)), sparse(BAND)
    with pytest.raises(ValueError, match="must divide those of the queries"):
        sparsa.attention(q, k, v, mask, enable_gqa=True)
    with pytest.raises(ValueError, match="a dimension for their heads"):
        sparsa.attention(q, k[0], v[0], mask, enable_gqa=True)
    with pytest.raises(ValueError, match=r"\[6\] and \[2\] .* must broadcast"):
        sparsa.attention(q, k[:2], v[:2], mask, bias=torch.zeros(2, N, M), enable_gqa=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("enable_gqa", [False, True])
def test_a_step_of_decoding_reads_only_the_keys_that_it_sees(enable_gqa, dtype):
    """A copy of these caches would take more memory than any machine has."""
    length, q = 2**40, torch.randn(3, 4, 1, 8, dtype=dtype)
    k, v = torch.randn(2, 3, 2 if enable_gqa else 4, 1, 8).to(dtype).expand(-1, -1, -1, length, -1)
    mask = sparsa.window_mask(1, length, 255, global_tokens=4)
    found = sparsa.attention(q, k, v, mask, enable_gqa=enable_gqa)
    expected = v[:, :, :1].repeat_interleave(2 if enable_gqa else 1, 1)
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 1, 3), (3, 2, 1, 0)])
def test_few_keys_of_a_cache_at_any_strides(order):
    shape, inverse = torch.tensor([2, 3, 700, 5])[list(order)].tolist(), np.argsort(order).tolist()
    caches = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for _ in range(2)]
    q = torch.randn(2, 3, 2, 5, dtype=torch.float64, requires_grad=True)
    k, v = (cache.permute(inverse)[:, :, 50:650] for cache in caches)
    mask = sparsa.window_mask(2, 600, 9, global_tokens=3, device="cpu")
    agree(sparsa.attention(q, k, v, mask), dense(q, k, v, mask.to_dense()), [q, *caches])


def stored(x, order):
    """`x` as a slice of a larger array, whose dimensions lie in memory in this order."""
    larger = F.pad(x.detach(), (0, 0, 2, 1)).permute(order).contiguous()
    return larger.permute(np.argsort(order).tolist())[:, :, 2:-1].requires_grad_()


@pytest.mark.parametrize("allowed", [BAND, GRAPH, FEW], ids=["band", "graph", "few keys"])
@pytest.mark.parametrize("order", [(0, 1, 2, 3), (2, 0, 1, 3), (0, 1, 3, 2)])
@pytest.mark.parametrize("lead", [(2, 8), (1, 8), (2, 1), (2, 2)])
def test_strided_operands_that_broadcast(allowed, order, lead):
    qkv = [leaves((2, 8), 12, 4)[0], leaves(lead, 12, 4)[1], leaves((1, 4), 12, 4)[2]]
    qkv = [stored(x, order) for x in qkv]
    repeated = [x.repeat_interleave(8 // x.shape[1], 1) for x in qkv]
    found = sparsa.attention(*qkv, sparse(allowed), enable_gqa=True)
    agree(found, dense(*repeated, allowed), qkv)


def test_additive_scores_that_the_heads_share():
    (own, other, _), v = leaves((1,), 1), leaves((5,))[2]
    found = sparsa.additive_attention(own[..., 0], other[..., 0], v, sparse(GRAPH))
    agree(found, weighted(F.leaky_relu(own + other.mT, 0.2), GRAPH) @ v, [own, other, v])


@on_linux
def test_shared_keys_are_not_copied():
    """Each copy would take over 1 GiB, and the mask uses too many keys to gather them."""
    script = """
import numpy as np, resource
m, heads = 4096, 512
q, k = np.ones((heads, 1, 128), "f4"), np.ones((m, 128), "f4")
mask = sparsa.window_mask(1, m, m // 3)
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
for keys, enable_gqa in [
    (k, False),
    (np.broadcast_to(k, (heads, m, 128)), False),
    (np.stack([k, k]).astype("f2"), True),
]:
    found = sparsa.attention(q.astype(keys.dtype), keys, keys, mask, enable_gqa=enable_gqa)
    assert np.allclose(found, 1, atol=1e-3)
assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 200_000
"""
    run_fresh(script)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("allowed", [BAND, GRAPH, FEW, torch.stack([FEW, FEW.flip(1)])[:, None]])
def test_16_bit_floats_are_computed_in_float32(dtype, allowed):
    shapes = [(2, 4, N, 12), (2, 2, M, 12), (2, 2, M, 3), (1, 4, 1, M)]
    halves = [stored(torch.randn(shape).to(dtype), (2, 0, 1, 3)) for shape in shapes]
    mask, cotangent = sparsa.to_sparse(allowed), torch.randn(2, 4, N, 3).to(dtype)

    def f(q, k, v, bias):
        return sparsa.attention(q, k, v, mask, bias=bias, enable_gqa=True, dropout_p=0.2, seed=1)

    def results(inputs):
        y, tangent = f(*inputs), torch.func.jvp(f, tuple(inputs), tuple(inputs))[1]
        batched = torch.vmap(f, (0, None, None, None))(inputs[0][None], *inputs[1:])
        return [y, tangent, batched, *torch.autograd.grad(y, inputs, cotangent.to(y.dtype))]

    expected = results([x.detach().float().requires_grad_() for x in halves])
    torch.testing.assert_close(results(halves), [x.to(dtype) for x in expected])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("width", [3, 16, 100])
def test_a_16_bit_cache_with_a_window_for_each_member(dtype, width):
    q, (k, v) = torch.randn(2, 6, 1, width).to(dtype), torch.randn(2, 2, 2, 400, width).to(dtype)
    allowed = (torch.arange(300) - torch.tensor([40, 270])[:, None, None, None]).abs() < 15
    found = sparsa.attention(
        q, k[:, :, :300], v[:, :, :300], sparsa.to_sparse(allowed), enable_gqa=True
    )
    repeated = [x[:, :, :300].float().repeat_interleave(3, 1) for x in (k, v)]
    torch.testing.assert_close(found, dense(q.float(), *repeated, allowed).to(dtype))


@pytest.mark.parametrize("portable", [False, True])
def test_16_bit_floats_in_jax(portable, monkeypatch):
    """On another device, dropout runs on the host."""
    jax, mask = pytest.importorskip("jax"), sparsa.window_mask(1, 51, 4)
    monkeypatch.setattr("sparsa._backends.jax.execution.PORTABLE_ON_CPU", portable)
    q, k = (jax.numpy.asarray(torch.randn(shape), "bfloat16") for shape in [(3, 1, 5), (1, 51, 5)])

    def f(q, k):
        return sparsa.attention(q, k, k, mask, dropout_p=0.2, seed=jax.random.key(0))

    def results(q, k):
        y, pull_back = jax.vjp(f, q, k)
        return [y, pull_back(jax.numpy.ones_like(y))[0]]

    expected = results(q.astype("float32"), k.astype("float32"))
    for found, right in zip(jax.jit(results)(q, k), expected, strict=True):
        assert found.dtype == q.dtype
        np.testing.assert_allclose(found.astype("float32"), right, rtol=2**-8, atol=1e-6)


@pytest.mark.parametrize("backend", ["numpy", "torch"])
def test_a_boolean_mask_is_read_in_each_call(backend):
    qkv, mask = leaves((2,)), sparse(BAND).to_backend(backend)
    agree(sparsa.attention(*qkv, mask), dense(*qkv, BAND), qkv)
    mask.values()[::3] = False
    agree(sparsa.attention(*qkv, mask), dense(*qkv, torch.as_tensor(mask.to_dense())), qkv)


def test_a_window_mask_follows_its_definition():
    for n, m, left, right, tokens in itertools.product(
        (0, 1, 4, 7), (7, 9), (0, 2, 2**62), (0, 1, 20), (0, 2, 8, 30)
    ):
        query, key = np.arange(m - n, m)[:, None], np.arange(m)
        near = (key >= query - left) & (key <= query + right)
        expected = (near | (key < tokens) | (query < tokens)) & ((right > 0) | (key <= query))
        mask = sparsa.window_mask(n, m, left, right, global_tokens=tokens)
        assert mask.layout == "csr" and mask.dtype == bool and mask.nnz == expected.sum()
        np.testing.assert_array_equal(mask.to_dense(), expected)


def test_a_window_mask_refuses_bad_sizes():
    with pytest.raises(ValueError, match="window_mask: n is 5, but it must be at most m"):
        sparsa.window_mask(5, 4, 1)
    with pytest.raises(ValueError, match="window_mask: left"):
        sparsa.window_mask(4, 4, -1)
    with pytest.raises(TypeError, match="window_mask: right"):
        sparsa.window_mask(4, 4, 1, 0.5)
    with pytest.raises(MemoryError, match="window_mask"):
        sparsa.window_mask(10**6, 10**9, 10**9)


@pytest.mark.parametrize("mode", ["compile", "jvp", "vmap", "dropout", "jax"])
def test_few_keys_and_grouped_heads_in_every_mode(mode):
    q, (_, k, v), mask = leaves((2, 4))[0], leaves((2, 2)), sparse(FEW)

    def found(q, k, v, mask=mask, **options):
        return sparsa.attention(q, k, v, mask, enable_gqa=True, **options)

    def expected(q, k, v, allowed=FEW):
        return dense(q, k.repeat_interleave(2, -3), v.repeat_interleave(2, -3), allowed)

    if mode == "compile":
        compiled = torch.compile(found, backend="aot_eager", fullgraph=True)
        for allowed in (FEW, GRAPH):
            agree(compiled(q, k, v, sparse(allowed)), expected(q, k, v, allowed), [q, k, v])
    elif mode == "jvp":
        assert_close(*[torch.func.jvp(f, (q, k, v), (q, k, v)) for f in (found, expected)])
    elif mode == "vmap":
        agree(torch.vmap(found)(q, k, v), expected(q, k, v), [q, k, v])
    elif mode == "dropout":
        assert sparsa.gradcheck(lambda *qkv: found(*qkv, dropout_p=0.5, seed=3), (q, k, v), 1)
    else:
        jax, pattern = pytest.importorskip("jax"), mask.pattern
        arrays = [x.detach().float().numpy() for x in (q, k, v)]
        gradient = jax.jit(jax.grad(lambda q, k, v: found(q, k, v, pattern).sum(), 1))(*arrays)
        right = torch.autograd.grad(expected(q, k, v).sum(), k)[0]
        np.testing.assert_allclose(gradient, right, atol=1e-4)
