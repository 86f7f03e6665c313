"""A Llama-style pretraining job with the usual switches, which knows nothing of gradsan.

Its last line is JSON: the time of each step, its memory, and a digest of its weights.
"""

import argparse
import functools
import hashlib
import json
import os
import resource
import time

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

HEAD = 64
GIB = 2**30
CUDA = torch.cuda.is_available()
DEVICE = "cuda" if CUDA else "cpu"


def parse(words=None):
    parser = argparse.ArgumentParser(description=__doc__)
    sizes = {"layers": 2, "dim": 256, "vocab": 4096, "batch": 4, "seq": 256, "steps": 8}
    for name, default in sizes.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--cap", type=float, help="limit the allocator to so many GiB")
    parser.add_argument("--plant", type=int, help="spoil one gradient from this step on")
    parser.add_argument("--dropout", type=float, default=0.0)
    parser.add_argument("--attn", choices=["sdpa", "flex"], default="sdpa")
    parser.add_argument("--scope", choices=["whole", "block", "none"], default="whole")
    parser.add_argument("--ac", choices=["none", "full", "selective"], default="none")
    parser.add_argument("--parallel", choices=["none", "ddp", "fsdp", "tp"], default="none")
    parser.add_argument("--mode", default="default")
    for flag in ("fp8", "compiled-autograd", "compiled-optimizer", "ragged", "hash"):
        parser.add_argument(f"--{flag}", action="store_true")
    return parser.parse_args(words)


def float8_product(x, weight):
    scales = [t.abs().amax().float().clamp(min=1e-12) / 448 for t in (x, weight)]
    left, right = (
        (t.float() / scale).to(torch.float8_e4m3fn).contiguous()
        for t, scale in zip((x, weight), scales, strict=True)
    )
    return torch._scaled_mm(left, right.t(), *scales, out_dtype=torch.bfloat16)


class Float8Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        ctx.save_for_backward(x, weight)
        return float8_product(x, weight)

    @staticmethod
    def backward(ctx, tangent):
        x, weight = ctx.saved_tensors
        return (
            float8_product(tangent, weight.t()).to(x.dtype),
            float8_product(tangent.t(), x.t()).to(weight.dtype),
        )


class Float8Linear(nn.Linear):
    def forward(self, x):
        return Float8Product.apply(x.flatten(0, 1), self.weight).unflatten(0, x.shape[:2])


def soft_cap(score, sample, head, query, key):
    return 30 * torch.tanh(score / 30)


class Block(nn.Module):
    def __init__(self, options):
        super().__init__()
        dim, linear = options.dim, Float8Linear if options.fp8 else nn.Linear
        self.dropout = options.dropout
        self.first_norm, self.second_norm = nn.RMSNorm(dim), nn.RMSNorm(dim)
        self.qkv, self.out = nn.Linear(dim, 3 * dim, bias=False), nn.Linear(dim, dim, bias=False)
        self.gate, self.up = linear(dim, 4 * dim, bias=False), linear(dim, 4 * dim, bias=False)
        self.down = linear(4 * dim, dim, bias=False)

    def forward(self, x, mask):
        batch, length, dim = x.shape
        projected = self.qkv(self.first_norm(x)).view(batch, length, 3, dim // HEAD, HEAD)
        q, k, v = projected.permute(2, 0, 3, 1, 4)
        if mask is None:
            y = F.scaled_dot_product_attention(q, k, v, is_causal=True, dropout_p=self.dropout)
        else:
            y = flex_attention(q, k, v, block_mask=mask, score_mod=soft_cap)
        x = x + self.out(y.transpose(1, 2).reshape(batch, length, dim))
        h = self.second_norm(x)
        return x + F.dropout(self.down(F.silu(self.gate(h)) * self.up(h)), self.dropout)


KEEP_PRODUCTS = functools.partial(create_selective_checkpoint_contexts, [torch.ops.aten.mm.default])


class Model(nn.Module):
    def __init__(self, options):
        super().__init__()
        self.checkpointing = options.ac
        self.embed = nn.Embedding(options.vocab, options.dim)
        self.blocks = nn.ModuleList(Block(options) for _ in range(options.layers))
        self.norm = nn.RMSNorm(options.dim)
        self.head = nn.Linear(options.dim, options.vocab, bias=False)

    def forward(self, ids, mask):
        x = self.embed(ids[:, :-1])
        for block in self.blocks:
            if self.checkpointing == "none":
                x = block(x, mask)
            elif self.checkpointing == "full":
                x = checkpoint(block, x, mask, use_reentrant=False)
            else:
                x = checkpoint(block, x, mask, use_reentrant=False, context_fn=KEEP_PRODUCTS)
        return F.cross_entropy(self.head(self.norm(x)).float().flatten(0, 1), ids[:, 1:].flatten())


def plant(shape, is_armed):
    """Scales the first gradient of this shape by 1.25, inside Inductor's compiled backward code.

    Returns a list that gains an item each time.
    """
    from torch._dynamo import compiled_autograd
    from torch._inductor.output_code import CompiledFxGraph

    original, fired = CompiledFxGraph.__call__, []

    def spoiled(graph, inputs):
        results = original(graph, inputs)
        backward = graph.fx_kwargs.get("is_backward")
        if is_armed() and (backward or compiled_autograd.in_compiled_autograd_region):
            for gradient in [one for one in results if getattr(one, "shape", None) == shape][:1]:
                fired.append(gradient.mul_(1.25).shape)
        return results

    CompiledFxGraph.__call__ = spoiled
    return fired


def start_group():
    alone = {} if "RANK" in os.environ else {"store": dist.HashStore(), "rank": 0, "world_size": 1}
    dist.init_process_group("nccl" if CUDA else "gloo", **alone)
    return dist.device_mesh.init_device_mesh(DEVICE, (dist.get_world_size(),))


def distribute_and_compile(model, options):
    mesh = None if options.parallel == "none" else start_group()
    if options.parallel == "tp":
        from torch.distributed.tensor import parallel

        for block in model.blocks:
            styles = {name: parallel.ColwiseParallel() for name in ("gate", "up")}
            parallel.parallelize_module(block, mesh, styles | {"down": parallel.RowwiseParallel()})
    for block in model.blocks if options.scope == "block" else ():
        block.compile(mode=options.mode)
    if options.parallel == "fsdp":
        from torch.distributed.fsdp import fully_shard

        for module in (*model.blocks, model):
            fully_shard(module, mesh=mesh)
    net = nn.parallel.DistributedDataParallel(model) if options.parallel == "ddp" else model
    return torch.compile(net, mode=options.mode) if options.scope == "whole" else net


def digest(model):
    local = (getattr(weight, "_local_tensor", weight) for weight in model.parameters())
    return hashlib.sha256(b"".join(w.detach().cpu().numpy().tobytes() for w in local)).hexdigest()


def build(options):
    """The model, a function of the step's number that makes its gradients, and its update."""
    torch.manual_seed(0)
    mask = None
    if options.attn == "flex":
        window = lambda b, h, i, j: (i >= j) & (i - j < 1024)  # noqa: E731
        mask = create_block_mask(window, None, None, options.seq, options.seq, device=DEVICE)
    with torch.device(DEVICE):
        model = Model(options)
    net = distribute_and_compile(model, options)
    plain = options.parallel == "tp" or options.compiled_optimizer
    kind = {"foreach": False} if plain else {"fused": True}
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, **kind)
    take_step = torch.compile(optimizer.step) if options.compiled_optimizer else optimizer.step

    def train(ids):
        with torch.autocast(DEVICE, torch.bfloat16):
            loss = net(ids, mask)
        loss.backward()
        return loss

    if options.compiled_autograd:
        torch._dynamo.config.compiled_autograd = True
        train = torch.compile(train)

    def differentiate(step):
        length = options.seq + 1 - (8 * (step % 4) if options.ragged else 0)
        return train(torch.randint(options.vocab, (options.batch, length), device=DEVICE))

    def update():
        take_step()
        optimizer.zero_grad()

    return model, differentiate, update


def main():
    options, seconds = parse(), []
    if options.cap:
        share = options.cap * GIB / torch.cuda.mem_get_info()[1]
        torch.cuda.set_per_process_memory_fraction(min(share, 1.0))
    if options.plant is not None:
        shards = int(os.environ.get("WORLD_SIZE", 1)) if options.parallel == "tp" else 1
        shape = (options.dim, 4 * options.dim // shards)
        fired = plant(shape, lambda: len(seconds) >= options.plant)
    model, differentiate, update = build(options)
    for step in range(options.steps):
        start = time.perf_counter()
        loss = differentiate(step).item()
        update()
        if CUDA:
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    assert options.plant is None or fired, "no gradient was spoiled"
    result = {
        "loss": loss,
        "seconds": seconds,
        "weights": digest(model) if options.hash else None,
        "host_gib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / GIB,
        "allocated_gib": torch.cuda.max_memory_allocated() / GIB if CUDA else 0,
        "reserved_gib": torch.cuda.max_memory_reserved() / GIB if CUDA else 0,
    }
    print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
