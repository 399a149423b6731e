"""The table on CUDA. It is collected only where there is a device."""

import pytest

from operands import LAYOUTS
from test_table import BATCHED_MODES, FIRST_ORDER, compare, every_op, prepared


@every_op
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_table_on_cuda(op, layout):
    _, dense, oracle, values = prepared(op, layout)

    def on_cuda(*values):
        result = dense(*[value.cuda() for value in values])
        assert result.is_cuda
        return result.cpu()

    compare(
        FIRST_ORDER if op.reads_values else FIRST_ORDER | BATCHED_MODES, on_cuda, oracle, values
    )
