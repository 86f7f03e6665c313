"""A supernet that picks two of its six layers at each step, with Python's random.sample."""

import random

import torch


class Supernet(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList(torch.nn.Linear(6, 6) for _ in range(6))

    def forward(self, x):
        for i in random.sample([0, 1, 2, 3, 4, 5], 2):
            x = self.layers[i](x).tanh()
        return x


def case(device):
    return Supernet().to(device), (torch.randn(5, 6, device=device),)
