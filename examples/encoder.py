"""Prunes a pretrained text encoder, fine-tunes it, saves it, and exports it in a new process.

The task is to tell from a docstring which package of Python's standard library it belongs to. It
needs `safetensors`, and unless the model is "small", `transformers`.
"""

import argparse
import ast
import copy
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
import zlib
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file

from sparsa.torch import SparseLinear, sparsify

PACKAGES = ("asyncio", "email", "importlib", "logging", "multiprocessing", "unittest", "xml")
LENGTH, BATCH, WORDS = 64, 16, 4096


def docstrings() -> dict[str, int]:
    found, kinds = {}, (ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)
    for label, package in enumerate(PACKAGES):
        for path in sorted(Path(sysconfig.get_path("stdlib"), package).rglob("*.py")):
            nodes = [] if "test" in path.parts[-3:] else ast.walk(ast.parse(path.read_bytes()))
            texts = (ast.get_docstring(node) for node in nodes if isinstance(node, kinds))
            found.update((text, label) for text in texts if text)
    return found


class Classifier(torch.nn.Module):
    """An encoder under a linear head. Token 0 is padding."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name
        if name == "small":
            self.words = torch.nn.Embedding(WORDS, width := 32)
            layer = torch.nn.TransformerEncoderLayer(width, 2, 64, 0, batch_first=True)
            self.encoder = torch.nn.TransformerEncoder(layer, 1, mask_check=False)
        else:
            from transformers import AutoModel

            self.encoder = AutoModel.from_pretrained(name)
            width = self.encoder.config.hidden_size
        self.head = torch.nn.Linear(width, len(PACKAGES))

    def tokens(self, texts: list[str]) -> torch.Tensor:
        if self.name == "small":
            ids = [[1 + zlib.crc32(w.encode()) % (WORDS - 1) for w in t.split()] for t in texts]
        else:
            from transformers import AutoTokenizer

            tokenizer = AutoTokenizer.from_pretrained(self.name)
            ids = tokenizer(texts, truncation=True, max_length=LENGTH)["input_ids"]
        return torch.tensor([(each + [0] * LENGTH)[:LENGTH] for each in ids])

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        real = tokens != 0
        if self.name == "small":
            hidden = self.encoder(self.words(tokens), src_key_padding_mask=~real)
            real = real[:, : hidden.shape[1]]
        else:
            hidden = self.encoder(tokens, attention_mask=real).last_hidden_state
        return self.head((hidden * real[..., None]).sum(1) / real.sum(1, keepdim=True))


def prune(model: Classifier, sparsity: float) -> Classifier:
    return sparsify(model, sparsity, filter=lambda name, layer: name != "head")


def splits(model: Classifier) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """Tokens and labels for training, and every fifth for testing."""
    texts = docstrings()
    tokens, labels = model.tokens(list(texts)), torch.tensor(list(texts.values()))
    is_test = torch.arange(len(labels)) % 5 == 0
    return [(tokens[chosen], labels[chosen]) for chosen in (~is_test, is_test)]


def fit(model: Classifier, data: tuple[torch.Tensor, ...], steps: int, rate: float) -> None:
    optimiser = torch.optim.AdamW(model.train().parameters(), rate)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0.1, steps)
    for _ in range(steps):
        chosen = torch.randint(len(data[0]), (BATCH,))
        optimiser.zero_grad()
        F.cross_entropy(model(data[0][chosen]), data[1][chosen]).backward()
        optimiser.step()
        schedule.step()


@torch.no_grad()
def measure(title: str, model: torch.nn.Module, data: tuple[torch.Tensor, ...]) -> None:
    guesses, times = [], []
    for tokens in data[0].split(BATCH):
        start = time.perf_counter()
        guesses.append(model(tokens).argmax(1))
        times.append(time.perf_counter() - start)
    accuracy = (torch.cat(guesses) == data[1]).float().mean()
    print(f"{title}: accuracy {accuracy:.3f}, {1000 * statistics.median(times):.1f} ms a batch")


def main(name: str, sparsity: float, steps: int) -> None:
    torch.manual_seed(0)
    dense, rate = Classifier(name), 1e-2 if name == "small" else 1e-4
    training, test = splits(dense)
    fit(dense, training, steps, rate)
    measure("pruned at once", prune(copy.deepcopy(dense).eval(), sparsity), test)

    model, stages = copy.deepcopy(dense), (0.55, 0.8, 0.92, 1)
    for share in stages:
        fit(prune(model, share * sparsity), training, steps, 3 * rate)
    fit(dense, training, len(stages) * steps, rate)
    measure("dense, after as many steps", dense.eval(), test)
    layers = sum(isinstance(module, SparseLinear) for module in model.modules())
    measure(f"{layers} layers pruned in four stages, and fine-tuned", model.eval(), test)
    with tempfile.TemporaryDirectory() as folder:
        # Without `keep_vars` a model of Hugging Face's saves dense weights with zeros.
        save_file(model.state_dict(keep_vars=True), file := f"{folder}/model.safetensors")
        sys.stdout.flush()
        subprocess.run([sys.executable, __file__, "--model", name, "--load", file], check=True)


def reload(name: str, file: str) -> None:
    # The checkpoint brings the patterns, so any sparsity will do here.
    model = prune(Classifier(name), 1).eval()
    model.load_state_dict(load_file(file))
    test = splits(model)[1]
    measure("loaded in a new process", model, test)
    sizes = ({0: torch.export.Dim.DYNAMIC},)
    program = torch.export.export(model, (test[0][:BATCH],), dynamic_shapes=sizes)
    torch.export.save(program, file := file + ".pt2")
    measure("exported", torch.export.load(file).module(), test)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--sparsity", type=float, default=0.9)
    parser.add_argument("--steps", type=int, default=100, help="of training, in each stage")
    parser.add_argument("--load", help="a checkpoint to measure and export")
    options = parser.parse_args()
    if options.load:
        reload(options.model, options.load)
    else:
        main(options.model, options.sparsity, options.steps)
