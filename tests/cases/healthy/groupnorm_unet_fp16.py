"""A one-level GroupNorm UNet with a time embedding and a scaled loss, under fp16 autocast."""

import torch
import torch.nn as nn
import torch.nn.functional as F


class Net(nn.Module):
    def __init__(self, c=16):
        super().__init__()
        self.stem, self.time = nn.Conv2d(3, c, 3, padding=1), nn.Linear(16, c)
        self.down = nn.Sequential(
            nn.GroupNorm(4, c), nn.SiLU(), nn.Conv2d(c, c, 3, stride=2, padding=1)
        )
        self.mid = nn.Sequential(nn.GroupNorm(4, c), nn.SiLU(), nn.Conv2d(c, c, 3, padding=1))
        self.out = nn.Sequential(
            nn.GroupNorm(4, 2 * c), nn.SiLU(), nn.Conv2d(2 * c, 3, 3, padding=1)
        )

    def forward(self, img, when, noise):
        with torch.autocast(img.device.type, torch.float16):
            skip = self.stem(img)
            h = self.down(skip) + self.time(F.silu(when))[:, :, None, None]
            h = F.interpolate(h + self.mid(h), scale_factor=2, mode="nearest")
            return F.mse_loss(self.out(torch.cat([h, skip], 1)).float(), noise) * 1024.0


def case(device):
    noise = torch.randn(4, 3, 16, 16, device=device)
    model = Net().to(device)
    arguments = (
        0.6 * torch.randn_like(noise) + 0.8 * noise,
        torch.randn(4, 16, device=device),
        noise,
    )
    return model, arguments
