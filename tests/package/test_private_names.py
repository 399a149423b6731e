"""The private names of PyTorch and JAX: where they may stand, and what works without each."""

import ast
import importlib
import json
import os
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import sparsa
from sparsa._errors import MissingInterfaceError
from support import without_names
from support.exhaustive import EXHAUSTIVE

ROOT = Path(sparsa.__file__).parent
SOURCES = {path.relative_to(ROOT).as_posix(): path.read_text() for path in ROOT.rglob("*.py")}


def is_private_module(path, framework):
    return path.startswith(f"_backends/{framework}/private")


def private_names(framework, after=""):
    """The dotted paths that are strings in a framework's private modules, after a regex."""
    text = "".join(text for path, text in SOURCES.items() if is_private_module(path, framework))
    return sorted(set(re.findall(rf'{after}"({framework}(?:\.\w+)+)"', text)))


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_only_the_private_modules_name_private_paths(framework):
    private = re.compile(
        rf"(?<![\w.]){framework}(\.[a-z]\w*)*\._(?!_)|^from {framework}\S* import _", re.M
    )
    found = [path for path, text in SOURCES.items() if private.search(text)]
    assert found and [path for path in found if not is_private_module(path, framework)] == []


def test_only_the_private_modules_use_private_attributes_of_tensors_and_modules():
    nodes = [
        node
        for path, text in SOURCES.items()
        if not is_private_module(path, "torch")
        for node in ast.walk(ast.parse(text))
    ]
    used = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    theirs = {
        name for name in dir(torch.Tensor) + dir(torch.nn.Module()) if re.match("_[^_]", name)
    }
    ours = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    ours |= {x.attr for x in nodes if isinstance(x, ast.Attribute) and isinstance(x.ctx, ast.Store)}
    # These two are in every pickled module, so PyTorch cannot drop them.
    assert used & theirs - ours <= {"_parameters", "_buffers"}


TORCH_NAMES = private_names("torch")
# By default, of the names that have no fallback only two are hidden alone.
SINGLY = private_names("torch", "" if EXHAUSTIVE else r"(?:optional|exists)\(\s*")
SINGLY += ["torch._sync", "torch._add_batch_dim"]
EAGER = [use.__name__ for use in without_names.EAGER]
USES = [
    name for name, use in without_names.USES.items() if EXHAUSTIVE or use not in without_names.SLOW
]


@pytest.fixture(scope="module")
def outcomes():
    """What each use gives without a single name, and in the cases "none" and "all"."""
    cases = {"none": [], "all": TORCH_NAMES, **{name: [name] for name in SINGLY}}
    command = [sys.executable, without_names.__file__, json.dumps([*cases.values()]), *USES]
    # With a GPU, autograd has threads that a forked process would lack.
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    return dict(zip(cases, map(json.loads, done.stdout.splitlines()), strict=True))


@pytest.mark.skipif(sys.platform != "linux", reason="each case needs a forked process")
def test_a_missing_name_of_pytorch_disables_only_the_feature_that_needs_it(outcomes):
    assert len(TORCH_NAMES) > 60 and len(SINGLY) > 30
    refused = {}
    for name, found in outcomes.items():
        refused[name] = {use for use in USES if found[use] != "right"}
        path = r"torch\.\S+" if name == "all" else re.escape(name)
        version = re.escape(torch.__version__)
        message = rf"Sparsa's support for .+ needs `{path}`, which torch {version} lacks"
        for use in refused[name]:
            assert use not in EAGER and re.match(message, found[use]), (name, use, found[use])

    assert refused["torch._sync"] == {"functionalize"}
    assert refused["torch._add_batch_dim"] == {"batched_gradients"}
    # These have a public replacement.
    assert refused["torch._C._are_functorch_transforms_active"] == set()
    assert refused["torch._C._len_torch_dispatch_stack"] == set()
    assert refused["torch._C.TensorBase._is_zerotensor"] == set()


@pytest.mark.parametrize("name", private_names("jax"))
def test_a_missing_name_of_jax_disables_only_the_feature_that_needs_it(name, monkeypatch):
    jax = pytest.importorskip("jax")
    dense = np.array([[1.0, 0], [2, 3]], np.float32)
    a, x = sparsa.to_sparse(dense).to_backend("jax"), jax.numpy.ones(2)
    private, resolve = sys.modules["sparsa._backends.jax.private"], pkgutil.resolve_name
    mesh = jax.sharding.Mesh(jax.devices()[:1], "i")
    sharded = jax.shard_map(lambda x: a @ x, mesh=mesh, in_specs=jax.P("i"), out_specs=jax.P("i"))
    monkeypatch.setattr(pkgutil, "resolve_name", lambda path: resolve(path + "_" * (path == name)))
    try:
        importlib.reload(private)
        assert (a @ x).tolist() == [1, 5]
        assert jax.grad(lambda x: (a @ x).sum())(x).tolist() == [3, 3]
        assert jax.vmap(lambda x: a @ x)(x[None]).tolist() == [[1, 5]]
        if name.endswith("auto_insert_reshard"):
            with pytest.raises(MissingInterfaceError, match=f"shard_map needs `{name}`, which jax"):
                sharded(x)
    finally:
        monkeypatch.undo()
        importlib.reload(private)
