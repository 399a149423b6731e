"""The rows of the overview, and the tables and the chart that show them."""

import statistics
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from report import table
from timing import OURS, Result
from works import BFLOAT16, FLEX, ON_NUMPY, OUR_PRODUCT

import sparsa


@dataclass(frozen=True)
class Timing:
    work: str
    input: str
    width: int
    entries: int | None
    results: dict[str, Result]

    def __str__(self) -> str:
        return f"{self.input}, {self.width}" if self.width else self.input

    def ratio(self, peer: str = "", ours: str = OURS) -> float | None:
        """The time of the fastest peer whose name starts with `peer`, over ours, if one ran."""
        times = {name: t for name, t in self.results.items() if not isinstance(t, str)}
        peers = times.keys() - ({OURS, ON_NUMPY, OUR_PRODUCT} - {peer})
        theirs = [times[name] for name in peers if name.startswith(peer)]
        return min(theirs) / times[ours] if theirs and ours in times else None


@dataclass(frozen=True)
class Row:
    title: str
    against: str
    work: str
    widths: Collection[int] = ()  # by default, all
    peer: str = ""  # the start of a peer's name; the fastest counts
    input: str = ""  # the start of an input's name
    ours: str = OURS

    def ratios(self, timings: list[Timing]) -> list[tuple[float, Timing]]:
        return [
            (ratio, timing)
            for timing in timings
            if timing.work == self.work
            and timing.input.startswith(self.input)
            and (not self.widths or timing.width in self.widths)
            and (ratio := timing.ratio(self.peer, self.ours))
        ]


BEST, DENSE, CHUNKS = "the best peer", "the best dense", "dense attention on chunks"
GATHER = "gather, then dense attention"
LARGE = 100_000


def _pruned(title: str, work: str, width: int, input: str = "") -> Iterator[Row]:
    yield Row(title, BFLOAT16, work, [width], BFLOAT16, input)
    yield Row(title, DENSE, work, [width], "", input)


ROWS = [
    Row("Sparse × vector", BEST, "product", [1]),
    Row("Sparse × vector, on NumPy arrays", BEST, "product", [1], ours=ON_NUMPY),
    *[Row(f"Sparse × dense, width {w}", BEST, "product", [w]) for w in (4, 16, 64, 256)],
    Row("Sparse × dense, on NumPy arrays", BEST, "product", [4, 16, 64, 256], ours=ON_NUMPY),
    Row("Product with both gradients, widths 1 to 256", "tuned MKL", "step"),
    Row("Product with both gradients in bfloat16, width 64", "our float32", "step-bfloat16"),
    Row("Transpose", BEST, "transpose"),
    Row("`A + B`", BEST, "add"),
    Row("First sparse × sparse", BEST, "spgemm"),
    Row("Construction from shuffled triplets", BEST, "build"),
    Row("Reading Matrix Market", "`scipy.io.mmread`", "read"),
    Row("GAT layer with gradients", "DGL", "gat"),
    Row("Graph attention with gradients", "DGL", "attention"),
    Row("Graph attention with gradients", "our product at width 128", "attention", (), OUR_PRODUCT),
    Row("Window attention, forward", f"`{FLEX}`", "window", peer=FLEX),
    Row("Window attention, forward", CHUNKS, "window", peer="PyTorch"),
    Row("Window attention with gradients", CHUNKS, "window-step"),
    Row("Block-diagonal attention with gradients", CHUNKS, "blocks"),
    Row("One query on 260 of 32,768 keys", GATHER, "decode", input="heads"),
    Row("One query, grouped heads", GATHER, "decode", input="grouped"),
    Row("One query, with a new mask in each call", GATHER, "decode-new"),
    *_pruned("90%-pruned bfloat16 layer, batch 1", "layer", 1),
    *_pruned("90%-pruned bfloat16 layer, batch 256", "layer", 256),
    *_pruned("90%-pruned bfloat16 layer, training", "layer-step", 256),
    Row("90%-pruned float32 layer, training", DENSE, "layer-step-float32"),
    *_pruned("50%-pruned bfloat16 model, 1 token", "model", 1, "50%"),
    *_pruned("50%-pruned bfloat16 model, 128 tokens", "model", 128, "50%"),
    *_pruned("70%-pruned bfloat16 model, 1 token", "model", 1, "70%"),
    *_pruned("70%-pruned bfloat16 model, 128 tokens", "model", 128, "70%"),
]


def overview(timings: list[Timing]) -> str:
    def worst(ratios: list[tuple[float, Timing]]) -> str:
        return "{:.2f}× ({})".format(*min(ratios, key=lambda pair: pair[0])) if ratios else ""

    lines = []
    for row in ROWS:
        if ratios := row.ratios(timings):
            mean = statistics.geometric_mean(ratio for ratio, _ in ratios)
            lost = f"{sum(ratio < 1 for ratio, _ in ratios)} of {len(ratios)}"
            large = [pair for pair in ratios if (pair[1].entries or 0) >= LARGE]
            lines.append(
                [row.title, row.against, f"**{mean:.2f}×**", lost, worst(ratios), worst(large)]
            )
    speed = f"Speed with {sparsa._core.simd()}"
    header = ["Work", "Against", speed, "Cases lost", "Worst", f"Worst from {LARGE:,} entries"]
    return table(header, lines)


def by_input(timings: list[Timing], work: str) -> str:
    """Our milliseconds and our speed against the best peer, for each input and width."""
    cells = {
        (t.input, t.width): f"{1000 * float(t.results[OURS]):.3g} ({ratio:.1f}×)"
        for ratio, t in Row("", "", work).ratios(timings)
    }
    entries = {t.input: t.entries for t in timings if t.work == work}
    widths = sorted({width for _, width in cells})
    rows = ([name, f"{n:,}", *[cells[name, w] for w in widths]] for name, n in entries.items())
    return table(["Input", "Entries", *[f"Width {width}" for width in widths]], rows)


def absences(timings: list[Timing]) -> str:
    counts = Counter(
        (name, why) for t in timings for name, why in t.results.items() if isinstance(why, str)
    )
    lines = [f"- {name} is absent from {n} cases: {why}." for (name, why), n in counts.items()]
    return "\n".join(lines) or "Every peer ran in all of its cases."


def chart(timings: list[Timing], path: Path) -> None:
    from matplotlib.figure import Figure

    rows = [(row, [r for r, _ in found]) for row in ROWS[::-1] if (found := row.ratios(timings))]
    figure = Figure(figsize=(10, 10), layout="constrained")
    axes = figure.subplots()
    for place, (_, ratios) in enumerate(rows):
        mean = statistics.geometric_mean(ratios)
        axes.barh(place, mean - 1, left=1, color="#9ecae1" if mean >= 1 else "#fc9272")
        axes.plot(ratios, [place] * len(ratios), ".", color="#08519c", markersize=3, alpha=0.5)
    labels = [f"{row.title}: {row.against}".replace("`", "") for row, _ in rows]
    axes.set_yticks(range(len(rows)), labels, fontsize=8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter(lambda x, _: f"{x:g}×" if x >= 1 else f"1/{1 / x:g}")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel("Sparsa's speed (bar: geometric mean, dots: cases)", fontsize=9)
    figure.savefig(path, dpi=80)
