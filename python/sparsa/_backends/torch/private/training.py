"""Pytrees, data loaders, modules, optimisers and distributed training."""

from __future__ import annotations

from collections.abc import Callable
from types import FrameType
from typing import Any

import torch

from ...private_names import Feature, optional

# Without these two registries PyTorch itself refuses a sparse tensor wherever it would need them.
collate_functions: dict[Any, Any] = optional(
    "torch.utils.data._utils.collate.default_collate_fn_map", {}
)
register_pytree_node: Callable[..., None] = optional(
    "torch.utils._pytree.register_pytree_node", lambda *args, **kwargs: None
)
GetAttrKey: Callable[[str], Any] = Feature("sparse inputs of torch.export").needs(
    "torch.utils._pytree.GetAttrKey"
)

STATE_DICTS = Feature("the `state_dict` of a sparse module")
STATE_DICTS.needs("torch.nn.Module._save_to_state_dict")
STATE_DICTS.needs("torch.nn.Module._load_from_state_dict")

_DDP = Feature("sparse parameters in distributed training")
_DDP.needs("torch.nn.parallel.DistributedDataParallel._active_ddp_module")

# For each package, the function that looks for the tensors among a module's outputs.
_OUTPUT_SEARCHES = {
    "torch.distributed.fsdp": (
        "torch.distributed.fsdp._fully_shard._fsdp_state.FSDPState._register_pre_backward_hook"
    ),
    "torch.nn.parallel": "torch.nn.parallel.distributed._find_tensors",
}


def is_output_search(frame: FrameType) -> bool:
    """Whether this frame is FSDP2's or DDP's search for the tensors among a module's outputs.

    If the search has been renamed, this raises in any frame of its package: a search that missed a
    tensor would silently leave gradients unreduced.
    """
    module = frame.f_globals.get("__name__", "")
    for package, path in _OUTPUT_SEARCHES.items():
        if module.startswith(package):
            if path.startswith(f"{module}.") and path.endswith(f".{frame.f_code.co_name}"):
                return True
            feature = Feature(f"sparse outputs of a module under {package}")
            feature.needs(path)
            feature.check()
    return False


def has_forward_hooks(module: torch.nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)


def has_hooks(module: torch.nn.Module) -> bool:
    return has_forward_hooks(module) or bool(module._backward_hooks or module._backward_pre_hooks)


def remove_forward_hook(module: torch.nn.Module, hook: Any) -> None:
    """Removes a hook that takes keyword arguments. Its handle is lost once a module is copied."""
    for key in [key for key, own in module._forward_hooks.items() if own is hook]:
        del module._forward_hooks[key], module._forward_hooks_with_kwargs[key]


def restart_lbfgs(optimizer: Any) -> None:
    optimizer.state.clear()
    optimizer._numel_cache = None


def running_ddp() -> Any:
    """The `DistributedDataParallel` whose forward pass is running, or None."""
    _DDP.check()
    return torch.nn.parallel.DistributedDataParallel._active_ddp_module


def ddp_syncs_buffers(wrapper: Any) -> bool:
    """Whether each forward pass starts by overwriting the buffers with one rank's."""
    return bool(wrapper.broadcast_buffers)


def ddp_has_synced_buffers(wrapper: Any) -> bool:
    """Whether the running forward pass synced them. One after `no_grad` or `no_sync` does not."""
    return bool(wrapper.will_sync_module_buffers())


def ddp_will_average(wrapper: Any) -> bool:
    """Whether the running forward pass is outside `no_sync`."""
    return bool(wrapper.require_backward_grad_sync)


def ddp_ranks_may_diverge(wrapper: Any) -> bool:
    """Whether a rank may leave out a module, or a whole step, that another one runs."""
    join = getattr(wrapper, "_join_config", None)
    return bool(wrapper.find_unused_parameters or wrapper.static_graph or not join or join.enable)
