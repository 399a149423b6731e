"""`SparseTensor`. Its body lists every method by subject, and `methods/` implements them."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from .. import _core
from .._engine.pattern import Pattern
from .._errors import NotSparseError, not_sparse
from .._pickling import pickled, unpickled
from . import hints
from .base import TensorBase
from .convert import any_array
from .methods import (
    arithmetic,
    autograd,
    comparisons,
    conversions,
    display,
    indexing,
    inspection,
    lookup,
    other_libraries,
    plotting,
    pointwise,
    reductions,
    scipy_compat,
    selection,
    shaping,
    torch_compat,
    updates,
    writes,
)
from .overrides import HANDLERS

if TYPE_CHECKING:
    from typing_extensions import Self


class SparseTensor(TensorBase):
    """A `Pattern` and an array of values, which it holds without a copy.

    The first axis of `values` runs over the stored positions (in a block layout, three axes run
    over the blocks), and any further axes become dense dimensions. Only the values are
    differentiated, so a gradient has exactly this pattern.

    A reduction returns a dense array when at most one sparse dimension remains, and otherwise a
    sparse tensor. As in PyTorch, NumPy's `axis` and `keepdims` may stand for `dim` and `keepdim`.
    """

    def __init__(self, pattern: Pattern, values: Any) -> None:
        if not isinstance(pattern, Pattern):
            raise TypeError(
                f"SparseTensor: pattern is a {type(pattern).__name__}, but a Pattern is needed; "
                "`coo_tensor` builds a tensor from indices"
            )
        made = self._from_values("SparseTensor", pattern, values, 0)
        self._pattern, self._batch, self._dense = pattern, (), made._dense
        self._array, self._guards = made._array, made._guards

    @classmethod
    def _from_array(cls, x: Any) -> Self:
        return any_array.to_sparse(cls, x)

    # Inspection. `shape`, `ndim`, `dtype`, `device`, `pattern`, `layout`, `blocksize` and `nnz` are
    # inherited.

    dim = inspection.dim
    size = inspection.size
    numel = inspection.numel
    sparse_dim = inspection.sparse_dim
    dense_dim = inspection.dense_dim
    is_floating_point = inspection.is_floating_point
    is_complex = inspection.is_complex
    values = inspection.values
    indices = inspection.indices
    crow_indices = inspection.crow_indices
    col_indices = inspection.col_indices
    ccol_indices = inspection.ccol_indices
    row_indices = inspection.row_indices
    spy = plotting.spy

    def __repr__(self) -> str:
        return display.describe(self)

    # Autograd

    requires_grad_ = autograd.requires_grad_
    detach = autograd.detach
    clone = autograd.clone

    @property
    def requires_grad(self) -> bool:
        """Whether PyTorch records operations on the values."""
        return autograd.requires_grad(self)

    @requires_grad.setter
    def requires_grad(self, requires_grad: bool) -> None:
        self.requires_grad_(requires_grad)

    @property
    def grad(self) -> Self | None:
        """The gradient that PyTorch has accumulated, on this tensor's pattern."""
        return autograd.get_grad(self)

    @grad.setter
    def grad(self, grad: Self | None) -> None:
        autograd.set_grad(self, grad)

    # Conversions

    to = conversions.to
    to_backend = conversions.to_backend
    to_dense = conversions.to_dense
    to_sparse = conversions.to_sparse
    to_scipy = other_libraries.to_scipy
    to_torch_sparse = other_libraries.to_torch_sparse
    to_jax_sparse = other_libraries.to_jax_sparse

    # Indexing

    index_select = indexing.index_select
    narrow = indexing.narrow
    select = indexing.select
    unbind = indexing.unbind
    split = indexing.split
    chunk = indexing.chunk

    def __getitem__(self, key: Any) -> Any:
        """Indexes by NumPy's rules. The result is sparse unless no sparse dimension remains."""
        if (found := lookup.at_traced_positions(self, key)) is not None:
            return found
        return self._apply_view("index", key=indexing.subscripts(SparseTensor, key))

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len: the tensor has no dimensions")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self)))

    def __reversed__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self) - 1, -1, -1))

    def __getitems__(self, indices: Sequence[Any]) -> list[Any]:
        from .rows import rows

        return rows(self, indices)

    # Shape

    t = shaping.t
    transpose = shaping.transpose
    permute = shaping.permute
    reshape = shaping.reshape
    flatten = shaping.flatten
    broadcast_to = shaping.broadcast_to
    squeeze = shaping.squeeze
    unsqueeze = shaping.unsqueeze
    diagonal = shaping.diagonal
    trace = shaping.trace
    tril = shaping.tril
    triu = shaping.triu

    @property
    def T(self) -> Self:
        """The dimensions in reverse order. It swaps `csr` with `csc` and shares the values."""
        return shaping.reverse_dims(self)

    @property
    def mT(self) -> Self:
        """The last two dimensions swapped."""
        return self.transpose(-2, -1)

    # Elementwise functions

    map_values = pointwise.map_values
    with_values = pointwise.with_values
    round = pointwise.round
    nan_to_num = pointwise.nan_to_num
    leaky_relu = pointwise.leaky_relu
    clamp = pointwise.clamp
    pow = pointwise.pow
    abs = pointwise.zero_preserving("abs", "The absolute value")
    neg = pointwise.zero_preserving("neg", "The negation")
    sign = pointwise.zero_preserving("sign", "The sign")
    square = pointwise.zero_preserving("square", "The square")
    sqrt = pointwise.zero_preserving("sqrt", "The square root")
    sin = pointwise.zero_preserving("sin", "The sine")
    sinh = pointwise.zero_preserving("sinh", "The hyperbolic sine")
    tan = pointwise.zero_preserving("tan", "The tangent")
    tanh = pointwise.zero_preserving("tanh", "The hyperbolic tangent")
    asin = pointwise.zero_preserving("asin", "The inverse sine")
    asinh = pointwise.zero_preserving("asinh", "The inverse hyperbolic sine")
    atan = pointwise.zero_preserving("atan", "The inverse tangent")
    atanh = pointwise.zero_preserving("atanh", "The inverse hyperbolic tangent")
    log1p = pointwise.zero_preserving("log1p", "`log(1 + x)`")
    expm1 = pointwise.zero_preserving("expm1", "`exp(x) - 1`")
    erf = pointwise.zero_preserving("erf", "The error function")
    relu = pointwise.zero_preserving("relu", "`max(x, 0)`")
    ceil = pointwise.zero_preserving("ceil", "The ceiling")
    floor = pointwise.zero_preserving("floor", "The floor")
    frac = pointwise.zero_preserving("frac", "The fractional part")
    sgn = pointwise.zero_preserving("sgn", "The sign, or the complex phase `x / abs(x)`,")
    erfinv = pointwise.zero_preserving("erfinv", "The inverse error function")
    signbit = pointwise.zero_preserving("signbit", "The sign bit")
    isposinf = pointwise.zero_preserving("isposinf", "The test for positive infinity")
    isneginf = pointwise.zero_preserving("isneginf", "The test for negative infinity")
    trunc = pointwise.zero_preserving("trunc", "The integer part")
    deg2rad = pointwise.zero_preserving("deg2rad", "The conversion from degrees to radians")
    rad2deg = pointwise.zero_preserving("rad2deg", "The conversion from radians to degrees")
    conj = pointwise.zero_preserving("conj", "The complex conjugate")
    angle = pointwise.zero_preserving("angle", "The complex argument")
    isnan = pointwise.zero_preserving("isnan", "The test for NaN")
    isinf = pointwise.zero_preserving("isinf", "The test for infinity")

    exp = pointwise.densifying("exp")
    exp2 = pointwise.densifying("exp2")
    cos = pointwise.densifying("cos")
    cosh = pointwise.densifying("cosh")
    acos = pointwise.densifying("acos")
    acosh = pointwise.densifying("acosh")
    log = pointwise.densifying("log")
    log2 = pointwise.densifying("log2")
    log10 = pointwise.densifying("log10")
    sigmoid = pointwise.densifying("sigmoid")
    rsqrt = pointwise.densifying("rsqrt")
    reciprocal = pointwise.densifying("reciprocal")
    isfinite = pointwise.densifying("isfinite")
    logical_not = pointwise.densifying("logical_not")

    @property
    def real(self) -> Self:
        """The real part."""
        return pointwise.real(self)

    @property
    def imag(self) -> Self:
        """The imaginary part. For real values it stores zeros."""
        return pointwise.imag(self)

    # Arithmetic and products

    matmul = arithmetic.matmul
    add = __add__ = arithmetic.add
    sub = __sub__ = arithmetic.sub
    mul = __mul__ = __rmul__ = arithmetic.mul
    div = __truediv__ = arithmetic.div
    floor_divide = __floordiv__ = arithmetic.floor_divide
    __pow__ = pow
    __neg__ = neg
    __abs__ = abs
    __iadd__ = arithmetic.augmented("+=", add)
    __isub__ = arithmetic.augmented("-=", sub)
    __imul__ = arithmetic.augmented("*=", mul)
    __itruediv__ = arithmetic.augmented("/=", div)
    __ifloordiv__ = arithmetic.augmented("//=", floor_divide)
    __ipow__ = arithmetic.augmented("**=", pow)
    __imatmul__ = arithmetic.augmented("@=", matmul)

    __matmul__ = arithmetic.times

    def __rmatmul__(self, other: Any) -> Any:
        return self._apply("matmul", [other, self], reduce="sum")

    def __radd__(self, other: Any) -> Any:
        return arithmetic.add_or_sub(self, "add", other, self)

    def __rsub__(self, other: Any) -> Any:
        return arithmetic.add_or_sub(self, "sub", other, self, negates_self=True)

    def __rtruediv__(self, other: Any) -> NoReturn:
        raise not_sparse("div")

    def __rpow__(self, base: Any) -> NoReturn:
        raise not_sparse("pow")

    def __pos__(self) -> Self:
        return self

    # Comparisons and logic

    eq = comparisons.eq
    ne = comparisons.ne
    gt = __gt__ = comparisons.gt
    ge = __ge__ = comparisons.ge
    lt = __lt__ = comparisons.lt
    le = __le__ = comparisons.le
    equal = comparisons.equal
    allclose = comparisons.allclose
    maximum = comparisons.maximum
    minimum = comparisons.minimum
    bitwise_and = __and__ = __rand__ = comparisons.bitwise_and
    bitwise_or = __or__ = __ror__ = comparisons.bitwise_or
    bitwise_xor = __xor__ = __rxor__ = comparisons.bitwise_xor
    logical_and = comparisons.logical_and
    logical_or = comparisons.logical_or
    logical_xor = comparisons.logical_xor

    def __eq__(self, other: object) -> Any:
        return self.eq(other) if comparisons.is_comparable(other) else NotImplemented

    def __ne__(self, other: object) -> Any:
        return self.ne(other) if comparisons.is_comparable(other) else NotImplemented

    __hash__ = object.__hash__

    def __invert__(self) -> Self:
        raise NotSparseError(
            "~: the result would be true at unstored positions; write `A.masked_fill(mask, 0)` for "
            "`A * ~mask`, `map_values` for the stored values, or `to_dense` first"
        )

    def __bool__(self) -> NoReturn:
        raise TypeError("a SparseTensor has no truth value; call `any`, `all` or `equal`")

    # Reductions and softmax

    sum = reductions.sum
    mean = reductions.mean
    amax = reductions.amax
    amin = reductions.amin
    prod = reductions.prod
    var = reductions.var
    std = reductions.std
    count_nonzero = reductions.count_nonzero
    any = reductions.any
    all = reductions.all
    logsumexp = reductions.logsumexp
    softmax = reductions.softmax
    log_softmax = reductions.log_softmax
    norm = reductions.norm
    normalize = reductions.normalize

    # Selection by value

    where = selection.where
    masked_fill = selection.masked_fill
    prune = selection.prune
    filter = selection.filter
    keep_topk = selection.keep_topk
    topk = selection.topk
    argmax = selection.argmax
    argmin = selection.argmin
    nonzero = selection.nonzero

    # Updates that return a new tensor

    index_put = updates.index_put
    diagonal_scatter = updates.diagonal_scatter
    extend = updates.extend

    # Writes. `writes.IN_PLACE` lists the in-place methods, which only a writable tensor has.

    copy_ = writes.copy_

    def __setitem__(self, key: Any, values: Any) -> None:
        writes.set_item(self, key, values)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name in writes.IN_PLACE and self._role == "writable":
                return writes.in_place_method(self, name)
            raise AttributeError(hints.for_attribute(type(self), name))

        def __setattr__(self, name: str, value: Any) -> None:
            if name[:1] != "_" and (message := hints.for_assignment(type(self), name)):
                raise AttributeError(message)
            object.__setattr__(self, name, value)

    # Copying and pickling

    def __copy__(self) -> SparseTensor:
        return self._like(self._read("copy"))

    def __deepcopy__(self, memo: dict[int, Any]) -> SparseTensor:
        return self._like(copy.deepcopy(self._read("deepcopy"), memo))

    def __getstate__(self) -> dict[str, Any]:
        values = self._checked("pickle")
        return pickled(pattern=self._pattern, batch_dims=len(self._batch), values=values)

    def __setstate__(self, state: object) -> None:
        pattern, count, values = unpickled(
            "SparseTensor", state, pattern=Pattern, batch_dims=int, values=object
        )
        self.__dict__.update(self._from_values("SparseTensor", pattern, values, count).__dict__)

    # Protocols of NumPy and PyTorch

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return HANDLERS["__array_ufunc__"](ufunc, method, inputs, kwargs)

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return HANDLERS["__array_function__"](func, args, kwargs)

    @classmethod
    def __torch_function__(
        cls,
        func: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        return HANDLERS["__torch_function__"](func, args, kwargs or {})

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(
            "a SparseTensor never becomes dense by itself; call `to_scipy` for a library that "
            "takes SciPy's sparse arrays, as scikit-learn does, or else `to_dense`; to multiply "
            "with SciPy's `S` on the left, write `sparsa.to_sparse(S) @ A`"
        )

    # Without these `torch.as_tensor` would read the elements one by one, and drop their gradient.
    __dlpack__ = __dlpack_device__ = __array__

    @property
    def _is_param(self) -> bool:
        return False

    @_is_param.setter
    def _is_param(self, marked: bool) -> None:
        # `torch.nn.Parameter(A)` sets this flag, but no module would register or train the result.
        raise TypeError("Parameter: a SparseTensor needs `sparsa.torch.SparseParameter` instead")

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        _core.hide_sequence_length(cls)

    # Compatibility with SciPy's sparse arrays. Nothing above depends on the rest of this class.

    toarray = todense = to_dense
    copy = clone
    multiply = mul
    power = pow
    conjugate = conj
    tocoo = scipy_compat.tocoo
    tocsr = scipy_compat.tocsr
    tocsc = scipy_compat.tocsc
    tobsr = scipy_compat.tobsr
    astype = scipy_compat.astype
    dot = scipy_compat.dot
    matvec = matmat = scipy_compat.matvec
    rmatvec = rmatmat = scipy_compat.rmatvec

    # Compatibility with `torch.Tensor`

    absolute = abs
    negative = neg
    arcsin = asin
    arcsinh = asinh
    arctan = atan
    arctanh = atanh
    clip = clamp
    fix = trunc
    conj_physical = conj
    subtract = sub
    divide = true_divide = div
    greater = gt
    greater_equal = ge
    less = lt
    less_equal = le
    not_equal = ne
    narrow_copy = narrow
    swapaxes = swapdims = transpose
    ndimension = dim
    nelement = numel
    mm = bmm = smm = torch_compat.mm
    max = torch_compat.max
    min = torch_compat.min
    retain_grad = torch_compat.retain_grad
    is_coalesced = torch_compat.is_coalesced
    is_same_size = torch_compat.is_same_size
    is_signed = torch_compat.is_signed
    is_nonzero = torch_compat.is_nonzero
    element_size = torch_compat.element_size
    coalesce = torch_compat.coalesce
    positive = torch_compat.positive
    mv = torch_compat.mv
    sparse_mask = torch_compat.sparse_mask
    adjoint = torch_compat.adjoint
    clamp_min = torch_compat.clamp_min
    clamp_max = torch_compat.clamp_max
    to_sparse_coo = torch_compat.to_sparse_coo
    to_sparse_csr = torch_compat.to_sparse_csr
    to_sparse_csc = torch_compat.to_sparse_csc
    to_sparse_bsr = torch_compat.to_sparse_bsr
    to_sparse_bsc = torch_compat.to_sparse_bsc
    type_as = torch_compat.type_as
    cpu = torch_compat.cpu
    cuda = torch_compat.cuda
    _nnz = torch_compat._nnz
    _values = torch_compat._values
    _indices = indices

    @property
    def is_sparse(self) -> bool:
        """True, in every layout."""
        return True

    @property
    def is_sparse_csr(self) -> bool:
        """Whether the layout is `csr`."""
        return self._pattern._layout == "csr"

    @property
    def is_cuda(self) -> bool:
        """Whether the values are a PyTorch tensor on a CUDA device."""
        return bool(getattr(self._array, "is_cuda", False))

    @property
    def is_meta(self) -> bool:
        """Whether the values are on PyTorch's meta device, and so hold no data."""
        return bool(getattr(self._array, "is_meta", False))

    @property
    def is_leaf(self) -> bool:
        """Whether the values are a leaf of PyTorch's autograd graph."""
        return bool(getattr(self._array, "is_leaf", True))

    @property
    def grad_fn(self) -> Any:
        """The node of PyTorch's autograd graph that produced the values, or None."""
        return getattr(self._array, "grad_fn", None)

    # These come last, since `bool`, `int` and `float` hide the builtins in the class body.
    bool = torch_compat.cast("bool", "bool")
    byte = torch_compat.cast("byte", "uint8")
    char = torch_compat.cast("char", "int8")
    short = torch_compat.cast("short", "int16")
    int = torch_compat.cast("int", "int32")
    long = torch_compat.cast("long", "int64")
    half = torch_compat.cast("half", "float16")
    bfloat16 = torch_compat.cast("bfloat16", "bfloat16")
    float = torch_compat.cast("float", "float32")
    double = torch_compat.cast("double", "float64")
    cfloat = torch_compat.cast("cfloat", "complex64")
    cdouble = torch_compat.cast("cdouble", "complex128")


# Otherwise PyTorch reads `x[mask]` as `x[mask[0], mask[1], ...]`.
_core.hide_sequence_length(SparseTensor)
