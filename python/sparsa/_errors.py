"""Errors that more than one module raises."""


class OutOfRangeError(IndexError, ValueError):
    """An index or a dimension number is out of range.

    Other libraries raise either of the two bases for this, so ported code may catch either.
    """


def not_sparse(operation: str) -> ValueError:
    """The error for a function that does not send zero to zero."""
    return ValueError(
        f"{operation}: the result would be non-zero at unstored positions; use `map_values` to "
        "change the stored values only, or `to_dense` first"
    )


def traced_pattern(operation: str, transform: str) -> ValueError:
    """The error for a pattern that would depend on data which a transform hides."""
    return ValueError(
        f"{operation}: the pattern would depend on data that {transform} is tracing; build the "
        "pattern outside, and use `sparse_mask` to take values onto it"
    )
