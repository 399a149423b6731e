"""Random operands, and their dense twins: equal dense tensors that are built without Sparsa."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch

import sparsa

BACKENDS = ("numpy", "torch", "jax")
LAYOUTS = ("coo", "csr", "csc", "bsr", "bsc")
BLOCK = (2, 3)
N, M = "n", "m"
SMALL = {N: 6, M: 6 * 2}
HUGE = {N: 600_000, M: 1_200_000}

every_layout = pytest.mark.parametrize("layout", LAYOUTS)
every_backend = pytest.mark.parametrize("backend", BACKENDS)


@dataclass(frozen=True)
class Dense:
    shape: tuple
    positive: bool = False


@dataclass(frozen=True)
class Sparse:
    """`shape` is the pattern's. Two operands with one `seed` and shape get equal patterns."""

    shape: tuple
    batch: tuple = ()
    dense: tuple = ()
    positive: bool = False
    seed: int | None = None


def sized(shape, sizes):
    return tuple(sizes.get(size, size) for size in shape)


def positions(mask, layout, block):
    """The coordinates that a layout stores for a mask, in the order of its values."""
    if layout == "coo":
        return np.argwhere(mask).T
    height, width = block
    blocks = mask.reshape(mask.shape[0] // height, height, -1, width).any((1, 3))
    corners = np.argwhere(blocks.T)[:, ::-1] if layout[2] == "c" else np.argwhere(blocks)
    inside = np.argwhere(np.ones(block))
    return (corners[:, None] * block + inside).reshape(-1, 2).T


def numbers(rng, shape, dtype, positive):
    """Distinct numbers that keep away from the kinks and poles at 0 and 1."""

    def part():
        signs = 1 if positive else rng.choice([-1, 1], shape)
        return np.asarray(rng.uniform(0.1, 0.9, shape) * signs)

    return part() + 1j * part() if np.dtype(dtype).kind == "c" else part()


class Operand:
    """The values of an operand, and how to make it and its dense twin from any such values."""

    def __init__(self, spec, layout, rng, sizes=SMALL, dtype=np.float64):
        self.spec = spec = replace(spec, shape=sized(spec.shape, sizes))
        self.template = None
        shape = spec.shape
        if isinstance(spec, Sparse):
            self._make_pattern(
                layout, rng if spec.seed is None else np.random.default_rng(spec.seed)
            )
            shape = (*spec.batch, *self.template.values().shape, *spec.dense)
        self.values = numbers(rng, shape, dtype, spec.positive).astype(dtype)

    def _make_pattern(self, layout, rng):
        shape = self.spec.shape
        # At the huge sizes the entries lie in the first corner.
        corner = tuple(min(size, SMALL[M]) for size in shape)
        layout = layout if len(shape) == 2 else "coo"
        block = tuple(
            b if layout[0] == "b" and size % b == 0 else 1
            for size, b in zip(shape, BLOCK, strict=False)
        )
        mask = rng.random(corner) < (0.15 if layout[0] == "b" else 0.4)
        if mask.size and len(shape) > 1 and shape[0] > 2:
            mask[2:4] = False
        mask.flat[1:2] = True
        self.indices = positions(mask, layout, block)
        options = {"blocksize": block} if layout[0] == "b" else {}
        ones = sparsa.coo_tensor(self.indices, np.ones(self.indices.shape[1]), shape)
        self.template = ones.to_sparse(layout=layout, **options)

    def ours(self, values):
        if self.template is None:
            return values
        return self.template.with_values(values, batch_dims=len(self.spec.batch))

    def twin(self, values):
        """The dense PyTorch tensor that equals `ours(values)`."""
        if self.template is None:
            return values
        batch, shape, dense = self.spec.batch, self.spec.shape, self.spec.dense
        count = self.indices.shape[1]
        places = np.zeros((int(np.prod(shape)), count))
        places[np.ravel_multi_index(self.indices, shape) if count else [], np.arange(count)] = 1
        flat = values.reshape(int(np.prod(batch)), count, int(np.prod(dense)))
        return (torch.tensor(places, dtype=values.dtype) @ flat).reshape(*batch, *shape, *dense)

    def stored(self):
        return self.twin(torch.ones(self.values.shape, dtype=torch.float64)) != 0


def densified(result):
    return result.to_dense() if isinstance(result, sparsa.SparseTensor) else result


def assert_close(found, expected, tolerance=1e-9, note=""):
    """Compares trees of arrays of any framework."""
    if isinstance(expected, (tuple, list)) and isinstance(found, (tuple, list)):
        for pair in zip(found, expected, strict=True):
            assert_close(*pair, tolerance, note)
        return
    found, expected = (
        array.numpy(force=True) if isinstance(array, torch.Tensor) else np.asarray(array)
        for array in (densified(found), densified(expected))
    )
    assert found.shape == expected.shape, note
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance, err_msg=note)
