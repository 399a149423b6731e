"""Compiles, with no device, each variant of a kernel that some steps launch, and names the kernels.

The argument is a compute capability. `test_triton` runs it outside Triton's interpreter.
"""

import sys

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import mangle_type

from devices.test_triton import STEPS, operands, step
from sparsa._backends.torch import gpu, kernel
from sparsa._tensor.attention import additive_attention

variants = {}


def record(function, programs, **arguments):
    """As at a launch, an argument of 1 becomes a constant unless the kernel says otherwise."""
    types, constants = {}, {}
    for parameter in function.params:
        value = arguments[parameter.name]
        is_one = isinstance(value, int) and value == 1 and not parameter.do_not_specialize
        if parameter.is_constexpr or value is None or is_one:
            types[parameter.name], constants[parameter.name] = "constexpr", value
        else:
            types[parameter.name] = mangle_type(value)
    variants[function.__name__, str(types), str(constants)] = function, types, constants


assert kernel.TRITON
kernel.PORTABLE_ON_CPU, gpu.schedule.PIECE = True, 8
gpu.launch.launch = gpu.attention.launch = record
others = [
    lambda a, x, y: additive_attention(y[..., 0], x[..., 0], x, a),
    lambda a, x, y: a.log_softmax(0).values() + a.amin(),
]
for f in [*STEPS.values(), *others]:
    step(f, *operands(torch.float32, "cpu"))
for dtype in (torch.float16, torch.bfloat16, torch.float64):
    step(STEPS["product"], *operands(dtype, "cpu"))
for function, types, constants in variants.values():
    source = triton.compiler.ASTSource(function, types, constants)
    built = triton.compile(
        source, GPUTarget("cuda", int(sys.argv[1]), 32), {"enable_fp_fusion": True}
    )
    assert built.asm["cubin"]
    assert "atom." not in built.asm["ptx"]
print(*sorted({key[0] for key in variants}))
