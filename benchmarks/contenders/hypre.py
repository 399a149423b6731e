"""CG with hypre's BoomerAMG, through PETSc. It runs on one core."""

import numpy as np
from petsc4py import PETSc
from timing import Run, Unavailable

from . import Matrix, systems


def multigrid(a: Matrix, motions: np.ndarray | None, dim: int) -> Run:
    if motions is not None:
        raise Unavailable("")
    # The settings that hypre's manual advises for each dimension.
    options = {"coarsen_type": "HMIS", "interp_type": "ext+i", "P_max": 4}
    for name, value in {**options, "strong_threshold": 0.25 * (dim - 1)}.items():
        PETSc.Options()[f"pc_hypre_boomeramg_{name}"] = value
    b = PETSc.Vec().createWithArray(systems.right_hand_side(a))

    def solve(values: np.ndarray) -> np.ndarray:
        matrix = PETSc.Mat().createAIJWithArrays(a.shape, (a.indptr, a.indices, values))
        method, x = PETSc.KSP().create(), b.duplicate()
        method.setOperators(matrix)
        method.setType("cg")
        method.setNormType(PETSc.KSP.NormType.UNPRECONDITIONED)
        method.setTolerances(rtol=systems.RTOL)
        method.getPC().setType("hypre")
        method.setFromOptions()
        method.solve(b, x)
        method.destroy()
        return x.array

    return systems.with_new_values(a.data, solve)
