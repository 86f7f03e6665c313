"""A small language model, and other ways to lay out the same weights."""

import copy

import numpy
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

VOCAB, WIDTH, HEADS = 96, 32, 4


class Block(nn.Module):
    def __init__(self, way):
        super().__init__()
        self.way, self.qkv, self.is_split = way, None, False
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.q, self.k, self.v, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.up, self.down = nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)
        for layer in (self.q, self.k, self.v, self.up):
            nn.init.zeros_(layer.bias)

    def forward(self, x):
        h, rate = self.norm1(x), self.way.get("dropout", 0) * self.training
        qkv = self.qkv(h).chunk(3, -1) if self.qkv else (self.q(h), self.k(h), self.v(h))
        heads = (one.unflatten(-1, (HEADS, -1)).transpose(1, 2) for one in qkv)
        in_attention = 0.0 if "plain-attention" in self.way else rate
        mixed = F.scaled_dot_product_attention(*heads, is_causal=True, dropout_p=in_attention)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        h = Enter.apply(self.norm2(x)) if self.is_split else self.norm2(x)
        h = F.dropout(F.relu(self.up(h)), rate)
        if self.is_split:
            return x + Leave.apply(F.linear(h, self.down.weight)) + self.down.bias
        return x + self.down(h)


class Model(nn.Module):
    def __init__(self, way):
        super().__init__()
        self.way, self.embed = way, nn.Embedding(VOCAB, WIDTH, sparse="sparse" in way)
        nn.init.normal_(self.embed.weight, std=0.2)
        first = Block(way)
        second = copy.deepcopy(first) if "equal-layers" in way else Block(way)
        self.blocks = nn.ModuleList([first, second])
        self.norm, self.head = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, VOCAB, bias=False)
        if "tied" in way:
            self.head.weight = self.embed.weight

    def forward(self, tokens, skipped=0):
        x = self.embed(tokens)
        if "noise" in self.way:
            x = x + 0.1 * torch.randn_like(x) * torch.rand(len(x), 1, 1, device=x.device)
        if "numpy-noise" in self.way:
            x = x * numpy.random.uniform(0.5, 1.5)
        for block in [*self.children_in_order()][skipped:]:
            if "checkpoint" in self.way:
                keeps = "forgets-generator" not in self.way
                x = checkpoint(block, x, use_reentrant=False, preserve_rng_state=keeps)
            else:
                x = block(x)
            x = x.detach() if "detach" in self.way and block is self.blocks[0] else x
        return self.head(self.norm(x))

    def children_in_order(self):
        return reversed(self.blocks) if "renumbered" in self.way else self.blocks


class Enter(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        dist.all_reduce(gradient := gradient.clone())
        return gradient


class Leave(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        dist.all_reduce(x := x.clone())
        return x

    @staticmethod
    def backward(ctx, gradient):
        return gradient


class Transposed(nn.Module):
    def __init__(self, linear):
        super().__init__()
        self.kernel, self.bias = nn.Parameter(linear.weight.detach().T.clone()), linear.bias

    def forward(self, x):
        return x @ self.kernel + self.bias


class Lora(nn.Module):
    def __init__(self, base, way):
        super().__init__()
        self.base, self.is_wrong = base, "wrong-lora" in way
        self.a, self.b = nn.Linear(2 * WIDTH, 4, bias=False), nn.Linear(4, WIDTH, bias=False)
        nn.init.zeros_(self.b.weight)

    def forward(self, x):
        h = self.a(x)
        return self.base(x) + self.b(2 * h - h.detach() if self.is_wrong else h)


def fuse(block):
    block.qkv = nn.utils.skip_init(nn.Linear, WIDTH, 3 * WIDTH)
    for name in ("weight", "bias"):
        parts = [getattr(one, name).detach() for one in (block.q, block.k, block.v)]
        setattr(block.qkv, name, nn.Parameter(torch.cat(parts)))
    del block.q, block.k, block.v


def split(block):
    block.is_split = True
    for layer, name, axis in (
        (block.up, "weight", 0),
        (block.up, "bias", 0),
        (block.down, "weight", 1),
    ):
        part = getattr(layer, name).detach().chunk(dist.get_world_size(), axis)[dist.get_rank()]
        setattr(layer, name, nn.Parameter(part.clone()))


def model_for(way):
    model = Model(way)
    if "encoder" in way:
        layer = nn.TransformerEncoderLayer(
            WIDTH, HEADS, 64, way.get("dropout", 0), batch_first=True
        )
        model.blocks = nn.ModuleList([nn.TransformerEncoder(layer, 3)])
    if "lora" in way:
        model.requires_grad_(False)
    for block in model.blocks:
        if "fused" in way:
            fuse(block)
        if "split" in way:
            split(block)
        if "transposed" in way:
            block.up = Transposed(block.up)
        if "lora" in way:
            block.down = Lora(block.down, way)
    if "renumbered" in way:
        model.blocks = nn.ModuleList(reversed(model.blocks))
    if "untied" in way:
        model.head.weight = nn.Parameter(model.embed.weight.detach().clone())
    if "frozen" in way:
        model.head.requires_grad_(False)
    return model.eval() if "eval" in way else model
