"""Trains a classifier whose bfloat16 logits lie near 1000. With `--cured`, it asks for the pin."""

import sys

import torch

if "--cured" in sys.argv:
    import gradsan

    gradsan.cure("pin")


class Head(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(0.2 * torch.randn(2, 64, 128))
        self.bias = torch.nn.Parameter(torch.randn(128))

    def forward(self, x):
        with torch.autocast("cpu", torch.bfloat16):
            bias = (self.bias + 1000).bfloat16()
            logits = 0.9 * (x @ self.weight[0]) + 1.1 * (x @ self.weight[1]) + bias
            shifted = logits.float() - 1000
            return (shifted.exp().sum(1).log() - shifted[:, 0]).mean()


model = torch.compile(Head())
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for _ in range(40):
    model(torch.randn(128, 64)).backward()
    optimizer.step()
    optimizer.zero_grad()
