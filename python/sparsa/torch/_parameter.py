"""`SparseParameter`: trainable values on a sparsity pattern."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist

from .._backends.base import uncompiled
from .._backends.torch import private
from .._engine.pattern import Pattern
from .._pickling import pickled, unpickled
from .._tensor.tensor import SparseTensor
from . import _checkpoint, _replace, _rewire
from ._checks import non_negative, sparse
from ._collective import communicating, first_mismatch, gather_integers
from ._replicas import is_sharded
from ._tensor_like import TensorLike

if TYPE_CHECKING:
    from typing_extensions import Self

# Attributes that a pickle stores in another form, or not at all.
_DERIVED = ("_pattern", "_batch", "_dense", "_proposal", "_states")
_STAMP_ATTRIBUTES = ("_bits", "_own_stamp", "_stamped", "_shards_agree")


class SparseParameter(TensorLike):
    """A module that holds a copy of a sparse tensor's values, and returns the tensor when called.

    Its one parameter is `values`, an ordinary dense one, which any optimiser trains. Its
    `state_dict` also holds the pattern, and loading one replaces the pattern. Call the module again
    in each step: a tensor that it returned earlier raises once the pattern has changed.
    """

    def __init__(self, tensor: SparseTensor, requires_grad: bool = True) -> None:
        super().__init__()
        own = sparse("SparseParameter", "tensor", tensor).detach().clone()
        self.values = torch.nn.Parameter(own.requires_grad_(requires_grad).values(), requires_grad)
        self._start(own)

    @classmethod
    def _holding(cls, parameter: Any, tensor: SparseTensor) -> Self:
        """Wraps an existing `parameter`, which holds the values of `tensor`, without a copy."""
        made = cls.__new__(cls)
        torch.nn.Module.__init__(made)
        made.values = parameter
        made._start(tensor)
        return made

    def _start(self, tensor: SparseTensor) -> None:
        """Initialises the pattern and shape from `tensor`. `self.values` must already be set."""
        self._batch, self._dense = tensor._batch, tensor._dense
        self._proposal: _rewire.Proposal | None = None
        # For each optimiser, its state object for `values` after the last change of pattern.
        self._states: weakref.WeakKeyDictionary[Any, object] = weakref.WeakKeyDictionary()
        self._set_pattern(tensor.pattern)

    def _set_pattern(self, pattern: Pattern) -> None:
        self._pattern, self._proposal = pattern, None
        self._stamp(self.values.device)

    def _note_states(self, optimizer_groups: list[tuple[Any, Any]]) -> None:
        self._states.update(
            {each: _replace.state_of(each, self.values) for each, _ in optimizer_groups}
        )

    def forward(self) -> SparseTensor:
        """The tensor. Between `propose` and `rewire` it also stores zeros at the candidates."""
        if self._has_given_pattern():
            return self._given_tensor()
        values = self._tied(self.values)
        if self._proposal is None:
            return self._alias(values)
        values = self._proposal.values(values, len(self._batch))
        return SparseTensor._make(self._proposal.pattern, self._batch, self._dense, values)

    def _has_given_pattern(self) -> bool:
        """Whether the buffer holds the pattern of a `state_dict`, and not a stamp."""
        stamp: Any = self._buffers["pattern"]
        return not stamp.dtype.is_floating_point

    @uncompiled
    def _given_tensor(self) -> SparseTensor:
        """The tensor of a `state_dict` that `functional_call` has swapped into this module."""
        stored, own = _checkpoint.shared(self._buffers["pattern"]), self._around(self.values)
        if _checkpoint.holds(stored, self._pattern, len(self._batch)):
            return own
        return self._stored_tensor(stored, self.values)

    def extra_repr(self) -> str:
        return (
            f"shape={tuple(self.shape)}, nnz={self._pattern.nnz}, layout={self._pattern.layout!r}"
        )

    # Rewiring

    def propose(
        self, candidates: SparseTensor | Pattern | int, *, generator: torch.Generator | None = None
    ) -> None:
        """Sets the positions at which `rewire` may grow. Backward passes sum their gradient.

        `candidates` is a mask, or a number of positions to draw at random. They are drawn with
        `generator`, or else with a seed derived from the pattern, so that ranks agree. Stored
        positions and repeats are left out, and earlier candidates are forgotten. In a block layout
        a position stands for its block.
        """
        if not (self.values.is_floating_point() or self.values.is_complex()):
            raise TypeError(f"propose: values of type {self.values.dtype} have no gradient")
        if is_sharded(self.values):
            raise TypeError("propose: the values are sharded; rewire before `fully_shard`")
        self._tied(self.values)
        positions = _rewire.candidate_positions(self._pattern, candidates, generator)
        self._proposal = _rewire.proposed(self._pattern, positions, self.values, len(self._batch))

    def rewire(self, count: int, optimizer: torch.optim.Optimizer | None) -> int:
        """Drops the `count` smallest entries, and adds the candidates with the largest gradients.

        New entries start at zero. `values` stays the same parameter with the same shape. Its
        gradient and the state in `optimizer` follow the entries that stay. A block, or a position
        with dense or batch dimensions, counts as one entry, whose size is the sum of its
        magnitudes. Returns how many moved, which is less than `count` if too few candidates have a
        finite gradient.

        Under `DistributedDataParallel` every rank must call it, and their gradients are summed.
        """
        count, proposal = non_negative("rewire", "count", count), self._proposal
        optimizer_groups = _rewire.optimizer_groups(optimizer, self.values)
        if proposal is None:
            raise ValueError("rewire: there are no candidates; call `propose`, then `backward`")
        grad = self._candidates_gradient(proposal, count)
        with torch.no_grad():
            move = _rewire.chosen(proposal, self.values, grad, len(self._batch), count)
            if len(move.grown):
                _replace.move_state(optimizer_groups, self.values, move, self.values.ndim)
                old = self.values.grad
                _replace.replace(self.values, move(self.values), None if old is None else move(old))
        self._note_states(optimizer_groups)
        self._set_pattern(move.pattern if len(move.grown) else self._pattern)
        return len(move.grown)

    def _candidates_gradient(self, proposal: _rewire.Proposal, count: int) -> torch.Tensor:
        grad, wrapper, device = proposal.zeros.grad, self._wrapper(), self.values.device
        table = [[grad is not None, hash(proposal.pattern), count]]
        if wrapper is not None:
            table = gather_integers("rewire", table[0], wrapper.process_group, device)
        for column, name in ((1, "candidates"), (2, "counts")):
            rank = first_mismatch(table, column)
            if rank is not None:
                raise ValueError(f"rewire: ranks 0 and {rank} have different {name}")
        if not any(row[0] for row in table):
            raise ValueError(
                "rewire: the candidates have no gradient; run the model and call `backward` after "
                "`propose`"
            )
        total = (torch.zeros_like(proposal.zeros) if grad is None else grad.clone()).to(device)
        if wrapper is not None:
            with communicating("rewire"):
                dist.all_reduce(total, group=wrapper.process_group)
        return total

    # What PyTorch calls to convert, save and load a module

    def _saved(self) -> SparseTensor:
        """The tensor without candidates. Raises if the values belong to another pattern."""
        if self._has_given_pattern():
            return self._given_tensor()
        if not self._buffers["pattern"].is_meta:  # type: ignore[union-attr]
            self._tied(self.values)
        return self._around(self.values)

    def __getstate__(self) -> dict[str, Any]:
        module = super().__getstate__()  # type: ignore[no-untyped-call]
        for name in _DERIVED + _STAMP_ATTRIBUTES:
            module.pop(name, None)
        # Another release may hash patterns differently.
        module["_buffers"] = {key: item for key, item in self._buffers.items() if key != "pattern"}
        return pickled(
            module=module,
            pattern=self._saved().pattern,
            batch_dims=len(self._batch),
            candidates=tuple(self._proposal or ()),
        )

    def __setstate__(self, state: object) -> None:
        module, pattern, batch_dims, candidates = unpickled(
            "SparseParameter", state, module=dict, pattern=Pattern, batch_dims=int, candidates=tuple
        )
        super().__setstate__(module)  # type: ignore[no-untyped-call]
        self._start(SparseTensor._from_values("SparseParameter", pattern, self.values, batch_dims))
        self._proposal = _rewire.Proposal(*candidates) if candidates else None

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """The values and the pattern, as for any module."""
        # If PyTorch did not call the two methods below, the pattern would be left out.
        private.STATE_DICTS.check()
        return super().state_dict(*args, **kwargs)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        if prefix[:-1] in destination and not keep_vars:
            # The layer has saved the dense matrix under this module's name.
            return
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if torch.compiler.is_exporting():
            return
        destination[prefix + "pattern"] = _checkpoint.encoded(
            self._saved().pattern, len(self._batch)
        )
        if not keep_vars and _replace.is_view(self.values):
            # Rewiring cannot give these values new memory.
            destination[prefix + "values"] = self.values.detach().clone()

    def _load_from_state_dict(self, state_dict: Any, *others: Any) -> None:
        # The other hooks come first: FSDP's puts the shards back.
        with self.register_load_state_dict_pre_hook(SparseParameter._take_pattern):  # type: ignore[no-untyped-call]
            super()._load_from_state_dict(dict(state_dict), *others)
        self._follow_device()

    def _take_pattern(self, state_dict: dict[str, Any], prefix: str, *others: Any) -> None:
        """Loads the pattern, and leaves only the values for PyTorch to copy."""
        keys = prefix + "pattern", prefix + "values"
        if not any(key in state_dict for key in keys):
            return
        try:
            loaded = self._stored_tensor(*[state_dict.get(key) for key in keys])
        except (ValueError, TypeError, IndexError) as error:
            others[-1].append(f"SparseParameter: cannot load {keys}: {error}")
            state_dict[keys[1]] = self.values
        else:
            self._make_room(loaded)
        state_dict[keys[0]] = self._buffers["pattern"]

    def _make_room(self, loaded: SparseTensor) -> None:
        """Adopts the pattern of a checkpoint, and resizes `values` for it."""
        is_changed = loaded.pattern != self._pattern
        if is_changed:
            # Skip optimisers that have loaded a state meanwhile: it may belong to this checkpoint.
            known = [o for o, s in self._states.items() if _replace.state_of(o, self.values) is s]
            optimizer_groups, shape = _replace.groups_with(known, self.values), loaded._array.shape
            mover = _replace.ByPosition(self._around(self.values), loaded)
            _replace.move_state(optimizer_groups, self.values, mover, len(shape))
            blank = self.values.data if is_sharded(self.values) else self.values.new_zeros(shape)
            _replace.replace(self.values, blank, None)
        # An equal pattern stays, and with it the plans that it has cached.
        self._set_pattern(loaded.pattern if is_changed else self._pattern)
        self._ranks_may_differ(is_changed)

    def _stored_tensor(self, stored: object, values: object) -> SparseTensor:
        if stored is None or not isinstance(values, torch.Tensor):
            raise ValueError("values mean nothing without their pattern, so both are needed")
        pattern, batch_dims = _checkpoint.decoded(stored, values)
        tensor = SparseTensor._from_values("SparseParameter", pattern, values, batch_dims)
        found = tensor._batch, pattern.shape, tensor._dense
        own = self._batch, self._pattern.shape, self._dense
        if found != own:
            raise ValueError(
                f"the batch, sparse and dense shapes are {found}, but the module has {own}"
            )
        # DDP would leave a resized parameter out of its average, and say nothing.
        if values.shape != self.values.shape and (is_sharded(self.values) or self._wrapper()):
            raise ValueError(
                f"the values have shape {tuple(values.shape)}, but distributed training has laid "
                f"out {tuple(self.values.shape)}; load before wrapping the model"
            )
        return tensor
