"""Making a whole model sparse, and dense again."""

import copy
import logging
import pickle

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.ao.pruning import WeightNormSparsifier
from torch.nn.utils import parametrizations, prune

import sparsa
from sparsa.torch import SparseLinear, densify, sparsify
from support.operands import LAYOUTS, assert_close
from support.training import OPTIMISERS

X = torch.randn(5, 12, generator=torch.Generator().manual_seed(0))


def network(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(12, 8), nn.ReLU(), nn.Linear(8, 4, bias=False))


def masked(amount, seed=0):
    model = network(seed)
    for layer in model[::2]:
        prune.l1_unstructured(layer, "weight", amount)
    return model


def sparse_names(model):
    return [name for name, layer in model.named_modules() if isinstance(layer, SparseLinear)]


@pytest.mark.parametrize("sparsity", [0, 0.3, 0.9, 1])
def test_sparsify_prunes_as_pytorch_does_and_trains_the_same(sparsity):
    model, expected = network(), masked(float(sparsity))
    assert sparsify(model, sparsity) is model and sparse_names(model) == ["0", "2"]
    assert model[0].weight.pattern.nnz == expected[0].weight_mask.sum()
    for each in (model, expected):
        each(X).sin().sum().backward()
        torch.optim.SGD(each.parameters(), 0.1).step()
    assert_close(model(X), expected(X), 1e-5)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_largest_entries_or_blocks_stay_in_any_layout(layout):
    layer, blocks = nn.Linear(4, 2), {"blocksize": (1, 2)} if layout[0] == "b" else {}
    layer.weight.data = torch.tensor([[1, -9, 3, 2], [-2, 1, 4, 3.0]])
    assert sparsify(layer, 0.25, layout=layout, **blocks).weight.pattern.layout == layout
    expected = [[1, -9, 3, 2], [0, 0, 4, 3]] if blocks else [[0, -9, 3, 2], [-2, 0, 4, 3]]
    assert layer.weight().to_dense().tolist() == expected
    expected = [[1, -9, 0, 0], [0] * 4] if blocks else [[0, -9, 0, 0], [0, 0, 4, 0]]
    assert densify(sparsify(layer, 0.75)).weight.tolist() == expected


def test_ties_keep_the_count_and_a_nan_is_not_hidden():
    layer = nn.Linear(4, 1)
    layer.weight.data = torch.tensor([[1, 1, 1, torch.nan]])
    assert sparsify(layer, 0.5).weight().indices()[1].tolist() == [0, 3]


def test_sparsify_uses_existing_zeros_and_masks():
    zeros, with_masks, parametrised = masked(0.5), masked(0.5), network()
    for layer in zeros[::2]:
        prune.remove(layer, "weight")
    # A kept weight that is zero stays stored, and a stale product is not read.
    with_masks[0].weight_orig.data[0] = 0
    prune.l1_unstructured(with_masks[0], "bias", 0.5)
    sparsifier = WeightNormSparsifier(0.5, (1, 1))
    sparsifier.prepare(parametrised, [{"tensor_fqn": f"{k}.weight"} for k in (0, 2)])
    sparsifier.step()
    twin = copy.deepcopy(parametrised)
    for model in (zeros, with_masks, parametrised):
        expected = copy.copy(model)(X)
        assert sparsify(model)[0].weight.pattern.nnz == 48
        assert_close([model(X), densify(model)(X)], [expected] * 2, 1e-6)
    assert_close(twin(X), expected)
    assert sparsify(masked(0.75), 0.5)[0].weight.pattern.nnz == 24


def test_a_layer_keeps_its_identity_hooks_and_settings_both_ways():
    model, calls = network().double().eval(), []
    first, bias, keys = model[0], model[0].bias, list(model.state_dict())
    first.register_forward_hook(lambda *args: calls.append(1))
    model[2].requires_grad_(False)
    for change, kind in ((lambda m: sparsify(m, 0.5), SparseLinear), (densify, nn.Linear)):
        assert change(model)(X.double()).dtype == torch.float64
        assert model[0] is first and type(first) is kind and first.bias is bias
        assert first.weight.requires_grad and not model[2].weight.requires_grad
        assert not any(part.training for part in model.modules())
    assert list(model.state_dict()) == keys and len(calls) == 2


def test_a_layer_that_needs_no_change_keeps_its_parameter():
    model = sparsify(network(), 0.5)
    values = model[0].weight.values
    assert sparsify(sparsify(model), 0.25)[0].weight.values is values


def doubled(layer, x):
    return x @ layer.weight.t() * 2


class Readers(nn.Module):
    def __init__(self):
        super().__init__()
        names = ["called", "typed", "read", "helped", "tied", "normed"]
        for name in names:
            setattr(self, name, nn.Linear(12, 12))
        self.inner = nn.Sequential(Passing())
        self.table, self.again = nn.Embedding(12, 12), self.called
        self.table.weight = self.tied.weight
        parametrizations.weight_norm(self.normed)

    def helper(self, x):
        return F.linear(x, self.helped.weight.view(12, 12))

    def forward(self, x):
        if isinstance(self.typed.weight, torch.Tensor):
            x = x.to(self.typed.weight.dtype)
        x = self.again(self.typed(self.called(x))) @ self.read.weight.T
        return self.inner(self.normed(self.tied(self.helper(x))))


class Passing(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(12, 12)])

    def forward(self, x):
        return sum([doubled(layer, x) for layer in self.layers])


def test_tied_and_computed_weights_are_left_with_a_reason(caplog):
    model = Readers()
    expected = model(X)
    with caplog.at_level(logging.INFO, "sparsa"):
        names = sparse_names(sparsify(model))
    assert names == ["called", "typed", "read", "helped", "inner.0.layers.0"]
    assert_close(model(X), expected, 1e-5)
    assert_close(torch.compile(model, backend="aot_eager", fullgraph=True)(X), expected, 1e-5)
    tied, normed, summary = caplog.messages[:3]
    assert "tied" in tied and "computed" in normed and "2 are left" in summary
    # The other holder of this weight is outside the part that is given.
    assert sparse_names(sparsify(model.tied, 0.5)) == []


def test_a_model_that_does_not_change_gets_a_warning(caplog):
    sparse = sparsify(network(), 0.5)
    assert not caplog.records
    for model in (nn.MultiheadAttention(4, 2), nn.ReLU(), sparse):
        sparsify(model, 0.5)
    assert [record.levelname for record in caplog.records] == ["WARNING"] * 3
    assert all("unchanged" in message for message in caplog.messages)


READS = """
X @ w.T, F.linear(X, w), w @ X.T, X.matmul(w.t()), torch.addmm(X[0, :8], X, w.transpose(0, 1))
F.linear(X.double(), w.double()), F.linear(X, w.to(X)), w.float() * 2, w.type_as(X), w.to(w) * 1
w.view(4, 24), w[1], w[:, 2:].T, torch.cat([w, w]), w.chunk(2), w.T.contiguous().view(-1), [*w]
w + 1, 1 - w, w * w, w / 2, -w, w**2, w.exp(), w.softmax(1), F.normalize(w), w.abs().mean()
X[0] * (w != 0), (w == 0) * 1.0, (w > 0) * 1.0, w.detach() + w, torch.einsum("bi,oi->bo", X, w)
F.conv1d(X[..., None], w[..., None]), F.embedding(torch.tensor([1]), w), w.new_ones(w.size(0))
torch.tensor([w.dim(), w.numel(), len(w), w.is_cuda, w.is_sparse, w.layout == torch.strided]) * 1.0
"""


@pytest.mark.parametrize("line", READS.strip().splitlines())
def test_code_that_reads_a_weight_computes_what_it_did(line):
    layer = sparsify(network(), 0.5)[0]
    twin, found = densify(copy.deepcopy(layer)), []
    for each in (twin, layer, pickle.loads(pickle.dumps(layer))):
        with torch.no_grad():
            constants = eval(line, globals(), {"w": each.weight})
        results = torch.utils._pytree.tree_leaves(eval(line, globals(), {"w": each.weight}))
        sum([x.sin().sum() for x in results], each(X).sum()).backward()
        assert each.weight.dtype == torch.float32
        found.append([constants, results, sparsa.sparse_mask(each.weight.grad, layer.weight())])
    assert_close(found[1:], found[:2], 1e-5)


def test_a_product_with_a_weight_that_is_read_stays_sparse(monkeypatch):
    weight = sparsify(network(), 0.5)[0].weight
    monkeypatch.delattr(sparsa.SparseTensor, "to_dense")
    assert_close(X @ weight.T, F.linear(X.double(), weight.double()), 1e-6)


def trained(model, optimiser, steps=2):
    def closure():
        optimiser.zero_grad()
        loss = (model(X) - 1).square().sum()
        loss.backward()
        return loss

    for _ in range(steps):
        optimiser.step(closure)


def as_dense(weight):
    return (weight() if callable(weight) else weight).detach().to_dense().clone()


@pytest.mark.parametrize("kind", OPTIMISERS, ids=lambda kind: kind.__name__)
def test_an_earlier_optimiser_goes_on_training(kind):
    model = network()
    optimiser = kind(model.parameters(), lr=0.01)
    for change in (
        lambda: sparsify(model, 0.25),
        lambda: sparsify(model, 0.5),
        lambda: sparsify(model, layout="bsc", blocksize=(2, 2)),
        lambda: densify(model),
        lambda: sparsify(model, 0.5),
    ):
        change()
        before = as_dense(model[0].weight)
        trained(model, optimiser)
        assert not torch.equal(as_dense(model[0].weight), before)


@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.Adagrad, torch.optim.Rprop])
def test_optimiser_state_and_the_gradient_follow_by_position(kind):
    model, twin = network(), network()
    optimisers = [kind(each.parameters(), lr=0.01) for each in (model, twin)]
    for options in ({}, {"sparsity": 0.3}, {"layout": "csc"}, {"sparsity": 0.6}):
        if options:
            sparsify(model, **options)
        for layer, dense in zip(model[::2], twin[::2], strict=True):
            mask = as_dense(layer.weight) != 0
            dense.weight.data *= mask
            dense.weight.register_hook(lambda grad, mask=mask: grad * mask)
            if options:
                assert_close(layer.weight.grad, dense.weight.grad * mask, 1e-4)
        for each, optimiser in zip((model, twin), optimisers, strict=True):
            trained(each, optimiser, 1)
        for layer, dense in zip(model[::2], twin[::2], strict=True):
            # The twin's momentum moves its pruned weights.
            dense.weight.data *= as_dense(layer.weight) != 0
            assert_close(as_dense(layer.weight), dense.weight, 1e-5)


def test_an_earlier_export_keeps_its_weights():
    model = network()
    expected, program = model(X), torch.export.export(model, (X,))
    module = program.module()
    assert sparse_names(sparsify(model, 0.5)) == ["0", "2"]
    assert_close([module(X), program.module()(X)], [expected] * 2)


def test_a_model_that_was_pruned_in_inference_mode_trains():
    model = network()
    optimiser = torch.optim.SGD(model.parameters(), 0.01)
    with torch.inference_mode():
        sparsify(model, 0.5).load_state_dict(sparsify(network(1), 0.5).state_dict())
    before = as_dense(model[0].weight)
    trained(model, optimiser)
    assert not torch.equal(as_dense(model[0].weight), before)


def test_a_graph_from_before_the_change_is_refused():
    model = network()
    for change in (lambda: sparsify(model, 0.5), lambda: sparsify(model, layout="csc")):
        loss = model[0](X).sum()
        change()
        with pytest.raises(RuntimeError, match="changed its pattern"):
            loss.backward()


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
@pytest.mark.parametrize("norm", [False, True])
def test_an_encoder_gives_what_it_did_at_padded_positions(norm):
    torch.manual_seed(0)
    layer, last = nn.TransformerEncoderLayer(12, 2, 16, 0, batch_first=True), nn.LayerNorm(12)
    nn.init.normal_(last.bias)
    model = nn.TransformerEncoder(layer, 2, last if norm else None).eval()
    sparsify(model.layers, 0.5)
    dense, x = densify(copy.deepcopy(model)), torch.randn(2, 3, 12)
    assert not dense._forward_hooks
    for padding in ([[0, 0, 0], [0, 1, 1]], [[0, 0, 0], [1, 0, 0]]):
        mask = torch.tensor(padding).bool()
        for is_grad_enabled in (False, True):
            with torch.set_grad_enabled(is_grad_enabled):
                found = [model(x, None, mask), copy.deepcopy(model)(x, src_key_padding_mask=mask)]
                assert_close(found, [dense(x, None, mask)] * 2, 1e-5)


class Conv1D(nn.Module):
    def __init__(self, scale=1):
        super().__init__()
        self.weight, self.scale = nn.Parameter(torch.randn(12, 8)), scale

    def forward(self, x):
        return x @ self.weight * self.scale


def test_a_conv1d_is_taken_by_what_it_computes():
    model = nn.ModuleList([Conv1D(), Conv1D(2)])
    expected, state = model[0](X), copy.deepcopy(model.state_dict())
    assert sparse_names(sparsify(model, 0.5)) == ["0"] and model[0].weight.shape == (12, 8)
    model.load_state_dict(state)
    assert_close([model[0](X), densify(model)[0](X)], [expected] * 2, 1e-5)
    assert type(model[0]) is Conv1D


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
@pytest.mark.parametrize("skipped", ["none", "encoder.layers.0"])
def test_a_transformer_works_on_and_off_its_fast_path(skipped):
    torch.manual_seed(0)
    model = nn.Transformer(12, 2, 2, 1, 16, 0, batch_first=True)
    sparsify(model, 0.5, filter=lambda name, layer: not name.startswith(skipped))
    assert len(sparse_names(model)) == (6 if skipped == "none" else 4)
    dense, x = densify(copy.deepcopy(model)), torch.randn(2, 3, 12)
    padding = torch.tensor([[False] * 3, [False, False, True]])
    masks = {"src_key_padding_mask": padding, "memory_key_padding_mask": padding}
    assert_close(model(x, x, **masks), dense(x, x, **masks), 1e-5)
    with torch.inference_mode():
        assert_close(model.eval()(x, x, **masks), dense.eval()(x, x, **masks), 1e-5)


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("source", [network, lambda seed: masked(0.7, seed)])
def test_a_dense_checkpoint_loads_whole(source, assign):
    dense, model = source(1), sparsify(network(), 0.5, layout="csc")
    state = dense.state_dict()
    keys = list(state)
    model.load_state_dict(state, assign=assign)
    assert_close(model(X), dense(X), 1e-6)
    assert model[0].weight.pattern.layout == "csc" and list(state) == keys
    assert model[0].weight.pattern.nnz == dense[0].weight.count_nonzero()
    with pytest.raises(RuntimeError, match=r"0.weight.* of shapes \[\(8, 11\)\] into \(8, 12\)"):
        model.load_state_dict(network().state_dict() | {"0.weight": torch.ones(8, 11)})


def test_a_sparse_model_is_pickled_compiled_and_transformed():
    model = sparsify(network(), 0.5)
    expected = model(X)
    assert_close(pickle.loads(pickle.dumps(model))(X), expected)
    assert_close(torch.compile(model, fullgraph=True, backend="aot_eager")(X), expected)
    biases = model[0].bias.expand(2, -1)
    batch = torch.vmap(lambda b: torch.func.functional_call(model, {"0.bias": b}, X))(biases)
    assert_close(batch[1], expected)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16, torch.complex64])
def test_a_layer_on_many_rows_goes_by_panels(dtype):
    layer = sparsify(nn.Linear(70, 50, dtype=dtype), 0.7)
    x, found = torch.randn(2, 131, 70, dtype=dtype, requires_grad=True), []
    for each in (layer, densify(copy.deepcopy(layer))):
        y = each(x)
        grads = torch.autograd.grad(y, [x, each.bias], x[..., :50].detach())
        found.append([part.to(torch.complex128) for part in (y, *grads)])
    assert_close(*found, {torch.float64: 1e-12, torch.bfloat16: 0.02}.get(dtype, 1e-5))


def test_bad_arguments_change_nothing():
    model = network()
    for error, options in [
        (ValueError, {"sparsity": 90}),
        (ValueError, {"sparsity": float("nan")}),
        (TypeError, {"sparsity": "half"}),
        (TypeError, {"filter": ["0"]}),
        (ValueError, {"layout": "dense"}),
    ]:
        with pytest.raises(error, match="sparsify: "):
            sparsify(model, **options)
    with pytest.raises(ValueError, match="sparsify: layer '2'"):
        sparsify(model, 0.5, blocksize=(8, 4))
    assert sparse_names(model) == []
    with pytest.raises(ValueError, match="meta device"):
        sparsify(model.to("meta"))
    with pytest.raises(TypeError, match="densify: model is a dict"):
        densify({})
