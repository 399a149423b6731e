"""The examples and the benchmark of training."""

import os
import re
import runpy
import subprocess
import sys

import pytest
import torch

import sparsa
from support import ROOT
from support.exhaustive import only_exhaustive
from support.ranks import LOOPBACK, check_on_ranks


def output_of(*arguments):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": LOOPBACK, "OMP_NUM_THREADS": "1"}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, env=environment, check=True, stdout=subprocess.PIPE, text=True, timeout=600
    ).stdout


def test_rewiring_beats_a_fixed_pattern():
    train = runpy.run_path(str(ROOT / "examples/rewire.py"))["train"]
    assert train(True, 0) > train(False, 0) + 0.3


def without_dropout(rank, size, folder):
    """Dropout draws differently on each rank. Without it the two runs are one computation."""
    sys.path.insert(0, str(ROOT / "examples"))
    import gcn
    import gcn_partitioned

    torch.nn.functional.dropout = lambda x, *args: x
    graph = gcn.load_graph(folder)
    found = gcn_partitioned.train(graph, 0, epochs=60)
    torch.manual_seed(0)
    assert found == pytest.approx(gcn.train(graph, epochs=60), abs=1e-6)
    assert found > 0.6


def test_the_partitioned_network_learns_what_one_process_does():
    check_on_ranks(3, without_dropout, None)


def attention_without_dropout(rank, size):
    """Every weight ends as it does in one process, on the graph in its own order."""
    sys.path.insert(0, str(ROOT / "examples"))
    import gat
    import gat_partitioned

    gat.DROPOUT, graph, trained = 0.0, gat.load_graph(None), []
    adam = torch.optim.Adam

    def recording(parameters, **options):
        trained.append(list(parameters))
        return adam(trained[-1], **options)

    torch.optim.Adam = recording
    torch.set_default_dtype(torch.float64)
    graph.features = graph.features.double()
    found = gat_partitioned.train(graph, 0, epochs=15)
    torch.manual_seed(0)
    assert found == pytest.approx(gat.train(graph, epochs=15), abs=1e-6)
    assert found > 0.6
    torch.testing.assert_close(*trained)


def test_partitioned_attention_learns_what_one_process_does():
    check_on_ranks(3, attention_without_dropout)


@only_exhaustive
def test_the_partitioned_network_learns_cora_as_one_process_does(data):
    check_on_ranks(2, without_dropout, data / "graphs/cora")


def test_torchrun_trains_on_cora(data):
    launch = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    script = [ROOT / "examples/gcn_partitioned.py", data / "graphs/cora"]
    printed = output_of(*launch, "--nproc-per-node=2", *script)
    assert float(re.search(r"test accuracy: ([\d.]+)", printed)[1]) > 0.79


def benchmark_figures(*options):
    """The first four figures after the number of ranks, in the table's only row."""
    printed = output_of(ROOT / "benchmarks/partition.py", *options)
    # Some releases of gloo print lines of their own.
    [row] = [line.split("|") for line in printed.splitlines() if line.startswith("|")][2:]
    return map(float, row[2:6])


@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's counters")
def test_the_benchmark_counts_less_than_an_all_gather():
    memory, all_memory, sent, all_sent = benchmark_figures(
        "--side=240", "--ranks=4", "--only=ranks"
    )
    assert memory < all_memory and 0 < sent < all_sent / 10
    # Each rank sends its quarter of the operand, and of the gradient, to three others.
    assert all_sent == pytest.approx(2 * 3 * 240**2 / 4 * 64 * 4 / 1e6, rel=0.01)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's counters")
def test_the_benchmark_counts_less_after_partitioning_a_shuffled_mesh():
    shuffled, cut, *_ = benchmark_figures("--side=90", "--ranks=3", "--only=partition")
    assert 0 < cut < shuffled / 15


@pytest.mark.parametrize("source", ["generated", "movietweetings"])
def test_the_recommender_beats_the_mean_and_offers_only_new_items(source, request):
    script = runpy.run_path(str(ROOT / "examples/recommender.py"))
    torch.manual_seed(0)
    if source == "generated":
        ratings = script["generate"]()
    else:
        file = request.getfixturevalue("data") / "matrices/movietweetings-100k.mtx.gz"
        ratings = sparsa.load(file).to_backend("torch").float()
    model, error, baseline = script["train"](ratings, epochs=4)
    assert error < 0.9 * baseline
    offered = model.recommend(torch.arange(20), ratings, 5)
    assert not ratings[:20].to_dense().gather(1, offered).any()


def test_the_accelerated_network_learns_a_property_of_molecules(monkeypatch):
    # PyG looks up the module of a layer's class, so the example must be imported.
    monkeypatch.syspath_prepend(ROOT / "examples")
    from molecules import train

    torch.manual_seed(0)
    error, baseline = train(500, epochs=6)
    assert error < 0.7 * baseline


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
def test_the_pruned_encoder_is_the_same_in_a_new_process_and_exported(capfd):
    runpy.run_path(str(ROOT / "examples/encoder.py"))["main"]("small", 0.9, 25)
    *_, tuned, loaded, exported = re.findall(r"accuracy ([\d.]+)", capfd.readouterr().out)
    assert tuned == loaded == exported and float(tuned) > 0.4
