"""Compiles, with no device, each variant of a kernel that some steps launch, and checks its PTX.

The argument is a compute capability, and the names of the kernels are printed. `test_triton` runs
this outside Triton's interpreter.
"""

import re
import sys

import torch
import triton
from triton.backends.compiler import GPUTarget

import sparsa
from devices import test_triton_conv as conv
from devices import test_triton_edges as edges
from devices import test_triton_patterns as patterns
from devices.test_triton import HALVES, STEPS, numbers, operands, pulled_back, step
from sparsa._backends.torch import kernel
from sparsa._backends.torch.gpu import launch, schedule
from sparsa._tensor.attention import additive_attention
from support.exhaustive import EXHAUSTIVE

SHARED_BYTES = 99 << 10
"""The least shared memory that a device from sm_80 on gives a program."""
MULTIPLYING = ("_tiles", "_tiles_back", "multiply_rows", "sum_outer_products")


class Driver:
    """What Triton asks of a device before it compiles, so that it specialises as at a launch."""

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", int(sys.argv[1]), 32)


def compiled(f, *arguments):
    """The kernels that `f` launches. None of them runs."""
    found = []

    def build(function, programs, *given):
        found.append(function.run(*given, grid=(programs,), warmup=True, **launch.OPTIONS))

    launch.launch = build
    f(*arguments)
    assert found
    for built in found:
        assert built.asm["cubin"]
        assert "atom." not in built.asm["ptx"], built.name
        assert built.metadata.shared <= SHARED_BYTES, (built.name, built.metadata.shared)
        NAMES.add(built.name)
    return found


def of_case(case, dtype):
    ours, _, shapes = case
    return compiled(pulled_back, ours, numbers(shapes, dtype))


def longest_load(built):
    """The most bytes that one instruction loads from global memory."""
    loads = re.findall(r"ld\.global\S*?(?:\.v(\d))?\.b(\d+)", built.asm["ptx"])
    return max(int(count or 1) * int(bits) // 8 for count, bits in loads)


def check_vector_loads(case, width, dtype):
    """A load takes as much of a row as the alignment of all rows allows, up to 16 bytes."""
    row_bytes = width * dtype.itemsize
    for built in of_case(case, dtype):
        if built.name != "check_edges":
            assert longest_load(built) >= min(row_bytes & -row_bytes, 16), (built.name, width)


def check_width_1():
    """Each thread has one entry, so neighbouring threads read neighbouring entries."""
    for built in of_case(patterns.steps(GRAPH, 1)["product"], torch.float32):
        shapes = re.findall(r"sizePerThread = \[([\d, ]+)\]", built.asm["ttgir"])
        assert shapes and all(set(shape) <= set("1, ") for shape in shapes), built.name


def check_tensor_cores(case, dtype):
    multiplying = [built for built in of_case(case, dtype) if built.name.endswith(MULTIPLYING)]
    name = {torch.float16: "f16", torch.bfloat16: "bf16", torch.float32: "tf32"}[dtype]
    assert multiplying
    for built in multiplying:
        assert re.search(rf"mma\S*\.f32\.{name}\.{name}", built.asm["ptx"]), built.name


def check_all_variants():
    others = [
        lambda a, x, y: additive_attention(y[..., 0], x[..., 0], x, a),
        lambda a, x, y: a.log_softmax(0).values() + a.amin(),
    ]
    for dtype in (torch.float32, torch.bfloat16, torch.float64):
        for f in [*STEPS.values(), *others]:
            compiled(step, f, *operands(dtype, "cpu"))
        for case in edges.steps(EDGES, 6).values():
            of_case(case, dtype)
    # Triton 3.6 has failed to choose layouts at these widths.
    of_case(patterns.steps(GRAPH, 64)["product"], torch.float32)
    of_case(patterns.steps(GRAPH, 16)["attention"], torch.float32)
    for width, dtype in ((6, torch.float32), (100, torch.float16), (200, torch.bfloat16)):
        check_vector_loads(patterns.steps(GRAPH, width)["product"], width, dtype)
        check_vector_loads(edges.steps(EDGES, width)["propagate"], width, dtype)
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    for dtype in (*HALVES, torch.float32):
        check_tensor_cores(edges.steps(EDGES, 100)["gather_mm"], dtype)
        check_tensor_cores(patterns.steps(FULL, 100)["product"], dtype)
    # The widest heads of each size of tile.
    mask = sparsa.to_sparse(FULL)
    for width, dtype in (
        (128, HALVES[0]),
        (256, HALVES[1]),
        (64, torch.float32),
        (128, torch.float32),
    ):
        case = lambda *qkv: sparsa.attention(*qkv, mask, dropout_p=0.1, seed=0)  # noqa: E731
        check_tensor_cores((case, None, [(2, len(FULL), width)] * 3), dtype)


assert kernel.TRITON
triton.runtime.driver.set_active(Driver())
kernel.PORTABLE_ON_CPU, NAMES = True, set()
GRAPH, FULL, EDGES = patterns.MASKS["graph"], torch.ones(128, 128).bool(), edges.edges(True)
check_vector_loads(patterns.steps(GRAPH, 100)["product"], 100, torch.float32)
check_vector_loads(patterns.steps(GRAPH, 22)["attention"], 22, torch.bfloat16)
check_width_1()
check_tensor_cores(edges.steps(EDGES, 20)["gather_mm"], torch.float16)
for name in ("product", "attention"):
    check_tensor_cores(patterns.steps(patterns.MASKS["blocks"][:, :32], 20)[name], torch.bfloat16)
of_case(conv.case(5, 20), torch.float32)
if EXHAUSTIVE:
    schedule.BITS = 2
    check_all_variants()
print(*sorted(NAMES))
