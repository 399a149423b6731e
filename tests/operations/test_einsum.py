"""Contractions: random equations against the dense `einsum`, their results and their cost."""

import runpy

import numpy as np
import opt_einsum
import pytest
import torch
from torch import func

import sparsa
from sparsa._backends import portable
from sparsa._backends.torch import kernel
from sparsa._engine import eager
from support import ROOT
from support.exhaustive import EXHAUSTIVE
from support.operands import LAYOUTS, assert_close, densified
from support.torch_modes import BATCHED_MODES, MODES, compare


def in_some_form(dense, rng):
    """Sparse in a run of its dimensions, which as a matrix may take any layout."""
    start = rng.integers(dense.ndim) * (rng.random() < 0.3)
    end = dense.ndim - rng.integers(dense.ndim - start) * (rng.random() < 0.3)
    mask = sparsa.to_sparse(rng.random(dense.shape[start:end]) < 0.5)
    tensor = mask.with_values(dense[(slice(None),) * start + tuple(mask.indices())], start)
    if end - start != 2:
        return tensor
    layout, block = str(rng.choice(LAYOUTS)), [2 - size % 2 for size in dense.shape[start:end]]
    return tensor.to_sparse(layout=layout, **({"blocksize": block} if layout[0] == "b" else {}))


def random_case(seed):
    rng = np.random.default_rng(seed)
    letters = list("ijkrB"[: rng.integers(2, 6)])
    sizes = dict(zip(letters, rng.choice([1, 2, 2, 3, 3, 4, 4], len(letters)), strict=True))
    sizes["i"] *= rng.random() > 0.02
    terms, operands, sparsity = [], [], rng.choice([0.3, 0.5, 1])
    for _ in range(rng.integers(1, 6)):
        count = min(rng.choice([0, 1, 2, 2, 2, 2, 3, 3, 4]), len(letters))
        term = "".join(rng.choice(letters, count, replace=rng.random() < 0.15))
        own = {letter: sizes[letter] if rng.random() > 0.05 else 1 for letter in term}
        shape = [own[letter] for letter in term]
        if rng.random() < 0.1:
            term, shape = "..." + term, [*[[], [2], [3, 1], [3, 2]][rng.integers(4)], *shape]
        dense = np.asarray(rng.uniform(-1, 1, shape))
        terms.append(term)
        operands.append(in_some_form(dense, rng) if shape and rng.random() < sparsity else dense)
    used = sorted(set("".join(terms)) - {"."})
    output = "".join(rng.permutation(used)[: rng.integers(len(used) + 1)])
    output = "..." * ("." in "".join(terms) and rng.random() < 0.8) + output
    return ",".join(terms) + ("" if rng.random() < 0.1 else f"->{output}"), operands


def functions(equation, operands):
    """Ours and the dense twin as functions of the values, and those."""

    def rebuilt(values):
        pairs = zip(operands, values, strict=True)
        return [a._like(v) if isinstance(a, sparsa.SparseTensor) else v for a, v in pairs]

    return (
        lambda *values: densified(sparsa.einsum(equation, *rebuilt(values))),
        lambda *values: torch.einsum(equation, *map(densified, rebuilt(values))),
        [torch.tensor(a.values() if isinstance(a, sparsa.SparseTensor) else a) for a in operands],
    )


@pytest.mark.parametrize("batch", range(80 if EXHAUSTIVE else 8))
def test_random_equations(batch, monkeypatch):
    modes = list({**MODES, **BATCHED_MODES}.items())
    for seed in range(100 * batch, 100 * batch + 100):
        equation, operands = random_case(seed)
        ours, twin, values = functions(equation, operands)
        monkeypatch.setattr(kernel, "PORTABLE_ON_CPU", seed % 5 == 0)
        chosen = {"value": MODES["value"], "backward": MODES["backward"]}
        if twin(*values).numel() and all(value.numel() for value in values):
            chosen.update([modes[seed % len(modes)]])
        try:
            compare(chosen, ours, twin, values)
        except Exception as error:
            error.add_note(f"seed {seed}: {equation} on {operands}")
            raise


@pytest.mark.usefixtures("x64")
def test_random_equations_when_compiled_by_pytorch_and_jax():
    """A compiler learns the result's pattern without the counts that choose the order."""
    import jax

    cases = [random_case(seed) for seed in range(10_000, 10_060)]
    expected = [sparsa.einsum(equation, *operands) for equation, operands in cases]

    def everything(given):
        return [sparsa.einsum(case[0], *own) for case, own in zip(cases, given, strict=True)]

    given = [operands for _, operands in cases]
    torch.compiler.reset()
    compiled = torch.compile(everything, fullgraph=True, backend="eager")
    for found in (jax.jit(everything)(given), compiled(jax.tree.map(torch.tensor, given))):
        assert_close(found, expected)
        assert [getattr(y, "pattern", 0) for y in found] == [
            getattr(y, "pattern", 0) for y in expected
        ]


@pytest.mark.parametrize("dtype", [np.float32, np.complex128, np.int32])
@pytest.mark.parametrize("rank", [0, 1, 7, 32, 61])
def test_fused_products_of_any_order_and_rank(rank, dtype):
    rng = np.random.default_rng(rank)
    dense = rng.integers(-2, 3, (30, 9, 20, 5)) * (rng.random((30, 9, 20, 5)) < 0.3)
    a = sparsa.to_sparse(dense.astype(dtype))
    factors = [rng.integers(-2, 3, (size, rank)).astype(dtype) for size in dense.shape]
    for equation, rest in [("ijkl,ir,jr,lr->kr", (0, 1, 3)), ("ijkl,ir,jr,kr,lr->ijkl", range(4))]:
        own = [factors[k] for k in rest]
        found = sparsa.einsum(equation, a, *own)
        assert found.dtype == dtype
        assert (densified(found) == np.einsum(equation, dense, *own, optimize=True)).all()


def test_which_results_are_sparse_and_on_what_pattern():
    a, b = (sparsa.random((6, 6), 0.3, seed=seed).to_sparse(layout="csr") for seed in (0, 1))
    cube, x = sparsa.random((6, 6, 6), 0.1, seed=2), np.ones((6, 6))
    for equation, operands, like in [
        ("ir,jr,ij->ij", (x, x, a), a),
        ("ik,kj,ij->ij", (b, b, a), a),
        ("ij,ij->ij", (a, b), a * b),
        ("ij,jk", (a, b), a @ b),
        ("ij->ji", (a,), a.T),
        ("ijk,k->ij", (cube, x[0]), cube.sum(2)),
        ("ij,jk->ik", (a, x), None),
        ("ijk,kr->ijr", (cube, x), None),
        ("ij,jk->i", (a, b), None),
        ("ii->i", (a,), None),
    ]:
        found = sparsa.einsum(equation, *operands)
        assert getattr(found, "pattern", None) == getattr(like, "pattern", None), equation


def steps(equation, *operands):
    """The names of the steps that compute, and the most elements that any of them gives."""
    forms = [
        (x.pattern, (), ()) if isinstance(x, sparsa.SparseTensor) else (None, (), x.shape)
        for x in operands
    ]
    program = eager.plan(operands[0]._backend, "einsum", forms, {"equation": equation}).lowered(
        portable.FORMS
    )
    listed = [step for step in program.steps if step.form not in ("reshape", "permute")]
    return [step.form for step in listed], max(np.prod(step.shapes[0]) for step in listed)


def test_no_intermediate_is_larger_than_it_must_be():
    size = 3000
    a, u, z = sparsa.random((size, size), 0.01, seed=0), np.ones((size, 64)), np.ones((size, 2))
    assert steps("ij,jk->ik", a, u)[0] == steps("ji,jk->ik", a, u)[0] == ["spmm"]
    assert steps("ij,ir,jr->ij", a, u, u) == (["spmm", "mul"], a.nnz)
    assert steps("ij,ir,jr,js->is", a, u, u, z) == (["spmm", "mul", "spmm"], a.nnz)
    assert steps("ij,jk,ki->", a, a, a) == (["spgemm", "mul", "sum"], a.nnz)
    assert steps("ij,jk,kl,lr->ir", a, a, a, z) == (["spmm"] * 3, z.size)
    assert steps("ij,jr,rs->is", a, u, u[:64, :2])[1] == z.size
    assert steps("ij,jk,ki->ijk", a, a, a)[1] < a.nnz
    assert steps("ij,ik,il,jk,jl,kl->", *[a] * 6)[1] < 10 * a.nnz
    # A hub makes one of the two orders huge, although all three have about as many entries.
    star = sparsa.coo_tensor([np.arange(size), np.zeros(size, int)], shape=(size, size))
    pick = sparsa.coo_tensor([np.arange(size), np.arange(size) // 1000], shape=(size, size))
    assert steps("ij,kj,kl->il", star, star, pick)[1] == 3 * size


@pytest.mark.parametrize("equation", ["ij,jk,ki->ijk", "ij,ik,jk->kji", "ij,ik,il,jk,jl,kl->ijkl"])
def test_listing_cliques_never_walks_the_pairs_of_a_hubs_neighbours(equation):
    """A wheel with one chord. Its hub alone has 1e10 such pairs."""
    size = 100_000
    rim = np.arange(1, size)
    edges = np.hstack([[rim, 0 * rim], [rim, rim % (size - 1) + 1], [[1], [3]]])
    a = sparsa.coo_tensor(np.hstack([edges, edges[::-1]]))
    count = equation.count(",") + 1
    found = sparsa.einsum(equation, *[a] * count)
    assert found.sum() == (6 * (size + 1) if count == 3 else 24)


def test_a_join_is_thinned_by_all_of_its_masks():
    """Two hubs that share all their neighbours have many triangles, and no clique of four."""
    size = 2000
    rim = np.arange(2, size)
    edges = np.hstack([[rim, 0 * rim], [rim, 0 * rim + 1], [[0], [1]]])
    a = sparsa.coo_tensor(np.hstack([edges, edges[::-1]]))
    triangles = sparsa.einsum("ij,jk,ki->ijk", a, a, a)
    assert steps("ij,ik,il,jk,jl,kl->ijkl", *[a] * 6)[1] <= triangles.nnz
    assert steps("il,jl,kl,ijk->ijkl", a, a, a, triangles)[1] <= triangles.nnz


def test_a_contraction_that_cannot_fit_is_refused_at_once():
    size = 2_000_000
    star = sparsa.coo_tensor([np.arange(size), np.zeros(size, int)], shape=(size, size))
    for equation, other in [
        ("ij,kj->ik", star),
        ("ij,kj->ijk", star),
        ("ij,kl->ijkl", star),
        ("ij,k->ijk", np.ones(size)),
    ]:
        with pytest.raises(MemoryError, match="einsum"):
            sparsa.einsum(equation, star, other)
    assert sparsa.einsum("ij,kj->", star, star) == size**2


@pytest.mark.parametrize(
    ("equation", "message"),
    [
        ("ij,kj->ik", "index 'j' has size 3 in operand 0, but 4 in operand 1"),
        ("ii,jk->", "index 'i' has size 2 in operand 0, but 3 in operand 0"),
        ("...,...", "the ellipsis has size 2 in operand 0, but 3 in operand 1"),
        ("ij,jk->iz", "index 'z' of the output is in no operand"),
        ("ij,jk->ii", "index 'i' of the output comes twice"),
        ("ij,jkl", "'jkl' does not fit operand 1"),
        ("ij", "it spells 1 operands where 2 are given"),
        ("i2,jk", "'2' in 'i2' is no letter"),
        ("ij,jk->i->k", "'-' in 'i->k' is no letter"),
        ("i..,jk", "dots only as one ellipsis"),
    ],
)
def test_a_bad_equation_names_what_is_at_fault(equation, message):
    with pytest.raises(ValueError, match=f"einsum: .*{message}"):
        sparsa.einsum(equation, sparsa.eye(2, 3), np.ones((3, 4)))


def test_einsum_of_pytorch_and_numpy():
    a = sparsa.random((2, 3, 4), 0.5, seed=0).to(np.float64)
    x, ours = torch.rand(3, 4, 2, dtype=torch.float64), a.to_backend("torch")
    for f in [
        lambda a: torch.einsum("i jk, jkl -> il", a, x),
        lambda a: sparsa.einsum("ijk,jkl", [a, x]),
        lambda a: torch.einsum(x, [..., 1], a, [0, ...], [1, 0]),
        lambda a: sparsa.einsum(a, [0, ...], x, [..., 30], [30, 0]),
        lambda a: torch.tensordot(a, x),
        lambda a: torch.tensordot(x, a, 1),
        lambda a: torch.tensordot(a, a, 0),
        lambda a: torch.tensordot(a, x, ([-1, 0], [1, 2])),
        lambda a: func.grad(lambda x: torch.tensordot(a, x).square().sum())(x),
    ]:
        assert_close(f(ours), f(ours.to_dense()))
    for f in [lambda a: np.einsum("ijk,ljk", a, a), lambda a: np.tensordot(a, a, axes=(2, 2))]:
        assert_close(f(a), f(a.to_dense()))
    for dims in (4, -1, ([0], [0]), ([0, 1], [2]), [[0]] * 3):
        with pytest.raises((ValueError, IndexError), match="tensordot"):
            sparsa.tensordot(a, x, dims)


@pytest.mark.parametrize("equation", ["ij->", "ij,ij->ij", "ij,jk->ik", "ij,ij->", "ij,kl->il"])
def test_autocast_lowers_what_it_lowers_for_the_dense_twin(equation):
    x = torch.tensor([[100_001.0, 0], [0, 2]])
    operands = [sparsa.to_sparse(x), x][: equation.count(",") + 1]
    compiled = torch.compile(sparsa.einsum, backend="aot_eager", fullgraph=True)
    with torch.autocast("cpu"):
        expected = torch.einsum(equation, *[x] * len(operands))
        for f in (sparsa.einsum, compiled):
            torch.testing.assert_close(f(equation, *operands).to_dense(), expected)


def test_the_decomposition_example_predicts_entries_that_it_has_not_seen():
    example = runpy.run_path(str(ROOT / "examples/decompose.py"))
    assert example["fit"](example["generated"]((30, 25, 20), 4000, 3), rank=3, steps=150) < 0.2


@pytest.mark.parametrize("backend", ["numpy", "torch", "jax"])
def test_opt_einsum_contracts_sparse_operands(backend):
    A, B = (sparsa.random((4, 4), 0.5, seed=k, dtype="float32").to_backend(backend) for k in (0, 1))
    x = B.to_dense() + 1
    for equation, *operands in [
        ("ij,jk->ki", A, B),
        ("ij,jk->ki", A, x),
        ("ij,jk,kl->li", A, x, x),
        ("ij,jk,ki->", A, B, A),
        ("ij,ij,jk->ik", A, B, x),
        *[("ij,jk,kl->li", x, A, B)] * (backend != "jax"),
    ]:
        dense = [np.asarray(densified(operand)) for operand in operands]
        assert_close(opt_einsum.contract(equation, *operands), np.einsum(equation, *dense), 1e-5)
