"""Sparse samples in a `DataLoader`."""

import multiprocessing

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, default_collate

import sparsa
from operands import LAYOUTS, assert_close
from test_modules import random

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork()")


def samples(array):
    return [sparsa.coo_tensor([1], array([7.0]), (3,)), sparsa.coo_tensor([0, 2], array([1.0, 0]))]


def check(batch):
    assert batch.shape == (2, 3) and batch.indices().tolist() == [[0, 1, 1], [1, 0, 2]]
    assert isinstance(batch.values(), torch.Tensor) and batch.values().tolist() == [7, 1, 0]


@pytest.mark.parametrize(
    ("start", "workers", "array"),
    [
        (None, 0, torch.tensor),
        (None, 0, np.array),
        ("fork", 2, torch.tensor),
        ("fork", 1, np.array),
        ("spawn", 1, torch.tensor),
        ("spawn", 1, np.array),
    ],
)
def test_samples_with_different_counts_make_a_batch(start, workers, array):
    if start not in (None, *multiprocessing.get_all_start_methods()):
        pytest.skip(f"this system cannot {start}")
    options = {"num_workers": workers, "multiprocessing_context": start}
    batches = list(DataLoader(2 * samples(array), batch_size=2, **options))
    assert len(batches) == 2
    for batch in batches:
        check(batch)


def test_samples_may_be_nested():
    batch = default_collate([{"x": (sample, k)} for k, sample in enumerate(samples(torch.tensor))])
    check(batch["x"][0])
    assert batch["x"][1].tolist() == [0, 1]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_matrices_of_every_layout_and_empty_ones(layout):
    matrices = [random(layout, 1), random(layout, 2).prune(1), random(layout, 3)]
    assert_close(default_collate(matrices), torch.stack([matrix.to_dense() for matrix in matrices]))


def test_samples_of_different_shapes_are_refused():
    with pytest.raises(ValueError, match="stack"):
        default_collate([sparsa.eye(2), sparsa.eye(3)])
