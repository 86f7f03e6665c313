"""A loss-scaled float16 autocast step whose head runs in float32, after a graph break."""

import torch
import torch.nn.functional as F


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk, self.head = torch.nn.Linear(32, 64), torch.nn.Linear(64, 1)
        with torch.no_grad():
            self.head.weight *= 0.1

    def precise_head(self, h):
        # Stands for logging. What follows is compiled while the caller's autocast is active.
        torch._dynamo.graph_break()
        with torch.autocast(h.device.type, enabled=False):
            return self.head(h.float())

    def forward(self, x, goal):
        with torch.autocast(x.device.type, torch.float16):
            pred = self.precise_head(F.relu(self.trunk(x)))
        return F.mse_loss(pred, goal) * 65536.0


def case(device):
    model = Net().to(device)
    arguments = (torch.randn(256, 32, device=device), torch.randn(256, 1, device=device) + 4)
    return model, arguments
