"""One module for each library, run by `workers.py`, and here the operands that all of them use.

A module has a function for each work, which sets up a case and returns the call to time. That call
returns a list of arrays, or an object that the module's `arrays` turns into one.
"""

import math

import numpy as np
import scipy.sparse

Matrix = scipy.sparse.csr_array
HEADS = 8


def aligned(*shape: int) -> np.ndarray:
    """An empty float32 array that starts on a cache line, as PyTorch's do."""
    memory = np.empty(math.prod(shape) + 16, np.float32)
    return memory[-memory.ctypes.data % 64 // 4 :][: math.prod(shape)].reshape(shape)


def dense(*shape: int, seed: int = 0) -> np.ndarray:
    """Numbers in [-1, 1) that are the same in every process. A large array repeats them."""
    array = aligned(*shape)
    numbers = 2 * np.random.default_rng(seed).random(min(array.size, 1_000_003), np.float32) - 1
    for part in np.split(array.reshape(-1), range(len(numbers), array.size, len(numbers))):
        part[:] = numbers[: len(part)]
    return array


def columns(rows: int, width: int, seed: int = 0) -> np.ndarray:
    """The dense operand of a product, which is a vector at width 1."""
    return dense(rows, seed=seed) if width == 1 else dense(rows, width, seed=seed)


def pruned_weight(outputs: int, inputs: int, sparsity: float, seed: int = 0) -> np.ndarray:
    """A layer's weight, with that fraction of zeros in random places."""
    weight = dense(outputs, inputs, seed=seed)
    weight *= np.random.default_rng([seed, 1]).random(weight.shape, np.float32) >= sparsity
    weight /= inputs**0.5
    return weight


def triplets(a: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """The coordinates and values of a matrix, in random order."""
    coo, order = a.tocoo(), np.random.default_rng(0).permutation(a.nnz)
    return np.stack([coo.row[order], coo.col[order]]), coo.data[order]
