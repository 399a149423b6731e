"""The table on CUDA, by both paths. It is collected only where there is a device."""

import pytest
import torch

from sparsa._backends.torch import kernel
from support.torch_modes import BATCHED_MODES, FIRST_ORDER, compare, every_case, prepared


@every_case
@pytest.mark.parametrize("triton", [False, True])
def test_the_table_on_cuda(op, layout, triton, monkeypatch):
    monkeypatch.setattr(kernel, "TRITON", triton)
    _, dense, oracle, values = prepared(op, layout)

    def on_cuda(*values):
        result = dense(*[value.cuda() for value in values])
        assert result.is_cuda
        return result.cpu()

    compare(
        FIRST_ORDER if op.reads_values else FIRST_ORDER | BATCHED_MODES, on_cuda, oracle, values
    )


@pytest.mark.parametrize("name", ["product", "mean", "amax", "sampled", "softmax"])
def test_the_kernels_never_wait_for_the_device(name, monkeypatch):
    from devices.test_triton import STEPS, operands, step

    monkeypatch.setattr(kernel, "TRITON", True)
    given = operands(torch.float32, "cuda")
    first = step(STEPS[name], *given)
    torch.cuda.set_sync_debug_mode("error")
    try:
        second = step(STEPS[name], *given)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(map(torch.equal, first, second))
