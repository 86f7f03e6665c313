"""Regression plus load-balancing loss of a top-2 mixture of eight experts, under bf16 autocast."""

import torch
import torch.nn as nn
import torch.nn.functional as F


class Net(nn.Module):
    def __init__(self, d=32, experts=8):
        super().__init__()
        self.norm, self.router = nn.LayerNorm(d), nn.Linear(d, experts, bias=False)
        self.w_in = nn.Parameter(torch.randn(experts, d, 64) / d**0.5)
        self.w_out = nn.Parameter(torch.randn(experts, 64, d) / 8)

    def forward(self, x, goal):
        with torch.autocast(x.device.type, torch.bfloat16):
            z = self.norm(x)
            probs = self.router(z).float().softmax(-1)
            top, which = probs.topk(2, dim=-1)
            gates = torch.zeros_like(probs).scatter(1, which, top / top.sum(-1, keepdim=True))
            answers = F.silu(z @ self.w_in) @ self.w_out
            h = x + (answers * gates.t()[..., None]).sum(0)
            balance = ((gates > 0).float().mean(0) * probs.mean(0)).sum() * probs.shape[1]
            return F.mse_loss(h, goal) + 0.01 * balance


def case(device):
    model = Net().to(device)
    arguments = (torch.randn(256, 32, device=device), torch.randn(256, 32, device=device))
    return model, arguments
