"""Turning timings into the tables and the chart of the performance page."""

import re
import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from attention import GATHERS, PRODUCT
from products import BCOO, OURS_IN_JAX, TUNED
from timing import OURS, Result

Timings = dict[str, dict[tuple[str, int], dict[str, Result]]]
"""By work, then by input and width (0 for none), then by contender."""


@dataclass(frozen=True)
class Row:
    title: str
    work: str
    peer: str
    target: float | None
    peers: Sequence[str] = ()  # by default, all that ran
    ours: str = OURS
    widths: Callable[[int], bool] = lambda width: True

    def ratios(self, timings: Timings) -> dict[tuple[str, int], float]:
        """In each case, the best peer's time over ours."""
        found = {}
        for case, results in timings.get(self.work, {}).items():
            names = self.peers or [name for name in results if not name.startswith(OURS)]
            times = [time for name in names if isinstance(time := results[name], float)]
            if times and self.widths(case[1]):
                found[case] = min(times) / float(results[self.ours])
        return found


OTHERS = (
    "torch.sparse.mm",
    'torch.sparse.mm "sum"',
    "torchsparsegradutils",
    "gather and index_add",
    BCOO,
)
BEST = "best of PyTorch, SciPy, optimised MKL"
SUM = "our `float32` sum"
CHUNKS = "dense attention on chunks"
ROWS = [
    Row(
        "Product with both gradients, widths 1, 16, 64, 256",
        "step",
        TUNED,
        3.5,
        [TUNED],
        widths=lambda width: width in (1, 16, 64, 256),
    ),
    Row("The same, all widths", "step", TUNED, 3, [TUNED]),
    Row("The same", "step", "best of five libraries", 5, OTHERS),
    Row("The same, in f64", "f64", TUNED, None),
    Row("The same, then a dense `relu`", "relu", TUNED, 2),
    Row("The same, on a new pattern", "fresh", "`torch.sparse`", 3),
    Row("The same, in JAX", "step", "jitted BCOO", 8, [BCOO], OURS_IN_JAX),
    Row("Product, forward, width above 1", "forward", BEST, 2.5, widths=lambda width: width > 1),
    Row("Product, forward, width 1", "forward", BEST, 1, widths=lambda width: width == 1),
    Row(
        'Product with `"amax"`, with gradients', "amax", "`torch.sparse.mm`", 3, ["torch.sparse.mm"]
    ),
    Row('The same with `"mean"`', "mean", SUM, None, [SUM]),
    Row("Product in `bfloat16`, with gradients", "bfloat16", SUM, 1),
    Row("The same in `float16`", "float16", SUM, None),
    Row("Attention, 8 heads of 16, with gradients", "attention", GATHERS, 30, [GATHERS]),
    Row("The same", "attention", PRODUCT, 0.25, [PRODUCT]),
    Row("Windows and blocks, length 4,096, with gradients", "sequence", CHUNKS, 2),
    Row("The same, forward", "sequence forward", CHUNKS, 1.2),
    Row("26 operations on a new pattern of 10,000 entries", "first small", "SciPy", 1.5),
    Row("The same, 2 million entries", "first large", "SciPy", 1.5),
    Row("The same, on the real inputs", "first real", "SciPy", 1.5),
    Row("The same in CSC, both sizes", "first csc", "SciPy's CSC", None),
    Row("The same in COO, both sizes", "first coo", "SciPy's CSR", None),
    Row("15 comparisons, choices and updates, both sizes", "everyday", "SciPy", None),
    Row("NumPy's `float64` values times PyTorch's array", "numpy", "a converted tensor", None),
    Row("A step on a subgraph", "subgraph", "SciPy's slicing, `index_add`", 2),
    Row("A step of GraphSAGE, with sampling", "sage", "`torch.sparse` CSR", None),
    Row("Construction from shuffled triplets", "construction", "SciPy", 2),
    Row(
        "Sparse × sparse, first call",
        "sparse",
        "better of SciPy, PyTorch",
        2,
        ours="Sparsa, first call",
    ),
    Row("Sparse × sparse, repeated", "sparse", "better of SciPy, PyTorch", 3),
    Row("Sparse × sparse with gradients", "sparse gradients", "`torch.sparse.mm`", 20),
    Row("Softmax with gradient", "softmax", "`scatter_reduce` and `index_add`", 3),
    Row("An epoch of GCN", "gcn", "`torch.sparse` CSR", 3),
    Row("A 90%-pruned layer with gradients", "layer", "the dense layer", 3.5),
    Row("Reading Matrix Market", "read", "`scipy.io.mmread`", 1),
    Row("The same, compressed", "read gzip", "`scipy.io.mmread`", 1),
    Row("A step on a 4 × 4 matrix", "tiny", "`torch.sparse` CSR", 1),
]


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(
        f"| {' | '.join(map(str, row))} |" for row in [header, ["---"] * len(header), *rows]
    )


def overview(timings: Timings) -> str:
    lines = []
    for row in ROWS:
        if ratios := row.ratios(timings):
            mean, (name, width) = (
                statistics.geometric_mean(ratios.values()),
                min(ratios, key=ratios.__getitem__),
            )
            target = (
                ""
                if row.target is None
                else f"{row.target}×{'' if mean >= row.target else ', **missed**'}"
            )
            worst = f"{ratios[name, width]:.2f}× ({name}{f', width {width}' if width else ''})"
            losses = f"{sum(ratio < 1 for ratio in ratios.values())} of {len(ratios)}"
            lines.append([row.title, row.peer, f"**{mean:.2f}×**", target, worst, losses])
    return table(["Work", "Peer", "Sparsa's speed", "Target", "Worst case", "Cases lost"], lines)


def by_input(timings: Timings, row: Row) -> str:
    """Our time in milliseconds, and the row's ratio, for each input and width."""
    ratios, results = row.ratios(timings), timings[row.work]
    names, widths = dict.fromkeys(case[0] for case in ratios), sorted({case[1] for case in ratios})

    def cell(case: tuple[str, int]) -> str:
        return (
            f"{1000 * float(results[case][row.ours]):.3g} ({ratios[case]:.1f}×)"
            if case in ratios
            else ""
        )

    header = ["Input", *[f"Width {width}" if width else "ms" for width in widths]]
    return table(header, ([name, *[cell((name, width)) for width in widths]] for name in names))


def by_operation(timings: Timings, operations: Iterable[str]) -> str:
    """The ratio of each operation on a new pattern, as a geometric mean for each row's inputs."""
    works = {"small": "10,000 entries", "large": "2 million", "real": "Real inputs"}
    works |= {"csc": "CSC", "coo": "COO"}
    columns = [row.ratios(timings) for key in works for row in ROWS if row.work == f"first {key}"]

    def cell(operation: str, ratios: dict[tuple[str, int], float]) -> str:
        own = [ratio for (name, _), ratio in ratios.items() if name.startswith(f"{operation}, ")]
        return f"{statistics.geometric_mean(own):.2f}×"

    rows = ([f"`{name}`", *[cell(name, ratios) for ratios in columns]] for name in operations)
    return table(["Operation", *works.values()], rows)


def growth(factors: dict[str, dict[str, dict[str, Result]]]) -> str:
    """How our times and SciPy's grow, and where ours grow by more than both theirs and 15."""
    rows = []
    for name, found in factors.items():
        ours, theirs = ({op: float(f[who]) for op, f in found.items()} for who in (OURS, "SciPy"))
        means = [f"{statistics.geometric_mean(each.values()):.1f}" for each in (ours, theirs)]
        above = [op for op in found if ours[op] > max(15, theirs[op])]
        listed = "; ".join(f"`{op}` {ours[op]:.0f} ({theirs[op]:.0f})" for op in above)
        rows.append([name, *means, listed or "none"])
    return table(["Input", "Sparsa", "SciPy", "Above both 15 and SciPy's (in brackets)"], rows)


def absences(timings: Timings) -> str:
    counts = Counter(
        (name, work, result)
        for work, cases in timings.items()
        for results in cases.values()
        for name, result in results.items()
        if isinstance(result, str)
    )
    rows = [
        [name, work, why, f"{n} of {len(timings[work])}"] for (name, work, why), n in counts.items()
    ]
    return table(["Peer", "Work", "Why it is left out", "Cases"], rows)


def chart(timings: Timings, path: Path) -> None:
    from matplotlib.figure import Figure

    rows = [(row, ratios) for row in ROWS[::-1] if (ratios := list(row.ratios(timings).values()))]
    figure = Figure(figsize=(10, 10), layout="constrained")
    axes = figure.subplots()
    for place, (row, ratios) in enumerate(rows):
        mean = statistics.geometric_mean(ratios)
        axes.barh(place, mean - 1, left=1, color="#9ecae1" if mean >= 1 else "#fc9272")
        axes.plot(ratios, [place] * len(ratios), ".", color="#08519c", markersize=3, alpha=0.5)
        axes.plot(
            [row.target] if row.target else [], [place] if row.target else [], "k|", markersize=16
        )
    axes.set_yticks(
        range(len(rows)),
        [f"{row.title}: {row.peer}".replace("`", "") for row, _ in rows],
        fontsize=8,
    )
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter(lambda x, _: f"{x:g}×" if x >= 1 else f"1/{1 / x:g}")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel("Sparsa's speed (bar: geometric mean, dots: cases, tick: target)", fontsize=9)
    figure.savefig(path, dpi=80)


def write(page: Path, sections: dict[str, str]) -> None:
    """Replaces what stands between `<!-- name -->` and the next `<!-- end -->`."""
    text = page.read_text()
    for name, body in sections.items():
        block = f"<!-- {name} -->\n{body}\n<!-- end -->"
        text = re.sub(
            f"<!-- {name} -->.*?<!-- end -->", lambda _, block=block: block, text, flags=re.S
        )
    page.write_text(text)
