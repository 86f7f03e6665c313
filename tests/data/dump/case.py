"""A case for gradsan."""

# Graph 0 at step 0, where the backward check gave `fault`.

import json
from pathlib import Path

import torch


def graph(x, w):
    # train.py:5: return (x @ w).tanh().square().sum()
    return (x @ w).tanh().square().sum()


@torch.compiler.disable
def with_tangent(output, tangent):
    """Sends the recorded gradient back into the graph."""
    output = output.clone()
    output.register_hook(lambda gradient: tangent.to(gradient.dtype))
    return output


# Stands for the uncompiled code around the graph.
@torch.compiler.disable(recursive=False)
def step(x, w, sum_1__grad):
    sum_1__out = graph(x, w)
    return with_tangent(sum_1__out, sum_1__grad)


def load(device, dtypes):
    """Reads the safetensors file beside this one."""
    data = bytearray(Path(__file__).with_name("case.safetensors").read_bytes())
    start = 8 + int.from_bytes(data[:8], "little")
    stored = {}
    for name, entry in json.loads(data[8:start]).items():
        begin, end = entry["data_offsets"]
        raw = torch.frombuffer(data, dtype=torch.uint8)[start + begin : start + end]
        stored[name] = raw.clone().view(dtypes[entry["dtype"]]).view(entry["shape"]).to(device)
    return stored


def case(device):
    stored = load(device, {"F32": torch.float32})
    x = stored["x"]
    w = stored["w"].requires_grad_()
    sum_1__grad = stored["sum_1__grad"]
    return (lambda x, w, sum_1__grad: step(x, w, sum_1__grad)), (x, w, sum_1__grad)
