"""The layers of the Python package: which module may import which."""

import ast
from pathlib import Path

import sparsa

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
    {"jax", "torch"},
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
            lazy = {"sparsa.jax", "sparsa.torch", "sparsa.pyg"}
            assert {n for n in names if n.startswith("sparsa")} <= lazy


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
