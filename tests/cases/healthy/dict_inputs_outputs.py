"""A nested batch dictionary in, a dictionary of loss and metrics out, under bf16 autocast."""

import torch
import torch.nn as nn
import torch.nn.functional as F


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.category, self.dense = nn.Embedding(50, 16, padding_idx=0), nn.Linear(12, 32)
        self.trunk = nn.Sequential(nn.Linear(48, 64), nn.SiLU())
        self.kind, self.amount = nn.Linear(64, 7), nn.Linear(64, 1)

    def forward(self, batch):
        with torch.autocast(batch["dense"].device.type, torch.bfloat16):
            h = self.trunk(
                torch.cat(
                    [self.category(batch["ids"]).sum(1), self.dense(batch["dense"]).float()], -1
                )
            )
            logits = self.kind(h)
            kind_loss = F.cross_entropy(logits, batch["targets"]["kind"])
            amount_loss = F.huber_loss(
                self.amount(h).squeeze(-1).float(), batch["targets"]["amount"]
            )
        return {
            "loss": kind_loss + batch["amount_weight"] * amount_loss,
            "logits": logits.detach(),
            "note": None,
            "metrics": {"kind_loss": kind_loss.detach(), "predicted": logits.argmax(-1)},
        }


def case(device):
    targets = {
        "kind": torch.randint(0, 7, (40,), device=device),
        "amount": torch.randn(40, device=device),
    }
    batch = {
        "ids": torch.randint(0, 50, (40, 3), device=device),
        "dense": torch.randn(40, 12, device=device),
        "targets": targets,
        "amount_weight": 0.5,
        "split": "train",
    }
    return Net().to(device), (batch,)
