"""Error messages for names that other libraries have and we lack, with the code to write instead.

In the suggested code, `A` stands for the tensor.
"""

from __future__ import annotations

import sys

_IN_PLACE = "a SparseTensor cannot be changed in place"
ASSIGNMENT = (
    f"{_IN_PLACE}; write `A = A.index_put((rows, cols), values)`, which stores all of those, "
    "or to clear entries `A = A.masked_fill(mask, 0)`"
)
_UPDATES = {
    "setdiag": "A = A.diagonal_scatter(values, offset)",
    "fill_diagonal_": "A = A.diagonal_scatter(value)",
    "eliminate_zeros": "A = A.prune()",
    "zero_": "A = sparsa.zeros(A.shape, dtype=A.dtype)",
    **dict.fromkeys(["sum_duplicates", "sort_indices", "_coalesced_"], "A = A.coalesce()"),
    **dict.fromkeys(
        ["resize", "resize_", "resize_as_", "sparse_resize_", "sparse_resize_and_clear_"],
        "A = sparsa.coo_tensor(A.indices(), A.values().reshape(-1), shape)",
    ),
    "at": "A = A.index_put((rows, cols), values)",
}
_REPLACEMENTS = {
    "data": "A.values()` for SciPy's and JAX's, or for PyTorch's `A.detach()",
    "indptr": "A.tocsr().crow_indices()` or `A.tocsc().ccol_indices()",
    "row": "A.indices()[0]",
    "col": "A.indices()[1]",
    "coords": "tuple(A.indices())",
    "format": "A.layout",
    "asformat": "A.to_sparse(layout=format)",
    "getformat": "A.layout",
    "get_shape": "A.shape",
    "getnnz": "A.nnz` or, without stored zeros, `A.count_nonzero(axis=axis)",
    "getrow": "A[[i]]",
    "getcol": "A[:, [j]]",
    "A": "A.to_dense()",
    **dict.fromkeys(["H", "mH"], "A.adjoint()"),
    "getH": "A.adjoint()",
    "rint": "A.round()",
    "sorted_indices": "A",
    **dict.fromkeys(["has_sorted_indices", "has_canonical_format"], "A.is_coalesced()"),
    "nse": "A.nnz",
    "n_sparse": "A.sparse_dim()",
    "n_dense": "A.dense_dim()",
    "view": "A.reshape(shape)",
    "ravel": "A.flatten()",
    "expand": "A.broadcast_to(shape)",
    "expand_as": "A.broadcast_to(other.shape)",
    "type": "A.to(dtype)",
    "contiguous": "A",
    **{
        name: f"A.values().{name}"
        for name in (
            "get_device",
            "new_zeros",
            "new_ones",
            "new_empty",
            "new_full",
            "new_tensor",
            "is_cpu",
            "itemsize",
        )
    },
    "numpy": "A.detach().to_backend('numpy').to_dense()",
    "backward": "A.values().backward(gradient.values())",
    "register_hook": "A.values().register_hook(hook)",
    "addmm": "torch.addmm(A, mat1, mat2)",
    "kron": "sparsa.kron(A, other)",
    "tensordot": "sparsa.tensordot(A, other, dims)",
    "logdet": "sparsa.linalg.logdet(A)",
    "slogdet": "sparsa.linalg.slogdet(A)",
}
# Classes of other libraries, each with its module and the code that converts a tensor to it.
_CONVERSIONS = [
    ("scipy.sparse", "csr_array", "A.tocsr().to_scipy()"),
    ("scipy.sparse", "coo_array", "A.tocoo().to_scipy()"),
    ("torch", "Tensor", "A.to_backend('torch').to_dense()"),
    ("jax.experimental.sparse", "BCOO", "A.tocoo().to_jax_sparse()"),
]
_FUNCTIONS = {
    **dict.fromkeys(
        ["sparse_coo_tensor", "coo_array", "coo_matrix"], "coo_tensor([rows, cols], values, shape)"
    ),
    **{
        name: f"{layout}_tensor(offsets, indices, values, shape)"
        for layout in ("csr", "csc", "bsr")
        for name in (f"sparse_{layout}_tensor", f"{layout}_array", f"{layout}_matrix")
    },
    **dict.fromkeys(["identity", "eye_array"], "eye(n)"),
    **dict.fromkeys(["diags_array", "spdiags"], "diags(diagonals, offsets)"),
    **dict.fromkeys(["bmat", "block_array"], "block(blocks)"),
    **dict.fromkeys(["rand", "random_array"], "random(shape, density)"),
    **dict.fromkeys(["mm", "mv"], "matmul(A, X)"),
    **{name: f"linalg.{name}(A, k)" for name in ("eigs", "eigsh", "svds")},
    **dict.fromkeys(["lsqr", "lsmr"], "linalg.lstsq(A, b)"),
    "spsolve": "linalg.solve(A, b)",
    "vstack": "cat(tensors, 0)",
    "hstack": "cat(tensors, 1)",
    "load_npz": "load(path)",
    "save_npz": "save(path, A)",
}


def in_place(line: str) -> str:
    return f"{_IN_PLACE}; write `{line}`"


def for_attribute(kind: type, name: str) -> str:
    """The message for an attribute that `kind` lacks."""
    missing = f"'{kind.__name__}' object has no attribute '{name}'"
    if name in _UPDATES:
        return f"{missing}: {in_place(_UPDATES[name])}"
    if name in _REPLACEMENTS:
        return f"{missing}; write `{_REPLACEMENTS[name]}`"
    if name.startswith("_"):
        return missing
    plain = name.removesuffix("_")
    if plain != name and hasattr(kind, plain):
        is_densifying = getattr(getattr(kind, plain), "is_densifying", False)
        line = f"A.map_values(torch.{plain})" if is_densifying else f"A.{plain}(...)"
        return f"{missing}: {in_place(f'A = {line}')}"
    for module, owner, conversion in _CONVERSIONS:
        if hasattr(getattr(sys.modules.get(module), owner, None), name):
            if plain != name:
                return (
                    f"{missing}: {_IN_PLACE}; to change its values, write `A.values().{name}(...)`"
                )
            return f"{missing}; write `{conversion}.{name}`"
    return missing


def for_assignment(kind: type, name: str) -> str | None:
    """The message for setting an attribute that other libraries let users set; else None."""
    own = getattr(kind, name, None)
    if getattr(own, "fset", None) or (own is None and name not in _REPLACEMENTS):
        return None
    if name in ("data", "values", "real", "imag"):
        line = "A = A.with_values(values)`, or to change the values themselves `A.values()[...] = v"
    elif name in ("shape", "dtype"):
        line = "A = A.reshape(shape)" if name == "shape" else "A = A.to(dtype)"
    else:
        line = "A = sparsa.coo_tensor(indices, values, shape)"
    return f"{name} cannot be set: {in_place(line)}"


def for_function(name: str) -> str:
    """The message for a name that the package lacks."""
    missing = f"module 'sparsa' has no attribute {name!r}"
    if name in ("issparse", "isspmatrix"):
        return f"{missing}; write `isinstance(A, sparsa.SparseTensor)`"
    return f"{missing}; write `sparsa.{_FUNCTIONS[name]}`" if name in _FUNCTIONS else missing
