"""A FIFO feature queue shifted by one row, then used as negatives for a similarity score."""

import torch


class Queue(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("bank", torch.randn(10, 8))
        self.proj = torch.nn.Linear(8, 8)

    def forward(self, x):
        self.bank[1:] = self.bank[:-1].clone()
        return self.proj(x) @ self.bank.T


def case(device):
    return Queue().to(device), (torch.randn(4, 8, device=device),)
