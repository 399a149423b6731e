"""The public names and signatures. `stored/api.txt` may only gain lines and optional arguments."""

import importlib.util
import inspect
import io
import pickle
import pickletools

import pytest
import torch

import sparsa
from sparsa.torch import SparseLinear
from support import STORED

MODULES = (sparsa, sparsa.linalg, sparsa.torch, sparsa.pyg)
# The oldest supported Python has no JAX.
HAS_LINEAX = importlib.util.find_spec("lineax") is not None
MODULES += (sparsa.jax,) if HAS_LINEAX else ()


def members(kind):
    """What a class of ours defines, apart from the methods that it overrides for `nn.Module`."""
    own = [base for base in kind.__mro__ if base.__module__.startswith("sparsa")]
    names = {name for base in own for name in [*vars(base), *inspect.get_annotations(base)]}
    names -= {"extra_repr", "state_dict"}
    calls = ("__call__", "__getitem__", "__matmul__")
    return sorted(name for name in names if name[0] != "_" or name in calls)


def public():
    for module in MODULES:
        for name in module.__all__:
            item, path = getattr(module, name), f"{module.__name__}.{name}"
            yield path, item
            for member in members(item) if isinstance(item, type) else ():
                yield f"{path}.{member}", getattr(item, member, None)


def signature(item):
    if not callable(item):
        return ""
    parameters = inspect.signature(item).parameters.values()
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))


def test_the_public_names_and_signatures_are_those_released():
    found = [path + signature(item) for path, item in public()]
    released = (STORED / "api.txt").read_text().splitlines()
    assert found == [line for line in released if HAS_LINEAX or not line.startswith("sparsa.jax.")]


@pytest.mark.parametrize("module", MODULES)
def test_no_name_is_public_by_accident(module):
    assert {name for name in dir(module) if name[0] != "_"} <= {
        *module.__all__,
        "jax",
        "torch",
        "pyg",
    }


def test_everything_public_has_a_docstring():
    documented = [(path, item) for path, item in public() if path[-2:] != "__" and item is not None]
    assert [path for path, item in documented if not item.__doc__] == []


def test_new_pickles_name_only_public_paths_of_ours():
    layer, a = SparseLinear(3, 2, density=0.5), sparsa.eye(2, dtype=torch.float32)
    layer.weight.propose(4)
    items = [a, sparsa.Assembly([[1, 0]]), layer, sparsa.linalg.factorize(a)]
    items += [sparsa.linalg.slogdet(a), sparsa.matmul, sparsa.linalg.solve]
    codes = pickletools.genops(pickle.dumps(items, 2))
    named = {text.replace(" ", ".") for code, text, _ in codes if code.name == "GLOBAL"}
    assert {name for name in named if name.startswith("sparsa")} <= dict(public()).keys()
    file = io.BytesIO()
    torch.save(items[:2], file)
    file.seek(0)
    assert torch.load(file)[0].pattern == a.pattern
