"""Trains through an activation whose hand-written backward lacks a term."""

import torch
from torch import nn


class Swish(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x.sigmoid()

    @staticmethod
    def backward(ctx, grad_output):
        (x,) = ctx.saved_tensors
        return grad_output * x.sigmoid()  # It should add x * sigmoid * (1 - sigmoid).


torch.manual_seed(0)
model = nn.ModuleDict({"hidden": nn.Linear(16, 32), "output": nn.Linear(32, 1)})
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(20):
    x = torch.randn(64, 16)
    prediction = model["output"](Swish.apply(model["hidden"](x)))
    (prediction - x[:, :1] * x[:, 1:2]).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
