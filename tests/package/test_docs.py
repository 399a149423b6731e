"""The code in the manual, and the example scripts."""

import functools
import re
import runpy

import pytest
import torch

from support import ROOT
from support.exhaustive import sampled

BLOCKS = {
    page: re.findall(r"^```python\n(.*?)^```", page.read_text(), re.S | re.M)
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
}


@pytest.mark.parametrize("page", [page for page in BLOCKS if BLOCKS[page]], ids=lambda p: p.name)
def test_the_code_on_a_page_runs_from_top_to_bottom(page, tmp_path, monkeypatch):
    if any("import jax" in block for block in BLOCKS[page]):
        pytest.importorskip("jax")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for block in BLOCKS[page]:
        exec(compile(block, page.name, "exec"), namespace)
    assert "sparsa" in namespace


def test_the_manual_names_everything_public():
    import sparsa

    manual = "".join(page.read_text() for page in BLOCKS)
    names = [*sparsa.__all__, *dir(sparsa.SparseTensor)]
    assert [n for n in names if n[0] != "_" and not re.search(rf"`[^`\n]*\b{n}\b", manual)] == []


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    torch.manual_seed(0)
    return lambda name: runpy.run_path(str(ROOT / "examples" / f"{name}.py"))


def test_the_five_scenarios(example, capsys):
    example("scenarios")
    assert capsys.readouterr().out.splitlines() == [
        "indexing: [0.0, -6.0, 10.0]",
        "conversion: [2.0, -1.0]",
        "pattern: [3.0, 7.0]",
        "extended: [3.0, 7.0, 3.0, 7.0]",
        "mask: [8.0, 0.0, 12.0]",
        "gradcheck: True",
        "transform: (9, 5) -> (10, 3)",
    ]


@pytest.mark.parametrize("name", ["gcn", "gat"])
def test_graph_networks_learn_a_generated_graph(example, name):
    script = example(name)
    assert script["train"](script["load_graph"](None), epochs=50) > 0.85


def test_graphsage_learns_from_samples_in_one_compiled_graph(example, monkeypatch):
    script, graphs = example("sage"), []

    def counting(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend=counting))
    graph = script["load_graph"](None)
    assert all(script["train"](graph, compiled, 20, 64) > 0.85 for compiled in (False, True))
    assert len(graphs) == 1


@sampled("name", ["gcn", "gat"], default=["gcn"])
def test_graph_networks_learn_cora(example, name, data):
    script = example(name)
    assert script["train"](script["load_graph"](data / "graphs/cora")) > 0.8


def test_a_jax_network_learns_from_new_graphs_in_each_step(example):
    assert example("jax_batches")["train"](100) < 0.2


def test_the_source_of_a_nonlinear_equation_is_found_through_its_solution(example):
    truth = torch.tensor([0.3, 0.6, 1.5], dtype=torch.float64)
    torch.testing.assert_close(example("bratu")["fit"](16, truth), truth, atol=1e-4, rtol=0)
