"""The classes of accelerated layers. Each runs PyG's own `forward`, with a proxy as `self`."""

from __future__ import annotations

import functools
import inspect
import logging
from typing import Any, ClassVar

from torch_geometric import nn

from .._backends.base import is_compiling
from .._pickling import pickled, unpickled
from ._fallback import call_fallback
from ._features import prepared
from ._proxy import LayerProxy

_LOG = logging.getLogger("sparsa")
_COVERED = """
    APPNP ChebConv GATConv GATv2Conv GCNConv GINConv GraphConv LGConv SAGEConv SGConv
    TransformerConv
"""


class Accelerated:
    """The first base class of an accelerated layer. The second is the PyG layer, `_original`."""

    _original: ClassVar[Any]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._as_original("__init__", *args, **kwargs)

    def __repr__(self) -> str:
        return "accelerated " + super().__repr__()

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        state = self._original.__getstate__(self)
        # PyG may have bound its `propagate` to the layer, which a pickle would do by name.
        state.pop("propagate", None)
        return _unpickled, (self._original,), pickled(module=state)

    def __setstate__(self, state: object) -> None:
        (module,) = unpickled(self._original.__name__, state, module=dict)
        self._as_original("__setstate__", module)

    def _as_original(self, method: str, *args: Any, **kwargs: Any) -> None:
        """Calls a method with PyG's class restored, since PyG generates code for `type(self)`."""
        ours, self.__class__ = type(self), self._original
        getattr(self, method)(*args, **kwargs)
        self.__class__ = ours


def _accelerated(original: Any) -> Any:
    names = tuple(inspect.signature(original.forward).parameters)[3:]

    @functools.wraps(original.forward)
    def forward(self: Any, x: Any, edge_index: Any, *args: Any, **kwargs: Any) -> Any:
        others = {**dict(zip(names[: len(args)], args[: len(names)], strict=True)), **kwargs}
        reason = call_fallback(self, x, edge_index, others)
        if reason is None:
            x = prepared(self, x)
            proxy = LayerProxy(self, x, edge_index)
            return original.forward(proxy, x, proxy.edges, *args, **kwargs)
        if not is_compiling():
            _LOG.debug("a call of %s is left to PyG: %s", original.__name__, reason)
        return original.forward(self, x, edge_index, *args, **kwargs)

    members = {"forward": forward, "_original": original, "__doc__": original.__doc__}
    return type(original.__name__, (Accelerated, original), members)


ACCELERATED = {getattr(nn, name): _accelerated(getattr(nn, name)) for name in _COVERED.split()}
"""The accelerated class for each supported PyG class."""


def _unpickled(original: Any) -> Any:
    """Creates an empty layer. Pickles refer to this function, so its name must never change."""
    return object.__new__(ACCELERATED[original])


_unpickled.__module__ = "sparsa.pyg"
