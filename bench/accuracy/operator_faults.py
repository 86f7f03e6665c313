"""Faults of 5% that are planted in PyTorch's backward kernels, for gradsan and for `gradcheck`.

python -m bench operator_faults

A fault holds in every call, or only for the dtype or the layout that the job uses. `gradcheck` gets
the job's own input, and a contiguous copy in float64, which is how its documentation has it.
"""

import collections
import warnings

import torch
import torch.nn.functional as F
from eager import spoiled

import gradsan

KERNELS = {
    "avg_pool2d_backward": lambda x: F.avg_pool2d(x, 2),
    "_adaptive_avg_pool2d_backward": lambda x: F.adaptive_avg_pool2d(x, 4),
    "max_pool2d_with_indices_backward": lambda x: F.max_pool2d(x, 2),
    "upsample_bilinear2d_backward": lambda x: F.interpolate(x, (9, 9), mode="bilinear"),
    "reflection_pad2d_backward": lambda x: F.pad(x, (1, 1, 1, 1), "reflect"),
    "_softmax_backward_data": lambda x: x.softmax(1),
    "_log_softmax_backward_data": lambda x: x.log_softmax(1),
    "gelu_backward": F.gelu,
    "silu_backward": F.silu,
    "tanh_backward": torch.tanh,
}
PLAIN, LAST = torch.contiguous_format, torch.channels_last
JOBS = {
    "float32": (torch.float32, PLAIN),
    "bfloat16": (torch.bfloat16, PLAIN),
    "channels last": (torch.float32, LAST),
}


def methods(function, dtype, layout):
    """Whether each raises an alarm."""
    torch.manual_seed(0)
    x = torch.nn.Parameter(torch.randn(2, 4, 6, 6).to(dtype, memory_format=layout))
    with gradsan.watch(on_finding=lambda _: None) as watch:
        output = function(x)
        output.backward(torch.randn_like(output))
    wide = x.detach().double().contiguous().requires_grad_()
    return {
        "gradsan": watch.report.verdict in ("warn", "fault"),
        "gradcheck in float64": not torch.autograd.gradcheck(function, wide, raise_exception=False),
        "gradcheck as it is": not torch.autograd.gradcheck(function, x, raise_exception=False),
    }


def fault_of(kind, spoils):
    def spoil(result, *args):
        tensors = [one for one in args if torch.is_tensor(one) and one.is_floating_point()]
        is_strided = any(not one.is_contiguous() for one in tensors)
        holds = is_strided if kind == "channels last" else kind in ("always", str(result.dtype)[6:])
        spoils.append(holds)
        return result * 1.05 if holds else result

    return spoil


def main():
    warnings.simplefilter("ignore")
    found, false = collections.Counter(), collections.Counter()
    for kernel, function in KERNELS.items():
        for kind, job in {"always": JOBS["float32"], **JOBS}.items():
            with spoiled(kernel, fault_of(kind, spoils := [])):
                alarms = methods(function, *job)
            if not spoils[0]:
                continue  # The job's own call has made its tensors contiguous.
            found["all"] += 1
            found.update(one for one in alarms if alarms[one])
            if not alarms["gradsan"]:
                print("gradsan misses", kernel, kind)
        for job in JOBS.values():
            alarms = methods(function, *job)
            false.update(one for one in alarms if alarms[one])
    for method in alarms:
        print(
            f"{method}: {found[method]} of {found['all']} faults,",
            f"{false[method]} false alarms of {len(KERNELS) * len(JOBS)}",
        )


if __name__ == "__main__":
    main()
