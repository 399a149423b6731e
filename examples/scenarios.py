"""Five things that break other sparse libraries, in PyTorch."""

import torch

import sparsa

# 1. Indexing is differentiable.
A = sparsa.coo_tensor([[0, 1, 1], [1, 0, 2]], [2.0, -3.0, 5.0], requires_grad=True)
(A[1] ** 2).sum().backward()
print("indexing:", A.grad.values().tolist())

# 2. Converting to the layout that a tensor has is free, and every conversion passes gradients.
A = sparsa.diags([4.0, 6.0], layout="csr", requires_grad=True)
B = A.to_sparse(layout="csr").to_sparse(layout="bsc")
(B @ torch.tensor([2.0, -1.0])).sum().backward()
print("conversion:", A.grad.values().tolist())

# 3. A gradient has the tensor's pattern. For more of it, store more zeros.
A = sparsa.diags([2.0, 5.0], layout="csr", dtype=torch.float32)
x = torch.tensor([3.0, 7.0])
gradient = torch.func.grad(lambda A: (A @ x).sum())
print("pattern:", gradient(A).values().tolist())
print("extended:", gradient(A.extend(sparsa.to_sparse(torch.ones(2, 2)))).values().tolist())

# 4. Masks are differentiable, to any order.
d = torch.tensor([4.0, 5.0, 6.0], dtype=torch.float64)
mask = sparsa.coo_tensor([[0, 2]], [1, 1])
print("mask:", torch.func.grad(lambda d: (sparsa.sparse_mask(d, mask) ** 2).sum())(d).tolist())
print("gradcheck:", sparsa.gradcheck(lambda d: sparsa.sparse_mask(d, mask) ** 2, d))

# 5. Transforms take and return sparse tensors, whose pattern may be found inside the function.
species = torch.tensor([1, 6, 1, 8, 6, 1, 1, 8, 6, 1])


def features(points: torch.Tensor) -> sparsa.SparseTensor:
    present = [int(kind) for kind in species.unique()]
    radii = [points[species == kind].norm(dim=1, keepdim=True) for kind in present]
    rows = [(radius * torch.arange(1, 6)).sin().sum(0) for radius in radii]
    return sparsa.coo_tensor([present], torch.stack(rows))


output, pullback = sparsa.vjp(features, torch.randn(10, 3))
print("transform:", output.shape, "->", tuple(pullback(output)[0].shape))
