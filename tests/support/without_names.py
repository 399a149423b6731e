"""Uses Sparsa with private names of PyTorch hidden from it, in one forked process for each case.

The first argument is JSON for a list of cases, each a list of names; the others name the `USES` to
try. It prints, for each case and use, "right" or the error. PyTorch itself keeps the names.
"""

import functools
import gc
import importlib.machinery
import importlib.util
import json
import os
import pkgutil
import sys
import traceback
import warnings
from pathlib import Path
from unittest import mock

import torch
from torch import func
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode

DENSE = torch.tensor([[4.0, 1, 0], [0, 5, 2], [1, 0, 3]], dtype=torch.float64)
VALUES, X = DENSE[DENSE != 0], torch.arange(6.0, dtype=torch.float64).view(3, 2)


class Dense:
    """The oracle: each use also runs on this, which has the same methods as `Sparse`."""

    def matrix(self, values):
        return values.new_zeros(3, 3).index_put(tuple(DENSE.nonzero().T), values)

    def dense(self, a):
        return a

    def layer(self):
        layer = torch.nn.Linear(3, 3, dtype=torch.float64)
        layer.weight.data, layer.bias.data = DENSE.clone(), X[:, 0].clone()
        layer.weight.register_hook(lambda grad: grad * (DENSE != 0))
        return layer

    def jacobian(self, f):
        return func.jacrev(f)


class Sparse:
    def __init__(self):
        import sparsa

        self.sparsa, self.pattern = sparsa, sparsa.to_sparse(DENSE, layout="csr").pattern

    def matrix(self, values):
        return self.sparsa.SparseTensor(self.pattern, values)

    def dense(self, a):
        return a.to_dense()

    def layer(self):
        return self.sparsa.torch.SparseLinear.from_linear(Dense().layer())

    def jacobian(self, f):
        return lambda x: self.sparsa.jacobian(f)(x).to_dense()


def leaves():
    return VALUES.clone().requires_grad_(), X.clone().requires_grad_()


def loss(lib, values, x=X):
    return (lib.matrix(values) @ x).square().sum()


def operations(lib):
    values, x = leaves()
    a = lib.matrix(values)
    results = [a @ x, a.T @ x.float().double(), (a * 2).sin() @ x, torch.linalg.solve(a, x)]
    results += [lib.dense(a @ a + a * a), a.sum()]
    sum(y.square().sum() for y in results).backward()
    return results, values.grad, x.grad


def second_order(lib):
    values, x = leaves()
    (grad,) = torch.autograd.grad(loss(lib, values, x), values, create_graph=True)
    return torch.autograd.grad(grad.square().sum(), (values, x))


def training(lib):
    layer = lib.layer()
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.01, momentum=0.9)
    for _ in range(2):
        optimizer.zero_grad()
        layer(X.T).square().sum().backward()
        optimizer.step()
    with torch.no_grad():
        return layer(X.T)


def zero_tensors(lib):
    values, x = leaves()
    # A slice has an address other than 0, but still no memory.
    zeros = torch._efficientzerotensor((4, 2), dtype=torch.float64)[1:]
    return torch.autograd.grad(lib.matrix(values) @ x, (values, x), zeros)[1] + 1


def escaped_tensors(lib):
    kept = []
    func.grad(lambda x: (kept.append(x), x.sum())[1])(X)
    return lib.matrix(VALUES) @ kept[0].detach()


def other_modes(lib):
    with torch.inference_mode():
        inferred = lib.matrix(VALUES) @ X
    with torch.autocast("cpu", torch.bfloat16):
        return inferred, lib.matrix(VALUES.float()) @ X.float()


def torch_sparse(lib):
    values, x = leaves()
    theirs = torch.sparse_coo_tensor(DENSE.nonzero().T, values, check_invariants=True)
    a = lib.sparsa.to_sparse(theirs) if isinstance(lib, Sparse) else theirs.to_dense()
    return torch.autograd.grad((a @ x).square().sum(), (values, x))


EAGER = [
    *[operations, second_order, training, zero_tensors],
    *[escaped_tensors, other_modes, torch_sparse],
]


def forward_mode(lib):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(loss(lib, forward_ad.make_dual(VALUES, VALUES + 1))).tangent


def grad(lib):
    return func.grad(functools.partial(loss, lib))(VALUES)


def vjp(lib):
    return func.vjp(lambda x: lib.matrix(VALUES) @ x, X)[1](X)


def jvp(lib):
    return func.jvp(functools.partial(loss, lib), (VALUES,), (VALUES + 1,))


def vmap(lib):
    return func.vmap(lambda x: lib.matrix(VALUES) @ x, 1)(X)


def functionalize(lib):
    return func.functionalize(lambda x: lib.matrix(VALUES) @ x.clone().add_(1))(X)


def batched_gradients(lib):
    x = leaves()[1]
    seeds = torch.stack([X, X + 1])
    return torch.autograd.grad(lib.matrix(VALUES) @ x, x, seeds, is_grads_batched=True)


class _Doubling(TorchDispatchMode):
    """Doubles products, so that one which it does not see is wrong."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **(kwargs or {}))
        if op.namespace == "sparsa":
            return [result[0] * 2]
        return result * 2 if op is torch.ops.aten.mm.default else result


def dispatch_mode(lib):
    a = lib.matrix(VALUES)
    with _Doubling():
        return a @ X


def tracer(lib):
    a = lib.matrix(VALUES)
    return make_fx(lambda x: a @ x)(X)(X + 1)


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a, x):
        with torch.enable_grad():
            return (a @ x).detach()


def untracked_argument(lib):
    """A `Function` would lose the gradient of a sparse argument, so that must be refused."""
    values, x = leaves()
    try:
        _Sum.apply(lib.matrix(values), x)
    except TypeError as error:
        return "cannot track" in str(error)
    return isinstance(lib, Dense)


def checkpoint(lib):
    layer, other = lib.layer(), lib.layer()
    torch.nn.init.zeros_(other.bias)
    other.load_state_dict(layer.state_dict())
    return other(X.T)


QUICK = [
    *[forward_mode, grad, vjp, jvp, vmap, functionalize, batched_gradients],
    *[dispatch_mode, untracked_argument],
]


def hessian(lib):
    return func.hessian(functools.partial(loss, lib))(VALUES)


def jacobian(lib):
    return lib.jacobian(lambda x: (lib.matrix(VALUES) @ x).sin())(X)


def compiled(lib):
    values, x = leaves()
    y = torch.compile(functools.partial(loss, lib), backend="aot_eager")(values, x)
    return y, torch.autograd.grad(y, (values, x))


def compiled_transform(lib):
    def derivative(values):
        return func.jvp(functools.partial(loss, lib), (values,), (values + 1,))

    return torch.compile(derivative, backend="eager")(VALUES)


def exported(lib):
    x = leaves()[1]
    module = torch.export.export(lib.layer(), (X.T,), strict=False).module()
    return torch.autograd.grad(module(x.T).square().sum(), x), func.vmap(module)(X.T[None])


SLOW = [tracer, checkpoint, hessian, jacobian, compiled, compiled_transform, exported]
USES = {use.__name__: use for use in EAGER + QUICK + SLOW}


def outcomes(hidden, load_backend, expected):
    def resolve_name(name, resolve=pkgutil.resolve_name):
        if name in hidden:
            raise AttributeError(name)
        return resolve(name)

    pkgutil.resolve_name = resolve_name
    load_backend(torch)
    lib, found = Sparse(), {}
    for name, wanted in expected.items():
        try:
            torch.testing.assert_close(USES[name](lib), wanted)
            found[name] = "right"
        except Exception as error:
            # Dynamo wraps an error that an operator raises while it is traced.
            cause = error
            while cause and type(cause).__name__ != "MissingInterfaceError":
                cause = cause.__context__
            found[name] = str(cause) if cause else f"wrong: {traceback.format_exc()}"
    return found


def import_all_but_the_backend():
    """Does once what every child would. Returns the hook that loads the backend."""
    root = Path(importlib.util.find_spec("sparsa").origin).parent
    code = {str(path): compile(path.read_bytes(), path, "exec") for path in root.rglob("*.py")}
    loader = importlib.machinery.SourceFileLoader
    read = loader.get_code
    loader.get_code = lambda self, name: code.get(self.path) or read(self, name)
    hooks = {}
    with mock.patch(
        "wrapt.register_post_import_hook", lambda hook, name: hooks.update({name: hook})
    ):
        importlib.import_module("sparsa")
    assert "sparsa._backends.torch" not in sys.modules
    return hooks["torch"]


def main(cases, *names):
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    # If a tracer came first, autograd would start threads for its fake devices, and forbid forks.
    leaves()[1].sum().backward()
    expected = {name: USES[name](Dense()) for name in names}
    load_backend = import_all_but_the_backend()
    gc.disable()
    for hidden in json.loads(cases):
        if (child := os.fork()) == 0:
            try:
                print(json.dumps(outcomes(hidden, load_backend, expected)), flush=True)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        if status := os.waitpid(child, 0)[1]:
            sys.exit(f"without {hidden} the process ended with status {status}")


if __name__ == "__main__":
    main(*sys.argv[1:])
    os._exit(0)
