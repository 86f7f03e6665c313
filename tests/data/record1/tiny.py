"""The script of tiny.gradsan. It draws no random number, so each PyTorch starts it alike."""

import sys

import torch


def wave(*shape):
    return torch.arange(torch.Size(shape).numel()).mul(37).remainder(101).div(64).sub(0.75).view(shape)


layer = torch.nn.Linear(12, 8)
layer.weight.data, layer.bias.data = wave(8, 12), torch.zeros(8)
optimizer = torch.optim.Adam(layer.parameters(), float(sys.argv[1]))
for step in range(3):
    layer(wave(4 + step, 12)).tanh().square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
