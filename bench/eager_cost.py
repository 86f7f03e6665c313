"""What `gradsan run` costs three eager jobs that have 3% of their memory to spare, on a GPU.

PYTHONPATH=python python bench/eager_cost.py [--seconds 15] [NAME...]

Each job runs plain, and then watched, with a cap on its memory of which the plain run needs 97%.
It needs transformers, timm and torchvision.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
import torch.nn.functional as F

FIRST_STEPS = 3


def language():
    import transformers

    sizes = {"hidden_size": 1024, "intermediate_size": 3072, "num_hidden_layers": 4, "head_dim": 64}
    heads = {"num_attention_heads": 16, "num_key_value_heads": 8}
    config = transformers.Qwen3Config(tie_word_embeddings=True, use_cache=False, **sizes, **heads)
    model, ids = (
        transformers.Qwen3ForCausalLM(config),
        torch.randint(3, config.vocab_size, (4, 1024)),
    )
    return model, lambda: model(input_ids=ids, labels=ids).loss, torch.bfloat16


def vision():
    import timm

    model = timm.create_model("vit_base_patch16_224", depth=6, drop_path_rate=0.1, init_values=1e-5)
    images, labels = torch.randn(128, 3, 224, 224), torch.randint(1000, (128,))
    return (
        model,
        lambda: F.cross_entropy(model(images), labels, label_smoothing=0.1),
        torch.bfloat16,
    )


def segmentation():
    from torchvision.models.segmentation import fcn_resnet50

    model = fcn_resnet50(weights_backbone=None).to(memory_format=torch.channels_last)
    images, labels = torch.randn(16, 3, 384, 384), torch.randint(21, (16, 384, 384))
    return model, lambda: F.cross_entropy(model(images)["out"], labels), torch.float16


JOBS = {one.__name__: one for one in (language, vision, segmentation)}


def train(name, seconds, cap):
    if cap:
        torch.cuda.set_per_process_memory_fraction(cap / torch.cuda.mem_get_info()[1])
    torch.manual_seed(0)
    with torch.device("cuda"):
        model, loss_of, dtype = JOBS[name]()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)
    scaler, times = torch.amp.GradScaler(enabled=dtype == torch.float16), []
    while sum(times[FIRST_STEPS:]) < seconds:
        start = time.perf_counter()
        with torch.autocast("cuda", dtype):
            loss = loss_of()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        loss.item()
        times.append(time.perf_counter() - start)
    print(json.dumps({"times": times, "reserved": torch.cuda.max_memory_reserved()}))


def measure(*command):
    done = subprocess.run([sys.executable, *map(str, command)], capture_output=True, text=True)
    assert done.stdout, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seconds", type=float, default=15, help="of steps after the first three")
    parser.add_argument("--cap", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.cap is not None:
        return train(options.names[0], options.seconds, options.cap)
    for name in options.names or JOBS:
        job = [__file__, name, "--seconds", options.seconds, "--cap"]
        plain = measure(*job, 0)
        with tempfile.TemporaryDirectory() as folder:
            path, cap = Path(folder, "run.json"), int(plain["reserved"] / 0.97)
            watched = measure("-m", "gradsan", "run", "--json", path, *job, cap)
            report = json.loads(path.read_bytes())
        first = sum(watched["times"][:FIRST_STEPS]) - sum(plain["times"][:FIRST_STEPS])
        later = [one["times"][FIRST_STEPS:] for one in (watched, plain)]
        median, mean = (f(later[0]) / f(later[1]) - 1 for f in (statistics.median, statistics.mean))
        print(
            "{}: {verdict}, {coverage[judged]} of {coverage[gradients]} judged;".format(
                name, **report
            ),
            f"the first steps take {first:.1f} s more; {len(later[0])} later ones of",
            f"{1000 * statistics.median(later[1]):.1f} ms take {median:+.1%} at the median,",
            f"and {mean:+.1%} in all",
            flush=True,
        )


if __name__ == "__main__":
    main()
