"""The table of operations. Every generic test runs on every entry.

To add an operation, add a call of `op` to the module of its subject.
"""

import os

from support.operands import LAYOUTS

from . import (
    attention,
    contractions,
    conversions,
    elementwise,
    indexing,
    linalg,
    products,
    reductions,
    selection,
    shapes,
)

SUBJECTS = (
    conversions,
    indexing,
    shapes,
    elementwise,
    selection,
    reductions,
    products,
    attention,
    contractions,
    linalg,
)
TABLE = [op for subject in SUBJECTS for op in subject.OPS]
EXHAUSTIVE = bool(os.environ.get("SPARSA_EXHAUSTIVE"))
"""Whether to run every combination of operation, layout and mode, and not a sample."""


def share_of_the_table(layout):
    """A different fifth of the operations for each layout, since a graph treats layouts alike."""
    ops = [op for op in TABLE if not op.builds_pattern][LAYOUTS.index(layout) :: len(LAYOUTS)]
    return [(op, op.operands(layout)) for op in ops]
