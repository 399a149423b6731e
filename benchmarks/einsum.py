"""Times `einsum` beside the operations that an equation spells, and MTTKRP beside its peers."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import machine
import torch
from report import table, write
from timing import Run, Unavailable, contest

import sparsa


def step(f: Callable[..., Any], *operands: Any) -> Callable[[], Run]:
    """The result with the gradients of all operands."""
    leaves = [own.detach().requires_grad_() for own in operands]

    def values(x: Any) -> torch.Tensor:
        return x.values() if isinstance(x, sparsa.SparseTensor) else x

    def prepare() -> Run:
        seed = torch.ones_like(values(f(*leaves)))

        def run() -> list[torch.Tensor]:
            result = values(f(*leaves))
            return [result, *torch.autograd.grad(result, [values(own) for own in leaves], seed)]

        return run

    return prepare


def scattered(shape: tuple[int, ...], entries: int) -> sparsa.SparseTensor:
    indices = torch.stack([torch.randint(size, (entries,)) for size in shape])
    return sparsa.coo_tensor(indices, torch.randn(entries), shape)


def spelled() -> str:
    a, b = (scattered((20_000, 20_000), 200_000).to_sparse(layout="csr") for _ in range(2))
    x, y, layer = torch.randn(20_000, 64), torch.randn(20_000, 64), scattered((1024, 1024), 100_000)
    cases: list[tuple[str, str, Callable[..., Any], tuple[Any, ...]]] = [
        ("ij,jk->ik", "A @ X", lambda a, x: a @ x, (a, x)),
        ("ij,j->i", "A @ x", lambda a, x: a @ x, (a, x[:, 0].clone())),
        ("ji,jk->ik", "A.T @ X", lambda a, x: a.T @ x, (a, x)),
        ("bi,ij->bj", "X @ A", lambda x, a: x @ a, (torch.randn(256, 1024), layer)),
        ("ij,jk->ik", "A @ B", lambda a, b: a @ b, (a, b)),
        ("ij,ij->ij", "A * B", lambda a, b: a * b, (a, a + b)),
        ("ij,j->ij", "A * x", lambda a, x: a * x, (a, x[:, 0].clone())),
        ("ij->j", "A.sum(0)", lambda a: a.sum(0), (a,)),
        (
            "ir,jr,ij->ij",
            "sampled_matmul(X, Y.T, A) * A",
            lambda x, y, a: sparsa.sampled_matmul(x, y.T, a) * a,
            (x, y, a),
        ),
    ]
    rows = []
    for equation, title, f, operands in cases:
        ours = step(lambda *own, equation=equation: sparsa.einsum(equation, *own), *operands)
        own, other = map(float, contest({"einsum": ours, title: step(f, *operands)}).values())
        rows.append([f"`{equation}`", f"`{title}`", f"{1e3 * own:.2f}", f"{own / other:.2f}"])
    return table(["Equation", "Spells", "With gradients (ms)", "Over that"], rows)


def mttkrp() -> str:
    shape, rank = (20_000, 10_000, 2_000), 32
    tensor, (b, c) = scattered(shape, 1_000_000), (torch.randn(size, rank) for size in shape[1:])
    i, j, k = tensor.indices()

    def ours(tensor: Any, b: Any, c: Any) -> Any:
        return sparsa.einsum("ijk,jr,kr->ir", tensor, b, c)

    def gathers(values: Any, b: Any, c: Any) -> Any:
        terms = values[:, None] * b.index_select(0, j) * c.index_select(0, k)
        return torch.zeros(shape[0], rank).index_add(0, i, terms)

    def pydata() -> Run:
        try:
            import sparse
        except ImportError:
            raise Unavailable("not installed") from None
        own = sparse.COO(tensor.indices().numpy(), tensor.values().numpy(), shape=shape)
        product = lambda: (own[..., None] * b.numpy()[:, None] * c.numpy()).sum((1, 2))  # noqa: E731
        return lambda: [product().todense()]

    peer = "gathers and `index_add`"
    both = contest({"Sparsa": step(ours, tensor, b, c), peer: step(gathers, tensor.values(), b, c)})
    forward = contest(
        {
            "Sparsa": lambda: lambda: [ours(tensor, b, c)],
            peer: lambda: lambda: [gathers(tensor.values(), b, c)],
            "pydata/sparse": pydata,
        }
    )

    def cell(times: dict[str, Any], name: str) -> str:
        own = times.get(name, "")
        return own if isinstance(own, str) else f"{1e3 * own:,.1f} ({own / times['Sparsa']:,.1f}×)"

    rows = [[name, cell(forward, name), cell(both, name)] for name in forward]
    return table(["MTTKRP", "Forward (ms)", "With gradients (ms)"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", type=Path, help="a page whose tables are replaced")
    args = parser.parse_args()
    torch.manual_seed(0)
    text = "\n\n".join([machine.described("torch"), spelled(), mttkrp()])
    print(text)
    if args.write:
        write(args.write, {"einsum": text})


if __name__ == "__main__":
    main()
