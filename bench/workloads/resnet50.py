"""torchvision ResNet-50."""

import torch
import torch.nn.functional as F
import torchvision


class Step(torch.nn.Module):
    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, x, y):
        with torch.autocast(x.device.type, torch.bfloat16):
            return F.cross_entropy(self.net(x), y)


def case(device):
    model = Step(torchvision.models.resnet50()).to(device)
    arguments = (
        torch.randn(16, 3, 224, 224, device=device),
        torch.randint(0, 21, (16,), device=device),
    )
    return model, arguments
