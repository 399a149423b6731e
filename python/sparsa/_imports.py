"""Waiting for another library to be imported, without importing it."""

from __future__ import annotations

import importlib.abc
import sys
from collections.abc import Callable
from typing import Any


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
