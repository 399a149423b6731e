"""The layout and pattern of each result, and conversions between layouts."""

import copy
import io
import json
import pickle

import numpy as np
import pytest
import torch

import sparsa
from support.known_answers import check, diagonal, tensor
from support.operands import LAYOUTS, assert_close, every_layout
from support.samples import example


@every_layout
def test_which_layout_and_pattern_a_result_has(layout):
    a, other, x = example(layout), example("csc", 1), np.ones((6, 12))
    keepers = [a.sin(), 2 * a, a * x, a + a, a * a, a.softmax(0), a[:], a.reshape(6, 12)]
    keepers += [sparsa.sparse_mask(other, a), sparsa.sampled_matmul(x[:, :6], x, a), sum([a, a])]
    keepers += [(a * np.ones((2, 1, 1))).sum(0), a + example(layout)]
    assert all(result.pattern is a.pattern for result in keepers)
    assert a.T.layout == {"csr": "csc", "csc": "csr", "bsr": "bsc", "bsc": "bsr"}.get(layout, "coo")
    assert a.T.T.pattern == a.pattern
    inherited = layout if layout in ("csr", "csc") else "coo"
    matrices = [a + other, a * other, a @ other.T, a[1:], a.tril(), a.reshape(12, 6), a.prune(0.5)]
    matrices += [sparsa.cat([a, other]), sparsa.kron(a, other), a.extend(other), a[[0, 0]]]
    assert {result.layout for result in matrices} == {inherited}
    assert {result.layout for result in (a[0], a[None], a.diagonal(), sparsa.stack([a, a]))} == {
        "coo"
    }
    assert (a + other).pattern is (a + other).pattern


def test_when_a_result_is_dense():
    cube, hybrid = sparsa.stack([example("csr")] * 2), example("coo", dense=(2,))
    sparse = [cube.sum(0), cube.amax(1, True), hybrid.sum(2), cube[0, 0], hybrid[0], hybrid[..., 0]]
    dense = [cube.sum((0, 1)), cube.logsumexp(0), hybrid.sum(0), hybrid[0, 0], hybrid[0, 0, [1]]]
    assert all(isinstance(result, sparsa.SparseTensor) for result in sparse)
    assert all(isinstance(result, np.ndarray) for result in dense)


@every_layout
def test_gradients_pass_through_layout_conversions(layout):
    a, x = diagonal([4, 6], layout), tensor([2, -1])
    assert a.to_sparse(layout=layout) is a
    chained = a
    for other in LAYOUTS:
        chained = chained.to_sparse(layout=other)
        check((a.to_sparse(layout=other) @ x).sum(), 2, (a, [2, -1]))
    check((chained @ x).sum(), 2, (a, [2, -1]))


D = torch.tensor([[2.0, 0, -1], [0, 0, 0], [4, 3, 0]])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_equals_its_name_and_pytorchs_constant(layout):
    a = sparsa.to_sparse(D, layout=layout)
    for found in (a.layout, a.pattern.layout):
        for other in LAYOUTS:
            for spelling in (other, getattr(torch, f"sparse_{other}")):
                answers = [found == spelling, spelling == found, found in [spelling]]
                assert [*answers, not found != spelling] == [other == layout] * 4  # noqa: SIM202
        assert found != torch.strided and {layout: 1}[found] == 1
    assert a.to_sparse(layout=a.layout) is a and json.dumps(a.layout) == f'"{layout}"'
    assert type(pickle.loads(pickle.dumps(a.layout))) is type(copy.deepcopy(a.layout)) is str
    file = io.BytesIO()
    torch.save(a.layout, file)
    assert torch.load(io.BytesIO(file.getvalue())) == layout

    def f(a):
        return (
            a.values() * (a.layout == "csr") + (a.layout == torch.sparse_coo) + (a.layout != "bsr")
        )

    assert_close(torch.compile(f, backend="eager", fullgraph=True)(a), f(a))
