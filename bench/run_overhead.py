"""What watching costs while GPT-2 small trains, and how soon a planted fault is reported.

PYTHONPATH=python python bench/run_overhead.py

Plain Inductor and the watched model take turns in one process, on the same weights.
"""

import argparse
import resource
import statistics
import time

import torch
import torch.nn.functional as F
from torch._inductor.compile_fx import compile_fx, compile_fx_inner
from transformers import GPT2Config, GPT2LMHeadModel
from turns import alone_on_the_gpu

import gradsan
from gradsan.pytorch.internals.interception import unobserved

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
FIRST_STEPS = 3
NEVER = 10**12
BLOCK = 4


class Saboteur:
    """Inductor, whose backward kernel makes one gradient 1.5 times too large once it is armed."""

    armed = False

    def __call__(self, module, examples):
        return compile_fx(module, examples, inner_compile=self._compile)

    def _compile(self, graph, inputs, **options):
        compiled = compile_fx_inner(graph, inputs, **options)
        run = compiled.current_callable

        def backward(args):
            gradients = run(args)
            if self.armed:
                next(gradient for gradient in gradients if gradient is not None).mul_(1.5)
            return gradients

        if options.get("is_backward"):
            compiled.current_callable = backward
        return compiled


def now() -> float:
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


class Training:
    def __init__(self, options):
        tiny = {"n_layer": 1, "n_embd": 32, "n_head": 2, "vocab_size": 256} if options.tiny else {}
        self.model = GPT2LMHeadModel(GPT2Config(**tiny)).to(DEVICE).train()
        self.optimizer = torch.optim.AdamW(self.model.parameters(), 1e-4, fused=True)
        self.shape = (2, 16) if options.tiny else (options.batch, options.length)
        self.saboteur = Saboteur()
        self.plain = torch.compile(lambda ids: self.loss(ids))
        self.watched = torch.compile(lambda ids: self.loss(ids), backend=self.saboteur)

    def loss(self, ids):
        with torch.autocast(DEVICE, torch.bfloat16):
            logits = self.model(input_ids=ids, use_cache=False).logits
        return F.cross_entropy(logits[:, :-1].float().flatten(0, 1), ids[:, 1:].flatten())

    def step(self, loss):
        loss(torch.randint(self.model.config.vocab_size, self.shape, device=DEVICE)).backward()
        self.optimizer.step()
        self.optimizer.zero_grad()

    def seconds(self, loss, steps):
        start = now()
        for _ in range(steps):
            self.step(loss)
        return now() - start


def say(text):
    print(text, flush=True)


def memory() -> str:
    host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
    device = torch.cuda.memory_allocated() / 2**20 if DEVICE == "cuda" else 0
    return f"{device:.1f} MiB on the device, {host:.0f} MiB host peak"


def compile_both(training):
    with gradsan.watch(every=NEVER):
        with unobserved():
            say(f"plain: compiling and step 0 take {training.seconds(training.plain, 1):.1f} s")
        say(f"watched: compiling and step 0 take {training.seconds(training.watched, 1):.1f} s")
        training.seconds(training.watched, FIRST_STEPS - 1)


def measure_unchecked_steps(training, pairs):
    with gradsan.watch(every=NEVER) as watch:
        arms = (training.plain, training.watched)
        blocks = [[training.seconds(arm, BLOCK) for arm in arms] for _ in range(pairs + 1)][1:]
    ratio = statistics.median(watched / plain for plain, watched in blocks)
    step = statistics.median(plain for plain, _ in blocks) / BLOCK
    say(f"a plain step takes {1000 * step:.2f} ms; an unchecked one {100 * (ratio - 1):+.2f} %")
    say(watch.report)


def measure_default_pace(training, steps):
    """The plain steps come just before and after, since the pace would count them as its own."""
    share = max(steps // 20, 1)
    plain = training.seconds(training.plain, 5 * share)
    with gradsan.watch() as watch:
        say(f"the first checks again: {training.seconds(training.watched, FIRST_STEPS):.2f} s")
        watched = training.seconds(training.watched, share)
        say(f"memory after {share} steps: {memory()}")
        watched += training.seconds(training.watched, steps - share)
        say(f"memory after {steps} steps: {memory()}")
    plain += training.seconds(training.plain, 5 * share)
    ratio = watched / steps / (plain / (10 * share))
    metrics = watch.metrics
    say(
        f"{steps} steps at the default pace: {100 * (ratio - 1):+.2f} % against plain, "
        f"{metrics['gradsan/checks'] - FIRST_STEPS:.0f} periodic checks, which took "
        f"{100 * metrics['gradsan/overhead']:.2f} % of the time; verdict {watch.report.verdict}"
    )


def measure_delay(training, planted_at, patience):
    findings = []
    with gradsan.watch(on_finding=findings.append):
        training.seconds(training.watched, planted_at)
        training.saboteur.armed = True
        for delay in range(patience):
            training.step(training.watched)
            if any(finding.verdict == "fault" for finding in findings):
                say(f"a fault planted at step {planted_at} is reported {delay} steps later")
                return
    say(f"a fault planted at step {planted_at} is NOT reported within {patience} steps")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--length", type=int, default=512)
    parser.add_argument("--tiny", action="store_true", help="a toy model, to try the benchmark")
    options = parser.parse_args()
    torch.manual_seed(0)
    name = torch.cuda.get_device_name() if DEVICE == "cuda" else "CPU"
    say(f"torch {torch.__version__}, {name}")
    training = Training(options)
    compile_both(training)
    with alone_on_the_gpu():
        measure_unchecked_steps(training, pairs=60)
        measure_default_pace(training, options.steps)
        measure_delay(training, options.steps // 2, patience=2 * options.steps)


if __name__ == "__main__":
    main()
