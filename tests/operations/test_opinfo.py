"""Every operation that PyTorch's own test database marks as sparse, on that database's samples."""

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db

import sparsa
from support.operands import LAYOUTS, densified

FLAGS = ("", "_csr", "_csc", "_bsr", "_bsc")
SPARSE = [op for op in op_db if any(getattr(op, f"supports_sparse{flag}") for flag in FLAGS)]


def converted(x, layout):
    return sparsa.to_sparse(x, layout=layout if x.ndim == 2 else "coo")


def test_the_database_still_marks_what_it_did():
    assert {"nan_to_num", "masked.amax", "mul", "to_sparse"} <= {op.name for op in SPARSE}


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex64, torch.int32], ids=str)
@pytest.mark.parametrize("op", SPARSE, ids=lambda op: f"{op.name} {op.variant_test_name}".strip())
def test_the_samples_give_what_the_dense_twin_gives(op, dtype):
    torch.manual_seed(0)
    samples = op.sample_inputs("cpu", dtype) if dtype in op.supported_dtypes("cpu") else []
    for number, sample in enumerate(samples):
        x = sample.input.masked_fill(torch.rand(sample.input.shape) < 0.4, 0)
        # The database holds the functions as they were when it was imported.
        f = getattr(torch.masked, op.name[7:]) if op.name.startswith("masked.") else op.op
        a = converted(x, LAYOUTS[number % len(LAYOUTS)])
        found, expected = (f(input, *sample.args, **sample.kwargs) for input in (a, x))
        if op.name == "randn_like":
            assert (found.pattern, found.shape, found.dtype) == (a.pattern, x.shape, expected.dtype)
            continue
        torch.testing.assert_close(densified(found), expected.to_dense(), equal_nan=True)
        is_smooth = dtype == torch.float64 and x.isfinite().all()
        if is_smooth and op.supports_autograd and expected.is_floating_point():
            leaves = [a.requires_grad_(), x.requires_grad_()]
            results = [f(leaf, *sample.args, **sample.kwargs).to_dense() for leaf in leaves]
            if results[1].requires_grad:
                ours, theirs = (
                    torch.autograd.grad(result.nan_to_num(0, 0, 0).sum(), [leaf])[0]
                    for result, leaf in zip(results, leaves, strict=True)
                )
                torch.testing.assert_close(
                    ours.values(), sparsa.sparse_mask(theirs, a).values(), equal_nan=True
                )
