"""The backward pass is compiled too."""

import torch

torch._dynamo.config.compiled_autograd = True
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.GELU(), torch.nn.Linear(16, 2))


@torch.compile
def step(x):
    model(x).square().mean().backward()


for _ in range(4):
    step(torch.randn(5, 8))
print([weight.grad.tolist() for weight in model.parameters()])
