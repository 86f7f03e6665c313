"""A float16 point-set layer that adds a max-pooled summary back to every point."""

import torch


class SetLayer(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.lift, self.refine, self.share = (
            torch.nn.Parameter(torch.randn(width, width) / width**0.5) for _ in range(3)
        )

    def forward(self, points):
        h = points @ self.lift
        h = h + h @ self.refine
        summary = h.amax(dim=1, keepdim=True).expand_as(h)
        return (h + summary @ self.share).float().square().mean()


def case(device):
    model = SetLayer(8).to(device, torch.float16)
    arguments = (torch.randn(2, 12, 8, device=device, dtype=torch.float16, requires_grad=True),)
    return model, arguments
