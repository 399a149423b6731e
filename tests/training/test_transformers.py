"""Pruned Hugging Face models, through that library's saving, loading and training."""

import copy

import pytest
import torch

from sparsa.torch import SparseLinear, densify, sparsify
from support.operands import assert_close

transformers = pytest.importorskip("transformers")
TOKENS = torch.randint(20, (8, 5), generator=torch.Generator().manual_seed(0))


def gpt2():
    torch.manual_seed(0)
    sizes = {"n_embd": 8, "n_layer": 1, "n_head": 2, "n_positions": 8, "vocab_size": 20}
    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0, initializer_range=0.5)
    return transformers.GPT2LMHeadModel(config).eval()


def bert():
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 20}
    config = transformers.BertConfig(**sizes, intermediate_size=16, initializer_range=0.5)
    return transformers.BertForMaskedLM(config).eval()


def patterns(model):
    return [layer.weight.pattern for layer in model.modules() if isinstance(layer, SparseLinear)]


@pytest.mark.parametrize(
    ("make", "count", "way"),
    [(gpt2, 4, "whole"), (bert, 6, "part"), (bert, 7, "state"), (gpt2, 4, "shards")],
)
def test_a_saved_model_is_a_dense_one_with_zeros(make, count, way, tmp_path):
    model = make()
    sparsify(model.base_model if way == "part" else model, 0.5)
    assert len(patterns(model)) == count
    expected = model(TOKENS).logits
    assert_close(densify(copy.deepcopy(model))(TOKENS).logits, expected, 1e-4)
    options = {"state": {"state_dict": model.state_dict()}, "shards": {"max_shard_size": 1000}}
    model.save_pretrained(tmp_path, **options.get(way, {}))
    loaded, report = type(model).from_pretrained(tmp_path, output_loading_info=True)
    assert not any(report.values()) and not patterns(loaded)
    assert_close(loaded(TOKENS).logits, expected, 1e-4)
    sparsify(loaded.base_model if way == "part" else loaded)
    assert patterns(loaded) == patterns(model)


def test_a_write_to_the_dense_copy_of_a_weight_raises():
    model = sparsify(gpt2(), 0.5)
    weight = model.state_dict()["transformer.h.0.mlp.c_fc.weight"]
    with pytest.raises(RuntimeError, match="Inplace update"):
        weight.mul_(2)
    assert not weight.clone().zero_().any()


def test_a_checkpoint_with_patterns_still_loads():
    model, other = sparsify(bert(), 0.5), sparsify(bert(), 0.9)
    compact = {key: x.detach() for key, x in model.state_dict(keep_vars=True).items()}
    assert any(key.endswith("weight.pattern") for key in compact)
    other.load_state_dict(compact)
    assert_close(other(TOKENS).logits, model(TOKENS).logits)


@pytest.mark.filterwarnings("ignore:.*pin_memory")
@pytest.mark.parametrize("reentrant", [False, True])
def test_a_trainer_resumes_where_it_was(reentrant, tmp_path):
    def run(model, resume=None):
        arguments = transformers.TrainingArguments(
            tmp_path,
            max_steps=4,
            save_steps=2,
            learning_rate=0.01,
            per_device_train_batch_size=2,
            gradient_checkpointing=reentrant,
            gradient_checkpointing_kwargs={"use_reentrant": True},
            use_cpu=True,
            disable_tqdm=True,
        )
        data = [{"input_ids": row, "labels": row} for row in TOKENS]
        transformers.Trainer(model, arguments, train_dataset=data).train(resume)
        return model.eval()(TOKENS).logits

    def pruned():
        model = sparsify(gpt2(), 0.5)
        # These stay stored zeros, since they do not train.
        model.transformer.h[0].attn.c_proj.weight.requires_grad_(False).data.zero_()
        return model

    model, resumed = pruned(), pruned()
    before, expected = model(TOKENS).logits, run(model)
    assert not torch.allclose(before, expected)
    assert_close(run(resumed, str(tmp_path / "checkpoint-2")), expected, 1e-6)
    assert patterns(resumed) == patterns(model)
    loaded = type(model).from_pretrained(tmp_path / "checkpoint-4")
    assert_close(loaded(TOKENS).logits, expected, 1e-4)
