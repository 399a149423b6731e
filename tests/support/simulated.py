"""The PyTorch device `"simulated"`. Importing this module adds it to the process for good.

Its tensors are plain ones in the host's memory, and the CPU's kernels compute them. Like CUDA,
it refuses operands on the CPU. `traffic` counts what would cross the bus or make the host wait.
"""

import contextlib
import dataclasses
import functools
import re

import torch
from torch.utils import _pytree, backend_registration

backend_registration._setup_privateuseone_for_python_backend("simulated")
DEVICE = torch.device("simulated:0")
vars(torch.simulated).update(
    get_amp_supported_dtype=lambda: [torch.bfloat16, torch.float16],
    get_rng_state=lambda device=None: torch.get_rng_state(),
    set_rng_state=lambda state, device=None: torch.set_rng_state(state),
)

# The host needs numbers from the device to return from these, or to size their results.
SYNCHRONOUS = {
    *("_local_scalar_dense", "equal", "nonzero", "masked_select", "repeat_interleave"),
    *("bincount", "_unique2", "unique_consecutive", "unique_dim", "_coalesce"),
}
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
SORTING = {"sort", "argsort"}


@dataclasses.dataclass
class Traffic:
    uploads: list = dataclasses.field(default_factory=list)
    """The dtype and the number of elements of each copy to the device."""
    downloads: list = dataclasses.field(default_factory=list)
    waits: list = dataclasses.field(default_factory=list)
    operators: list = dataclasses.field(default_factory=list, compare=False, repr=False)

    @property
    def sorts(self):
        return sum(name in SORTING for name in self.operators)


_watching = []


@contextlib.contextmanager
def traffic():
    _watching.append(Traffic())
    try:
        yield _watching[-1]
    finally:
        _watching.pop()


def _log(kind, event):
    for seen in _watching:
        getattr(seen, kind).append(event)


def _kernel(name, key="CPU"):
    """The CPU's kernel of an operator that only handles metadata, for tensors on any device."""
    packet, _, overload = name.partition(".")
    operator = getattr(getattr(torch.ops.aten, packet), overload or "default")
    keys = torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, key))
    return functools.partial(operator.redispatch, keys)


_point_at = _kernel("set_.source_Storage_storage_offset")
_assemble = _kernel("_sparse_coo_tensor_with_dims_and_tensors", "SparseCPU")


def _geometry(tensor):
    return tensor.storage_offset(), tensor.shape, tensor.stride()


def _as_device(tensor):
    if tensor.is_sparse:
        parts = _as_device(tensor._indices()), _as_device(tensor._values())
        dims = tensor.sparse_dim(), tensor.dense_dim(), tensor.shape
        kind = {"dtype": tensor.dtype, "layout": tensor.layout, "device": DEVICE}
        return _assemble(*dims, *parts, **kind, is_coalesced=tensor.is_coalesced())
    if tensor._is_zerotensor() or tensor.is_conj() or tensor.is_neg():
        tensor = tensor.clone()
    owner = tensor.untyped_storage()
    memory = torch._C._construct_storage_from_data_pointer(owner.data_ptr(), DEVICE, owner.nbytes())
    memory.owner = owner
    result = torch._C._acc.create_empty_tensor((0,), tensor.dtype)
    _point_at(result, memory, *_geometry(tensor))
    return result


def _as_host(tensor):
    if tensor.is_cpu:
        return tensor
    if tensor.is_sparse:
        parts = _as_host(tensor._indices()), _as_host(tensor._values())
        options = {"is_coalesced": tensor.is_coalesced(), "check_invariants": False}
        return torch.sparse_coo_tensor(*parts, tensor.shape, **options)
    result = torch.empty(0, dtype=tensor.dtype, device="cpu")
    result.set_(tensor.untyped_storage().owner, *_geometry(tensor))
    torch._C._set_neg(result, tensor.is_neg())
    torch._C._set_conj(result, tensor.is_conj())
    return result


def _check_devices(name, args, tensors):
    indices = [x for x in args[1] if x is not None] if name in INDEXING else []
    for tensor in tensors:
        is_index = any(tensor is index for index in indices)
        if is_index and tensor.is_cpu:
            _log("uploads", (tensor.dtype, tensor.numel()))
        elif is_index and tensor.dtype == torch.bool:
            _log("waits", name)
        elif tensor.is_cpu and tensor.ndim:
            raise RuntimeError(f"{name}: expected all tensors to be on the same device")


def _compute(operator, *args, **kwargs):
    name = operator.overloadpacket.__name__
    # The dispatcher hands a number that stood for a tensor back as a number.
    declared = (str(argument.type) for argument in operator._schema.arguments)
    args = [
        torch.tensor(x, dtype=torch.result_type(args[0], x))
        if kind == "Tensor" and isinstance(x, (int, float)) and re.match("bitwise|fmod|remai", name)
        else x
        for x, kind in zip(args, declared, strict=False)
    ]
    leaves, tree = _pytree.tree_flatten((args, kwargs))
    _check_devices(name, args, list(filter(torch.is_tensor, leaves)))
    _log("operators", name)
    if name in SYNCHRONOUS and kwargs.get("output_size") is None:
        _log("waits", name)
    twins = [
        _as_host(x) if torch.is_tensor(x) else "cpu" if isinstance(x, torch.device) else x
        for x in leaves
    ]
    args, kwargs = _pytree.tree_unflatten(twins, tree)
    results, given = operator(*args, **kwargs), {}
    for leaf, twin in zip(leaves, twins, strict=True):
        if torch.is_tensor(leaf):
            given[id(twin)] = leaf
            if leaf.is_sparse:
                is_changed = name.endswith("_")
            else:
                is_changed = (_geometry(leaf), leaf.data_ptr()) != (
                    _geometry(twin),
                    twin.data_ptr(),
                )
            if is_changed:
                leaf.data = _as_device(twin)
    return _pytree.tree_map_only(
        torch.Tensor, lambda x: given[id(x)] if id(x) in given else _as_device(x), results
    )


def _copy(source, target, non_blocking=False):
    if target.numel() and source.is_cpu != target.is_cpu:
        _log("uploads" if source.is_cpu else "downloads", (target.dtype, target.numel()))
    _as_host(target).copy_(_as_host(source))
    return target


_METADATA = {
    "": "as_strided view _reshape_alias view_as_real view_as_complex unfold is_set_to "
    "set_.source_Storage_storage_offset",
    "Sparse": "_sparse_coo_tensor_with_dims_and_tensors _sparse_coo_tensor_with_dims clone copy_ "
    "copy_sparse_to_sparse_ empty.memory_format indices _indices values _values _nnz dense_dim "
    "sparse_dim is_coalesced _coalesced_",
}
_everything, _aten = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
_aten.impl("_copy_from", _copy, "PrivateUse1")
# PyTorch would resolve a lazy conjugate or negative by another copy, without end.
for _key in "Conjugate", "Negative":
    _aten.impl("_copy_from", torch.library.fallthrough_kernel, _key)
for _layout, _names in _METADATA.items():
    _everything.fallback(_compute, f"{_layout}PrivateUse1")
    for _name in _names.split():
        _aten.impl(_name, _kernel(_name, f"{_layout}CPU"), f"{_layout}PrivateUse1")
# PyTorch would send these to kernels that only a real device has.
for _name in "native_layer_norm", "native_layer_norm_backward":
    _operator = getattr(torch.ops.aten, _name).default
    _aten.impl(_name, functools.partial(_compute, _operator), "PrivateUse1")
