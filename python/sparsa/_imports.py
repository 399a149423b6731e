"""What happens on import: ours, and that of the frameworks, which we wait for and never cause."""

from __future__ import annotations

import importlib.abc
import re
import sys
from collections.abc import Callable
from typing import Any

OLDEST = {"torch": (2, 9), "jax": (0, 10)}
"""The oldest release of each framework that has been tested.

PyTorch 2.6 drops a reference in each call of `private.frame_hook`, which ends in a crash.
"""


def publish(module: str) -> None:
    """Makes `module` the home of what it exports, so that no pickle names a private module."""
    names = vars(sys.modules[module])
    for name in names["__all__"]:
        if callable(names[name]):
            names[name].__module__ = module


def is_supported(framework: str) -> bool:
    version = getattr(sys.modules[framework], "__version__", "")
    return tuple(map(int, re.findall(r"\d+", version)[:2])) >= OLDEST[framework]


def require_supported(framework: str) -> None:
    """The derivative rules rest on private interfaces, so an older release could be wrong."""
    if not is_supported(framework):
        raise ImportError(
            f"Sparsa needs {framework} {'.'.join(map(str, OLDEST[framework]))} or later, but "
            f"{sys.modules[framework].__version__} is installed"
        )


def when_imported(module: str, action: Callable[[], None]) -> None:
    """Runs `action` once `module` has been imported, which may be now."""
    if sys.modules.get(module) is not None:
        action()
    else:
        sys.meta_path.insert(0, _Watcher(module, action))


class _Watcher(importlib.abc.MetaPathFinder):
    def __init__(self, module: str, action: Callable[[], None]) -> None:
        self.module, self.action = module, action

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name != self.module:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in later)
        spec: Any = next((spec for spec in specs if spec is not None), None)
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        # A look for the module need not be followed by its import, and a loader may serve others.
        def execute_then_act(module: Any) -> None:
            execute(module)
            if module.__name__ == name and self in sys.meta_path:
                sys.meta_path.remove(self)
                self.action()

        spec.loader.exec_module = execute_then_act
        return spec
