"""`torch.compile` and `torch.export`. Names in modules that import slowly are looked up on use."""

from __future__ import annotations

import contextlib
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ...base import constant_while_compiling as constant_while_compiling
from ...private_names import Feature, optional
from .modes import DYNAMO
from .operators import lasting_tensor

assert_in_graph: Callable[[torch.Tensor, str], None] = Feature(
    "checks inside compiled and exported graphs"
).needs("torch._assert_async")

_EXPORTED_JACOBIANS = Feature("exporting a Jacobian")
_ExcludeKeys = _EXPORTED_JACOBIANS.needs("torch._C._ExcludeDispatchKeyGuard")
_KeySet = _EXPORTED_JACOBIANS.needs("torch._C.DispatchKeySet")
_PRE_DISPATCH = _EXPORTED_JACOBIANS.needs("torch._C.DispatchKey.PreDispatch")
_function_modes = _EXPORTED_JACOBIANS.needs("torch._C._len_torch_function_stack")
_pop_function_mode = _EXPORTED_JACOBIANS.needs("torch._C._pop_torch_function_stack")
_push_function_mode = _EXPORTED_JACOBIANS.needs("torch._C._push_on_torch_function_stack")

_COMPILE = Feature("torch.compile")


@constant_while_compiling
def is_exporting() -> bool:
    """`torch.compiler.is_exporting`, which an older Dynamo takes for true wherever it reads it."""
    return bool(torch.compiler.is_exporting())


def is_symbolic(size: Any) -> bool:
    return isinstance(size, torch.SymInt) and size.node.maybe_as_int() is None


def is_data_dependent(size: Any) -> bool:
    """Whether a size has no value while tracing, as that of `x[mask]`."""
    return isinstance(size, torch.SymInt) and size.node.hint is None


def example_size(size: Any) -> int:
    """The value of a size in the traced example, or a stand-in if it has none. It adds no guard."""
    if is_data_dependent(size):
        return 101
    example: Any = size.node.hint if isinstance(size, torch.SymInt) else size
    return operator.index(example)


@contextlib.contextmanager
def outside_export() -> Iterator[None]:
    """A context in which a running export records nothing, while its tensors stay fake."""
    without_tracing = _EXPORTED_JACOBIANS.needs(
        "torch.fx.experimental.proxy_tensor.disable_proxy_modes_tracing"
    )
    _EXPORTED_JACOBIANS.check()
    with without_tracing(), _ExcludeKeys(_KeySet(_PRE_DISPATCH)), contextlib.ExitStack() as stack:
        while _function_modes():
            stack.callback(_push_function_mode, _pop_function_mode())
        yield


def hidden_from_compiler(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, wrapped so that Dynamo compiles neither it nor anything that it calls."""
    disable: Callable[..., Callable[..., Any]] = torch.compiler.disable
    return disable(function) if DYNAMO in sys.modules else function


def static_tensor(array: Any) -> torch.Tensor:
    """A one-dimensional `lasting_tensor` whose length Dynamo treats as a constant."""
    tensor = lasting_tensor(array)
    vars(tensor)["_dynamo_static_indices"] = {0}
    return tensor


def comptime() -> Any:
    """Dynamo's `comptime`, which runs a callback at trace time. This imports Dynamo."""
    reader = _COMPILE.needs(
        "torch._dynamo.comptime.ComptimeContext._i_will_not_complain_if_bc_breaks_InstructionTranslator"
    )
    # If `reader` is missing, it is a function that raises.
    return _COMPILE.needs("torch._dynamo.comptime.comptime") if _COMPILE.is_available else reader


def _translator(context: Any) -> Any:
    return context._i_will_not_complain_if_bc_breaks_InstructionTranslator()


def traced_calls(context: Any) -> Iterator[tuple[Any, dict[str, Any]]]:
    """The code and the variables of each function that Dynamo is tracing, from the innermost."""
    translator = _translator(context)
    while translator is not None:
        yield translator.f_code, translator.symbolic_locals
        translator = getattr(translator, "parent", None)


def compiled_frame(context: Any) -> tuple[Any, dict[str, Any]]:
    """The code and the real arguments of the function that Dynamo is compiling."""
    root = _translator(context).output.root_tx
    return root.f_code, root.f_locals


def traces_function_with_backward(context: Any) -> bool:
    """Whether Dynamo is tracing a `Function` together with its `backward`, and not inlining it."""
    return bool(_translator(context).output.current_tracer.source_target == "autograd.Function")


def traced_function_operator() -> Any:
    """The operator that stands for a `Function` in Dynamo's graph."""
    operator = _COMPILE.needs("torch._functorch.autograd_function.autograd_function_apply")
    # If `operator` is missing, it is a function that raises.
    return operator if _COMPILE.is_available else operator()


def _reflected_operators() -> Any:
    return optional("torch._dynamo.variables.builtin.BUILTIN_TO_TENSOR_RFN_MAP", {})


def patch_dynamo() -> None:
    """Fills two gaps in Dynamo's handling of classes with `__torch_function__`."""
    # Dynamo rewrites `A @ x` as a method of `x`, but knows no reflected `matmul`, and so would
    # compute `x @ A`.
    matmuls = (operator.matmul, operator.imatmul)
    _reflected_operators().update(dict.fromkeys(matmuls, torch.Tensor.__rmatmul__))
    # Dynamo breaks the graph at the functions of `torch.sparse`, unless they count as overridable.
    overridable = optional("torch._dynamo.variables.torch.get_overridable_functions", set)()
    names = ("mm", "sum", "addmm", "sampled_addmm", "softmax", "log_softmax")
    overridable.update(getattr(torch.sparse, name) for name in names)


@constant_while_compiling
def compiler_keeps_operand_order() -> bool:
    """Whether the `@` that Dynamo is tracing has its operands in the order they were written."""
    return operator.matmul in _reflected_operators()
