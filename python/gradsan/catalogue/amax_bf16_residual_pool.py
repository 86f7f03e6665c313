"""A bfloat16 point-set block: residual mixing, then a max-pooled global feature added back."""

import torch


class Block(torch.nn.Module):
    def __init__(self, d=8):
        super().__init__()
        self.lift, self.mix, self.glob = (torch.nn.Linear(d, d, bias=False) for _ in range(3))

    def forward(self, pts):
        h = self.lift(pts)
        h = h + self.mix(h)
        return h + self.glob(h.amax(1, keepdim=True).expand_as(h))


def case(device):
    model = Block().to(device, torch.bfloat16)
    arguments = (torch.randn(3, 20, 8, device=device, dtype=torch.bfloat16, requires_grad=True),)
    return model, arguments
