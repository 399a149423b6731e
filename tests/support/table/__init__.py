"""The table of operations. Every generic test runs on every entry.

To add an operation, add a call of `op` to the module of its subject.
"""

from support.exhaustive import EXHAUSTIVE
from support.operands import LAYOUTS

from . import (
    attention,
    contractions,
    conversions,
    convolutions,
    edges,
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
    edges,
    linalg,
    convolutions,
)
TABLE = [op for subject in SUBJECTS for op in subject.OPS]


def dealt(op, number):
    """The layouts in which `op` is tested in the mode `number`: by default one, in rotation."""
    layouts = op.layouts
    return layouts if EXHAUSTIVE else [layouts[(TABLE.index(op) + number) % len(layouts)]]


def share_of_the_table(layout):
    """A different fifth of the operations for each layout, since a graph treats layouts alike."""
    ops = [op for op in TABLE if not op.builds_pattern][LAYOUTS.index(layout) :: len(LAYOUTS)]
    return [(op, op.operands(layout)) for op in ops]
