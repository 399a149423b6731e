"""Every operation of the table, in every layout and mode of PyTorch, against its dense oracle."""

import numpy as np
import pytest
import torch
from torch import func

import sparsa
from support.exhaustive import EXHAUSTIVE
from support.operands import HUGE, LAYOUTS, assert_close, densified
from support.table import TABLE, dealt
from support.torch_modes import (
    BATCHED_MODES,
    FIRST_ORDER,
    MODES,
    compare,
    every_case,
    grads,
    in_each_layout,
    leaves,
    prepared,
)


@every_case
def test_every_mode(op, layout):
    """Every layout gets the basic modes and `vmap`. The other modes combine the same rules, so by
    default each operation gets each of them in one layout."""
    _, dense, oracle, values = prepared(op, layout)
    modes = MODES if op.reads_values else MODES | BATCHED_MODES
    chosen = {
        name: mode
        for number, (name, mode) in enumerate(modes.items())
        if name in (*FIRST_ORDER, "vmap") or layout in dealt(op, number)
    }
    compare(chosen, dense, oracle, values)
    if op.reads_values:
        with pytest.raises(ValueError, match="sparse_mask"):
            BATCHED_MODES["vmap"](dense, values)


@in_each_layout(TABLE, 1 if EXHAUSTIVE else 2)
def test_finite_differences_with_sparse_inputs_and_outputs(op, layout):
    inputs = [operand.ours(torch.tensor(operand.values)) for operand in op.operands(layout)]
    assert sparsa.gradcheck(op.ours, inputs)


@pytest.mark.filterwarnings("error:jacobian", "ignore:There is a performance drop")
@pytest.mark.parametrize("op", [op for op in TABLE if not op.reads_values], ids=lambda op: op.name)
def test_a_detected_pattern_holds_the_whole_jacobian(op):
    _, dense, oracle, values = prepared(op, LAYOUTS[len(op.name) % len(LAYOUTS)])
    for place in range(len(values)):
        J = sparsa.jacobian(dense, place)
        J(*[value.flip(0) if value.ndim else value for value in values])
        pattern = J.pattern
        assert_close(J(*values).to_dense(), func.jacrev(oracle, place)(*values))
        assert J.pattern is pattern


@every_case
def test_numpy(op, layout):
    ours, _, oracle, values = prepared(op, layout)
    result = densified(ours(*[value.numpy() for value in values]))
    assert isinstance(result, (np.ndarray, np.generic))
    assert_close(result, oracle(*values))


@every_case
def test_complex(op, layout):
    _, dense, oracle, values = prepared(op, layout, dtype=np.complex128)
    if op.real_only:
        with pytest.raises(TypeError):
            dense(*values)
    else:
        compare(FIRST_ORDER, dense, oracle, values)


@every_case
def test_narrow_floats_keep_their_type(op, layout):
    _, dense, oracle, values = prepared(op, layout)
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        narrow = [value.to(dtype) for value in values]
        exact = [value.double() for value in narrow]
        inputs, references = leaves(narrow), leaves(exact)
        found, expected = dense(*inputs), oracle(*references)
        assert found.dtype == dtype
        pairs = [(found, expected)]
        pairs += zip(grads(found.sum(), inputs), grads(expected.sum(), references), strict=True)
        for ours, theirs in pairs:
            scale = 1 + theirs.detach().abs().sum() / max(theirs.numel(), 1) ** 0.5
            assert_close(ours.double() / scale, theirs / scale, 8 * torch.finfo(dtype).eps)


@in_each_layout([op for op in TABLE if not op.dense], 1 if EXHAUSTIVE else 2)
def test_a_shape_too_large_to_hold_densely(op, layout):
    ours, _, _, values = prepared(op, layout, sizes=HUGE)

    def f(*values):
        result = ours(*values)
        return result.values() if isinstance(result, sparsa.SparseTensor) else result

    output, tangent = func.jvp(f, tuple(values), tuple(values))
    pulled = func.vjp(f, *values)[1](output)
    assert output.isfinite().all()
    assert_close(
        sum((grad * v).sum() for grad, v in zip(pulled, values, strict=True)),
        (output * tangent).sum(),
    )
