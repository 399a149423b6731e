"""The classes of accelerated modules. Each is a subclass of the module's own, and runs its code."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any, ClassVar

import torch
from torch.nn.utils import parametrize
from torch_geometric.nn import MessagePassing

from .._backends.base import is_compiling
from .._backends.torch import private
from .._pickling import pickled, unpickled
from .._tensor import edges
from .._tensor.tensor import SparseTensor
from ._calls import is_edge_list, is_index, is_real, is_traced, reduction_of
from ._deferred import running
from ._features import has_sparse, prepared
from ._passing import operands_of, pass_messages
from ._protocol import round_of
from ._rebinding import rebound
from ._relations import grouped_forward

Method = Callable[..., Any]
STEPS = ("propagate", "edge_updater")


class Accelerated:
    """The first base class of an accelerated module. The second is its own, `_unaccelerated`."""

    _unaccelerated: ClassVar[Any]
    _is_derived: ClassVar[bool] = False
    """Whether the class is a subclass of an accelerated one, and so may override any method."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._as_original("__init__", *args, **kwargs)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """Hides the new class from the original's bases, which may keep a registry."""
        cls._is_derived = "_unaccelerated" not in vars(cls)

    def __reduce_ex__(self, protocol: Any) -> Any:
        if self._is_derived:
            return super().__reduce_ex__(protocol)
        state = self._unaccelerated.__getstate__(self)
        return _unpickled, (self._unaccelerated,), pickled(module=state)

    def __setstate__(self, state: object) -> None:
        if not self._is_derived:
            (state,) = unpickled(self._unaccelerated.__name__, state, module=object)
        self._as_original("__setstate__", state)

    def _as_original(self, method: str, *args: Any, **kwargs: Any) -> None:
        """Calls a method with the original class, since PyG generates code for `type(self)`."""
        ours, self.__class__ = type(self), self._unaccelerated
        getattr(self, method)(*args, **kwargs)
        self.__class__ = ours
        aggregation = getattr(self, "aggr_module", None)
        for part in () if aggregation is None else aggregation.modules():
            convert(part)


class AcceleratedLayer(Accelerated):
    """The first base class of an accelerated `MessagePassing` layer."""

    _uses_base_propagate = False
    """Whether PyG has chosen `MessagePassing.propagate` over the one that it has generated."""

    def __repr__(self) -> str:
        return "accelerated " + super().__repr__()

    def __setattr__(self, name: str, value: Any) -> None:
        # For an explanation, and after it, PyG binds a `propagate` that would hide ours.
        if name == "propagate" and is_pygs_propagate(self, value):
            name, value = "_uses_base_propagate", value.__func__ is MessagePassing.propagate
        super().__setattr__(name, value)

    def propagate(self: Any, edge_index: Any, *args: Any, **kwargs: Any) -> Any:
        method = (MessagePassing if self._uses_base_propagate else self._unaccelerated).propagate
        if not is_compiling() or SparseTensor in [type(x) for x in operands_of(kwargs)]:
            return pass_messages(self, "propagate", method, edge_index, args, kwargs)
        # Dynamo cannot follow deferred tensors, but fuses the gathers itself.
        is_covered = not args and is_edge_list(edge_index) and _may_use_operators()
        direct = round_of(self, "propagate", edge_index, kwargs) if is_covered else None
        result = None if direct is None else direct.weighted()
        return method(self, edge_index, *args, **kwargs) if result is None else result

    def edge_updater(self: Any, edge_index: Any, *args: Any, **kwargs: Any) -> Any:
        method = self._unaccelerated.edge_updater
        if is_compiling():
            return method(self, edge_index, *args, **kwargs)
        return pass_messages(self, "edge_updater", method, edge_index, args, kwargs)


def _may_use_operators() -> bool:
    """Whether the graph that Dynamo is tracing may hold Sparsa's operators."""
    return not (private.is_exporting() or private.in_transform())


def _aggregate(self: Any, inputs: Any, index: Any, ptr: Any = None, dim_size: Any = None) -> Any:
    """`MessagePassing.aggregate`, with Sparsa's scatter in a compiled graph."""
    is_covered = is_compiling() and _may_use_operators() and dim_size is not None
    if is_covered and is_real(inputs) and is_index(index) and (reduce := reduction_of(self)):
        return edges.scatter(inputs, index, self.node_dim, dim_size, reduce)
    return self._unaccelerated.aggregate(self, inputs, index, ptr, dim_size)


def is_pygs_propagate(layer: Any, method: Any) -> bool:
    """Whether this is the `propagate` of the layer's class or of `MessagePassing`, bound to it."""
    if getattr(method, "__self__", None) is not layer:
        return False
    original: Any = getattr(layer, "_unaccelerated", type(layer))
    return method.__func__ in (original.propagate, MessagePassing.propagate)


def _with_replacements(original: Any, name: str, function: Method, copy: Method) -> Method:
    @functools.wraps(function)
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        current = getattr(original, name)
        # Dynamo would take the copy for the function, whose code it shares.
        is_own = is_traced() or private.frame_hook() or current is not function
        # A notebook that reloads a module replaces the code of its functions.
        is_own = is_own or function.__code__ is not copy.__code__
        return (current if is_own else copy)(self, *args, **kwargs)

    return method


def _inherited_forward(original: Any) -> Method:
    @functools.wraps(original.forward)
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return original.forward(self, *args, **kwargs)

    return method


def _with_sparse_features(forward: Method) -> Method:
    @functools.wraps(forward)
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        x = args[0] if args else kwargs.get("x")
        if has_sparse(x) and is_edge_list(args[1] if len(args) > 1 else kwargs.get("edge_index")):
            kwargs.pop("x", None)
            return forward(self, prepared(self, x), *args[1:], **kwargs)
        return forward(self, *args, **kwargs)

    return method


def _with_groups(original: Any, forward: Method, is_covered: Method, grouped: Method) -> Method:
    known = original.forward

    @functools.wraps(forward)
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        is_hidden = is_traced() or private.in_transform() or running.scope
        if is_hidden or original.forward is not known or not is_covered(self, *args, **kwargs):
            return forward(self, *args, **kwargs)
        return grouped(self, *args, **kwargs)

    return method


def _members(original: Any) -> dict[str, Any]:
    """The methods that the accelerated class overrides."""
    members = {}
    for name in set(dir(original)) - set(dir(torch.nn.Module)) - {*STEPS} | {"forward"}:
        function = inspect.getattr_static(original, name)
        if isinstance(function, FunctionType) and (copy := rebound(function)):
            members[name] = _with_replacements(original, name, function, copy)
    forward = members.get("forward") or _inherited_forward(original)
    if grouped := grouped_forward(original):
        forward = members["forward"] = _with_groups(original, forward, *grouped)
    if issubclass(original, MessagePassing):
        if original.aggregate is MessagePassing.aggregate:
            members["aggregate"] = _aggregate
        is_pygs = getattr(original.forward, "__module__", "").startswith("torch_geometric.")
        if is_pygs and list(inspect.signature(forward).parameters)[1:3] == ["x", "edge_index"]:
            members["forward"] = _with_sparse_features(forward)
    return members


@functools.cache
def _accelerated(original: Any) -> Any:
    """The accelerated class for a class of modules, or None if it would not differ."""
    members, is_layer = _members(original), issubclass(original, MessagePassing)
    if not (members or is_layer):
        return None
    base = AcceleratedLayer if is_layer else Accelerated
    members.update(_unaccelerated=original, __doc__=original.__doc__, __module__=__name__)
    return type(original)(original.__name__, (base, original), members)


def has_own_pickling(module: Any) -> bool:
    kind: Any = type(module)
    return (
        kind.__reduce_ex__ is not object.__reduce_ex__ or kind.__reduce__ is not object.__reduce__
    )


def convert(module: Any) -> None:
    """Gives one module its accelerated class, if it has one."""
    if isinstance(module, Accelerated) or has_own_pickling(module):
        return
    kind: Any = parametrize.type_before_parametrizations(module)
    if isinstance(module, torch.jit.ScriptModule) or not (ours := _accelerated(kind)):
        return
    if type(module) is not kind:
        # PyTorch removes parametrisations from the module's own class, and then goes to its base.
        ours = type(ours)(type(module).__name__, (ours,), dict(vars(type(module))))
    module.__class__ = ours
    if is_pygs_propagate(module, vars(module).get("propagate")):
        module.propagate = vars(module).pop("propagate")


def _unpickled(original: Any) -> Any:
    """Creates an empty module. Pickles refer to this function, so its name must never change."""
    ours = _accelerated(original) or type(
        original.__name__, (Accelerated, original), {"_unaccelerated": original}
    )
    return object.__new__(ours)


_unpickled.__module__ = "sparsa.pyg"
