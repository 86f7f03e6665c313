"""A one-block GPT whose output layer shares the token embedding, under bf16 autocast."""

import torch
import torch.nn as nn
import torch.nn.functional as F


class Net(nn.Module):
    def __init__(self, vocab=256, d=64):
        super().__init__()
        self.tok, self.pos = nn.Embedding(vocab, d), nn.Embedding(32, d)
        self.n1, self.n2, self.n3 = (nn.LayerNorm(d) for _ in range(3))
        self.qkv, self.out = nn.Linear(d, 3 * d), nn.Linear(d, d)
        self.mlp = nn.Sequential(nn.Linear(d, 4 * d), nn.GELU("tanh"), nn.Linear(4 * d, d))
        self.head = nn.Linear(d, vocab, bias=False)
        self.head.weight = self.tok.weight
        for table in (self.tok, self.pos):
            nn.init.normal_(table.weight, std=0.02)

    def forward(self, ids):
        with torch.autocast(ids.device.type, torch.bfloat16):
            h = self.tok(ids[:, :-1]) + self.pos(torch.arange(ids.shape[1] - 1, device=ids.device))
            q, k, v = self.qkv(self.n1(h)).unflatten(-1, (3, 4, 16)).permute(2, 0, 3, 1, 4)
            h = h + self.out(
                F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
            )
            h = h + self.mlp(self.n2(h))
            return F.cross_entropy(self.head(self.n3(h)).flatten(0, 1), ids[:, 1:].flatten())


def case(device):
    return Net().to(device), (torch.randint(0, 256, (4, 33), device=device),)
