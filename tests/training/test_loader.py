"""Sparse samples in a `DataLoader`."""

import copy
import multiprocessing
import pickle

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, StackDataset, Subset, default_collate

import sparsa
from support.operands import LAYOUTS, assert_close
from support.training import random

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


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("workers", [0, 1])
def test_the_rows_of_a_tensor_are_fetched_in_one_step(layout, workers, monkeypatch):
    a, order, index = random(layout, 1), [3, 0, 3, 1], sparsa.SparseTensor.__getitem__
    expected = sparsa.stack([a[row] for row in order])

    def only_batches(self, key):
        assert not isinstance(key, int)
        return index(self, key)

    monkeypatch.setattr(sparsa.SparseTensor, "__getitem__", only_batches)
    dataset = Subset(StackDataset(a, torch.arange(len(a))), order)
    ((batch, labels),) = DataLoader(dataset, batch_size=4, num_workers=workers)
    assert batch.pattern == expected.pattern and labels.tolist() == order
    assert_close(batch, expected.to_dense())


@pytest.mark.parametrize(
    "use",
    [
        torch.stack,
        sparsa.stack,
        lambda rows: sparsa.stack([row * 1 for row in rows]),
        lambda rows: sparsa.stack(pickle.loads(pickle.dumps(rows))),
        lambda rows: sparsa.stack(copy.deepcopy(rows)),
        lambda rows: default_collate([rows[0].clone(), rows[1]]),
        lambda rows: default_collate(sorted(rows, key=len)),
    ],
)
def test_another_collation_gets_a_list_of_rows(use):
    a = random("csr", 2)
    (batch,) = DataLoader(a, batch_sampler=[[2, 0]], collate_fn=use)
    assert type(batch) is sparsa.SparseTensor
    assert_close(batch, a.to_dense()[[2, 0]])


def test_the_elements_of_a_vector_and_the_members_of_a_batch_are_samples_too():
    a = random("csr", 3)
    heads = a.with_values(torch.stack([a.values(), -a.values()]), batch_dims=1)
    for dataset in (a[0], heads):
        assert_close(next(iter(DataLoader(dataset, batch_size=2))), dataset.to_dense()[:2])
