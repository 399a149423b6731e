"""KLU on a batch of matrices with one pattern, through klujax under `jit`."""

import jax
import klujax
import numpy as np
from timing import Run

from . import Matrix, systems


def batch(a: Matrix, values: np.ndarray) -> Run:
    b, entries = np.tile(systems.right_hand_side(a), (len(values), 1)), a.tocoo()
    solve = jax.jit(lambda own: klujax.solve(entries.row, entries.col, own, b))
    return systems.with_new_values(values, lambda own: solve(own).block_until_ready())
