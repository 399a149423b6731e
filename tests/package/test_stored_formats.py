"""What earlier releases stored still opens, and damaged state is refused.

The samples in `tests/stored` never change.
"""

import pickle

import numpy as np
import pytest
import safetensors.torch
import torch

import sparsa
from sparsa.torch import SparseLinear, SparseParameter
from support import STORED
from support.operands import LAYOUTS, assert_close

DENSE = [[0, 2, 0], [-3, 0, 5]]


@pytest.mark.parametrize("path", sorted(STORED.glob("matrix-*")), ids=lambda path: path.name)
def test_a_text_file_opens(path):
    expected = sparsa.coo_tensor([[0, 1, 1], [2, 0, 3]], [0.5, -1e300, 1234.0], (3, 5))
    assert sparsa.load(path).equal(expected)


def test_a_pickle_of_tensors_opens():
    tensors = pickle.loads((STORED / "tensors-1.pickle").read_bytes())
    assert [a.layout for a in tensors] == list(LAYOUTS)
    assert [a.to_dense().tolist() for a in tensors] == [DENSE] * 5


def test_torch_load_needs_no_options_for_tensors_patterns_and_assemblies():
    stored = torch.load(STORED / "objects-1.pt")
    assert [a.layout for a in stored["tensors"]] == list(LAYOUTS)
    assert [a.to_dense().tolist() for a in stored["tensors"]] == [DENSE] * 5
    assert stored["pattern"] is stored["tensors"][0].pattern
    assert stored["batch"].to_dense().tolist() == [DENSE] * 2
    assert stored["empty"].shape == (0, 3)
    assert stored["huge"].indices().tolist() == [[2**40]]
    assert stored["assembly"]([4.0, -3, 2, 1]).to_dense().tolist() == DENSE


def test_a_whole_module_and_its_state_open():
    stored = torch.load(STORED / "modules-1.pt", weights_only=False)
    layer, fresh, x = stored["layer"], SparseLinear(3, 2, density=1), torch.tensor([1.0, 2, 3])
    fresh.load_state_dict(stored["state"])
    assert_close([layer(x), fresh(x), stored["parameter"]() @ x], [[5, 13], [5, 13], [4, 12]])
    assert_close(stored["factors"].solve(np.array([2.0, 8])), [1, 2])
    # The layer was saved between `propose` and `rewire`.
    layer(x).sum().backward()
    assert layer.weight.rewire(1, None) == 1
    assert layer.weight().indices().tolist() == [[0, 1, 1], [2, 0, 2]]


@pytest.mark.parametrize("name", ["layers-1", "layers-torch-1"])
def test_checkpoints_are_shared_with_rust(name):
    """`save_tree` wrote the first and PyTorch the second. The tests of `load_tree` read both."""
    layers = [SparseLinear(4, 2, density=1), SparseLinear(2, 1, bias=False, density=1)]
    model = torch.nn.Sequential(layers[0], torch.nn.ReLU(), layers[1])
    stored = safetensors.torch.load_file(STORED / f"{name}.safetensors")
    model.load_state_dict(stored)
    assert model(torch.ones(4)).tolist() == [-8]
    torch.testing.assert_close(dict(model.state_dict()), stored, rtol=0, atol=0)


def test_factorizations_and_assemblies_open_with_their_settings():
    stored = torch.load(STORED / "objects-2.pt")
    assert_close(stored["factors"].solve(torch.tensor([2.0, 8])), [1, 2])
    assert stored["singular"].logdet().isnan()
    assert stored["assembly"](np.ones((2, 2, 2))).diagonal().values().tolist() == [1, 2, 1]


@pytest.mark.parametrize(
    "item",
    [sparsa.eye(2), sparsa.eye(2).pattern, sparsa.Assembly([[0]]), SparseParameter(sparsa.eye(2))],
    ids=lambda item: type(item).__name__,
)
def test_a_later_or_damaged_state_is_refused(item):
    kind, state = type(item), item.__getstate__()
    with pytest.raises(ValueError, match=f"{kind.__name__}: the stored format version is 2"):
        kind.__new__(kind).__setstate__({**state, "version": 2})
    for field in state:
        for damaged in ({**state, field: None}, {k: state[k] for k in state if k != field}):
            with pytest.raises((ValueError, TypeError), match=f"{kind.__name__}: "):
                kind.__new__(kind).__setstate__(damaged)


def test_a_truncated_pickle_is_refused():
    whole = pickle.dumps(sparsa.to_sparse(DENSE, layout="csr"))
    for end in range(len(whole)):
        with pytest.raises((pickle.UnpicklingError, EOFError)):
            pickle.loads(whole[:end])
