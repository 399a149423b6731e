"""PyTorch's `flex_attention`, compiled. On a CPU it has no backward pass."""

from functools import partial

import torch
from timing import Run
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from .autograd import LENGTH, sequence_operands, stepping

compiled = torch.compile(flex_attention, dynamic=False, fullgraph=True)


def _window(block: int, left: int, right: int, train: bool) -> Run:
    def allowed(
        batch: object, head: object, query: torch.Tensor, key: torch.Tensor
    ) -> torch.Tensor:
        return (query - key <= left) & (key - query <= right)

    mask = create_block_mask(allowed, None, None, LENGTH, LENGTH, "cpu", BLOCK_SIZE=block)
    return stepping(partial(compiled, block_mask=mask), *sequence_operands(), train=train)


# On windows this narrow, both are faster than the default block size of 128.
window_64, window_32 = partial(_window, 64), partial(_window, 32)
