"""Access to the plan of a product, through its device form."""

from sparsa._backends import portable
from sparsa._backends.numpy import BACKEND
from sparsa._engine import eager


def product_fields(pattern):
    """The fields of the SpMM with a matrix of this pattern."""
    operands = [(pattern, (), ()), (None, (), (pattern.shape[1], 2))]
    program = eager.plan(BACKEND, "matmul", operands, {"reduce": "sum"}).lowered(portable.FORMS)
    return next(step.fields for step in program.steps if step.form == "spmm")
