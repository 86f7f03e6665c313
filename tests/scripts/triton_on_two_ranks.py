"""Two ranks on one GPU, with a Triton kernel in both passes."""

import torch
import triton
import triton.language as tl


@triton.jit
def double(source, target, SIZE: tl.constexpr):
    places = tl.arange(0, SIZE)
    tl.store(target + places, 2 * tl.load(source + places))


def doubled(x):
    result = torch.empty_like(x)
    double[(1,)](x, result, SIZE=64)
    return result


class Double(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return doubled(x)

    @staticmethod
    def backward(ctx, tangent):
        return doubled(tangent.contiguous())


torch.distributed.init_process_group("gloo")
layer = torch.nn.Linear(8, 8, device="cuda")
loss = torch.compile(lambda x: Double.apply(layer(x)).sin().sum(), fullgraph=True)
for _ in range(3):
    loss(torch.randn(8, 8, device="cuda")).backward()
torch.distributed.destroy_process_group()
