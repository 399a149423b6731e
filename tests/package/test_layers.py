"""The shape of the Python package: who imports whom, and where private names may stand."""

import ast
import re
from pathlib import Path

import pytest

import sparsa
from support.fresh import run_fresh

ROOT = Path(sparsa.__file__).parent
FILES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts): path
    for path in ROOT.rglob("*.py")
}
# From the bottom up. A module imports from its own layer and from those before it.
LAYERS = [
    {"_core", "_errors", "_imports", "_pickling"},
    {"_backends"},
    {"_arguments"},
    {"_engine", "_caches"},
    {"_tensor"},
    {"_interop", "_autodiff", "linalg"},
    {"torch"},
    {"pyg"},
    {"__init__"},
]


def imports_of(module):
    """Every module of ours that it names in an import, also inside functions."""
    for node in ast.walk(ast.parse(FILES[module].read_text())):
        if isinstance(node, ast.ImportFrom) and node.level:
            base = ".".join([*module.split(".")[: -node.level], *filter(None, [node.module])])
            for alias in node.names:
                inner = f"{base}.{alias.name}"
                options = [inner, f"{inner}.__init__", base, f"{base}.__init__"]
                yield (
                    inner
                    if inner == "sparsa._core"
                    else next((name for name in options if name in FILES), base)
                )
        elif isinstance(node, (ast.Import, ast.ImportFrom)):
            names = [getattr(node, "module", None) or alias.name for alias in node.names]
            # The package loads these when they are asked for, and they import the rest.
            assert {n for n in names if n.startswith("sparsa")} <= {"sparsa.torch", "sparsa.pyg"}


GRAPH = {module: set(imports_of(module)) for module in FILES}


def test_no_module_imports_from_a_higher_layer():
    height = {name: k for k, layer in enumerate(LAYERS) for name in layer}
    upward = [
        (module, target)
        for module, targets in GRAPH.items()
        for target in targets
        if height[target.split(".")[1]] > height[module.split(".")[1]]
    ]
    assert upward == []


def test_no_import_circle_has_more_than_three_modules():
    def reached(module):
        found, waiting = set(), [module]
        while waiting:
            new = GRAPH.get(waiting.pop(), set()) - found
            found |= new
            waiting += new
        return found

    reach = {module: reached(module) for module in GRAPH}
    circles = [{other for other in reach[m] if m in reach.get(other, ())} for m in GRAPH]
    assert [circle for circle in circles if len(circle) > 3] == []


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_the_private_names_of_a_framework_are_in_one_module(framework):
    private = re.compile(
        rf"(?<![\w.]){framework}(\.[a-z]\w*)*\._(?!_)|^from {framework}\S* import _", re.M
    )
    assert [module for module, path in FILES.items() if private.search(path.read_text())] == [
        f"sparsa._backends.{framework}.private"
    ]


def test_a_release_that_lacks_a_private_name_says_so_and_numpy_still_works():
    script = """
    del torch._C._len_torch_dispatch_stack
    import sparsa

    assert (sparsa.eye(2) @ [1.0, 2]).tolist() == [1, 2]
    try:
        sparsa.to_sparse(torch.eye(2))
    except ImportError as error:
        print(error)
    """
    assert "`torch._C._len_torch_dispatch_stack`, which torch" in run_fresh(script, imports="torch")
