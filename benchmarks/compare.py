"""Times Sparsa beside its peers, and writes the tables and the chart of docs/performance.md."""

import argparse
import functools
import itertools
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import attention
import inputs
import machine
import numpy as np
import patterns
import report
import torch
import workloads
from inputs import Matrix
from products import TUNED, Case
from timing import OURS, Result, Run, contest

import sparsa

DOCS = Path(__file__).parents[1] / "docs"
WIDTHS = (1, 7, 16, 64, 100, 256)
LARGE_WIDTHS = (1, 16, 64, 256)
LARGE = 20_000_000
GENERATED = {"mesh": inputs.mesh, "graph": inputs.power_law}
SIZES = {"small": 10_000, "large": 2_000_000}
# The multiplications above which a sparse product's result is too large for all contenders, and
# those above which PyTorch's gradient of it takes minutes.
MOST_TERMS, MOST_TERMS_WITH_GRADIENTS = 1e8, 3e7


class Benchmark:
    def __init__(self, only: list[str] | None, widths: list[int] | None) -> None:
        self.only, self.widths = only, widths
        self.timings: report.Timings = {}

    def time(self, work: str, name: str, width: int, run: Callable[[], dict[str, Result]]) -> None:
        if self.only and work not in self.only:
            return
        results = self.timings.setdefault(work, {})[name, width] = run()
        shown = (
            f"{who} {t if isinstance(t, str) else f'{1000 * t:.3g} ms'}"
            for who, t in results.items()
        )
        print(
            f"{work}, {name}{f', width {width}' if width else ''}: {'; '.join(shown)}", flush=True
        )

    def products(self, name: str, a: Matrix, width: int, large: bool) -> None:
        case = Case(a, width)
        self.time("step", name, width, lambda: contest(case.training()))
        self.time("forward", name, width, lambda: contest(case.forward()))
        self.time("relu", name, width, lambda: contest(case.against_tuned(relu=True)))
        if width in ((16,) if large else LARGE_WIDTHS):
            self.time("fresh", name, width, lambda: contest(case.fresh()))
            self.time(
                "f64", name, width, lambda: contest(Case(a, width, torch.float64).against_tuned())
            )
        if width in (1, 64) and not large:
            self.time("numpy", name, width, lambda: workloads.numpy_values(a, width))
        if width in (16, 64) and not large:
            for reduce in ("amax", "mean"):
                self.time(
                    reduce, name, width, lambda r=reduce: self.beside_sum(case, case.reduced(r))
                )
            for dtype in ("bfloat16", "float16"):
                narrow = {OURS: Case(a, width, getattr(torch, dtype)).ours}
                self.time(dtype, name, width, functools.partial(self.beside_sum, case, narrow))

    @staticmethod
    def beside_sum(case: Case, contenders: dict[str, Callable[[], Run]]) -> dict[str, Result]:
        return contest(contenders) | contest({report.SUM: case.ours})

    def matrix(self, name: str, a: Matrix, large: bool = False) -> None:
        for width in self.widths or (LARGE_WIDTHS if large else WIDTHS):
            self.products(name, a, width, large)
        self.time("construction", name, 0, lambda: workloads.construction(a))
        self.time("softmax", name, 0, lambda: workloads.softmax(a))
        if not large:
            self.time("attention", name, 0, lambda: attention.on_graph(a))
        terms = (np.bincount(a.indices).astype(float) ** 2).sum()
        if terms <= MOST_TERMS:
            self.time("sparse", name, 0, lambda: workloads.sparse_product(a))
        if terms <= MOST_TERMS_WITH_GRADIENTS:
            self.time("sparse gradients", name, 0, lambda: workloads.sparse_product_gradients(a))

    def first_calls(self, work: str, name: str, a: Matrix, layout: str = "csr") -> None:
        calls = patterns.FirstCalls(a, layout)
        for operation in patterns.OPERATIONS:
            self.time(work, f"{operation}, {name}", 0, functools.partial(calls.time, operation))

    def new_patterns(self) -> None:
        for (kind, make), (size, entries) in itertools.product(GENERATED.items(), SIZES.items()):
            self.first_calls(f"first {size}", kind, a := make(entries))
            calls = patterns.FirstCalls(a, "csr")
            for name in patterns.EVERYDAY:
                run = functools.partial(calls.time, name)
                self.time("everyday", f"{name}, {size} {kind}", 0, run)
            for layout in ("csc", "coo"):
                self.first_calls(f"first {layout}", f"{size} {kind}", a, layout)
        self.time("subgraph", "graph", 0, patterns.subgraph_step)

    def file(self, name: str, path: Path) -> None:
        self.time("read", name, 0, lambda: workloads.reading(path, ".mtx"))
        self.time("read gzip", name, 0, lambda: workloads.reading(path, ".mtx.gz"))

    def models(self, folder: Path | None) -> None:
        cora = next(folder.rglob("cora"), None) if folder else None
        self.time("gcn", "cora" if cora else "generated", 0, lambda: workloads.gcn_epoch(cora))
        self.time("sage", "generated", 0, workloads.sage_step)
        for name, back in itertools.product(attention.SEQUENCES, (True, False)):
            run = functools.partial(attention.on_sequence, name, back)
            self.time("sequence" if back else "sequence forward", name, 0, run)
        for shape in [(768, 768), (3072, 768), (1024, 4096)]:
            self.time(
                "layer", "{} × {}".format(*shape), 0, lambda s=shape: workloads.pruned_layer(*s)
            )
        tiny = Case(inputs.pruned(4, 4, 0.5), 4)
        self.time(
            "tiny", "tiny", 0, lambda: contest({OURS: tiny.ours, "torch.sparse.mm": tiny.sparse_mm})
        )


def machine_sections(large: dict[str, Matrix], timings: report.Timings) -> dict[str, str]:
    peak, shares, scaling, settings = machine.bandwidth(), [], [], []
    options = {"As above": {}, "One thread": {"OMP_NUM_THREADS": "1"}}
    narrower = {"avx512": ["avx2", "scalar"], "scalar": []}.get(sparsa._core.simd(), ["scalar"])
    options |= {f"`{simd}`": {"SPARSA_SIMD": simd} for simd in narrower}
    for name, a in large.items():
        print(f"memory, threads and instruction sets, {name}", flush=True)
        rates = [
            machine.least_traffic(a, w) / float(timings["step"][name, w][OURS])
            for w in LARGE_WIDTHS
        ]
        shares.append([name, *[f"{rate / 1e9:.1f} GB/s, {rate / peak:.0%}" for rate in rates]])
        small = (inputs.mesh if "mesh" in name else inputs.power_law)(LARGE // 10)
        base, *others = (machine.in_child(small, 64, OURS, **each) for each in options.values())
        settings.append(
            [f"{name}, a tenth", *[f"{1000 * float(each[0]):.3g} ms" for each in (base, *others)]]
        )
        for label, matrix, (seconds, size) in [
            (f"{name}, a tenth", small, base),
            (name, a, machine.in_child(a, 64, OURS)),
        ]:
            peers = [
                machine.in_child(matrix, 64, peer)
                for peer in (TUNED, 'torch.sparse.mm "sum"', "gather and index_add")
            ]
            scaling.append(
                [
                    label,
                    f"{matrix.nnz:,}",
                    f"{1000 * seconds:.3g} ms",
                    f"{size / 1e6:,.0f} MB, {size / machine.least_memory(matrix, 64):.2f}×",
                    *[
                        peer if isinstance(peer, str) else f"{peer[1] / 1e6:,.0f} MB"
                        for peer in peers
                    ],
                ]
            )
    header = [
        "Input",
        "Entries",
        "Time",
        "Peak, and over the least",
        TUNED,
        '`torch.sparse.mm`, "sum"',
        "gather",
    ]
    widths = [f"Width {width}" for width in LARGE_WIDTHS]
    return {
        "bandwidth": report.table([f"Of {peak / 1e9:.1f} GB/s", *widths], shares),
        "memory": report.table(header, scaling),
        "identity": f"Measured: {machine.identity_memory_in_child() / 1e6:.0f} MB.",
        "settings": report.table(["Input", *options], settings),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder",
        nargs="?",
        type=Path,
        help="searched for Matrix Market files; by default some are generated",
    )
    parser.add_argument("--only", nargs="+", choices=sorted({row.work for row in report.ROWS}))
    parser.add_argument("--widths", nargs="+", type=int)
    parser.add_argument("--small", action="store_true", help="leave out the two large inputs")
    options = parser.parse_args()
    warnings.simplefilter("ignore")

    benchmark = Benchmark(options.only, options.widths)
    with tempfile.TemporaryDirectory() as scratch:
        if options.folder is None:
            inputs.generate(Path(scratch))
        for name, path, a in inputs.real_matrices(options.folder or Path(scratch)):
            benchmark.matrix(name, a)
            benchmark.file(name, path)
            benchmark.first_calls("first real", name, a)
    benchmark.new_patterns()
    benchmark.models(options.folder)
    large = (
        {}
        if options.small
        else {"large mesh": inputs.mesh(LARGE), "large graph": inputs.power_law(LARGE)}
    )
    for name, a in large.items():
        benchmark.matrix(name, a, large=True)

    timings = benchmark.timings
    sections = {"overview": report.overview(timings)}
    if not (options.only or options.widths or options.small):
        sections |= {
            "machine": machine.described("torch", "scipy", "jax"),
            "inputs": report.by_input(timings, report.ROWS[1]),
            "first calls": report.by_operation(timings, patterns.OPERATIONS),
            "growth": report.growth(
                {kind: patterns.growth(make, LARGE) for kind, make in GENERATED.items()}
            ),
            "absences": report.absences(timings),
            **machine_sections(large, timings),
        }
        report.write(DOCS / "performance.md", sections)
        report.chart(timings, DOCS / "performance.png")
    print(*sections.values(), sep="\n\n")


if __name__ == "__main__":
    main()
