"""Sparse solves for lineax, optimistix and diffrax. It needs the `lineax` extra."""

from .. import _imports
from . import _hooks
from ._solver import LinearSolver

__all__ = ["LinearSolver"]

_imports.publish(__name__)
_hooks.install()
