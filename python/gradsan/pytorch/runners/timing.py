"""Measures what variants of a training step cost: time, memory and compile time."""

import contextlib
import math
import os
import random
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from gradsan.base.errors import describe_failure
from gradsan.pytorch.internals.autograd import is_profiling
from gradsan.pytorch.internals.dynamo import forced_eager
from gradsan.pytorch.internals.graph_caches import GraphCaches, side_by_side
from gradsan.pytorch.program.compiler import Variant
from gradsan.pytorch.program.program import Program
from gradsan.pytorch.program.state import named_tensors

# The second call may compile again, and CUDA graphs are replayed only from the third.
_WARM_STEPS = 3
# A sample is as many steps as take this long, which dwarfs the clock and the wait for a GPU.
_SAMPLE_SECONDS = 0.01
# A step that is shorter still feels what the variant before it left in the processor's caches.
_SHORT_STEP_SECONDS = 0.1
_FEWEST_ROUNDS = 9
# Above every level at which the profiler writes to stderr.
_SILENT = "6"


@dataclass
class Cost:
    """`step_seconds` has one time for each round, so two costs of one run pair up."""

    step_seconds: list[float] = field(default_factory=list)
    compile_seconds: float | None = None
    peak_memory_bytes: int | None = None
    failure: str | None = None


class _Runner:
    """Forward and backward of one variant, with nothing checked or copied. None is eager."""

    def __init__(
        self, program: Program, caches: GraphCaches, name: str, variant: Variant | None
    ) -> None:
        self.cost = Cost()
        self._program, self._lanes, self._name, self._variant = program, caches, name, variant
        self._device = program.device
        self._function: Callable[..., Any] = program.function
        self._tangents: dict[Any, Tensor] = {}

    @contextlib.contextmanager
    def _running(self) -> Iterator[None]:
        """A variant that raises drops out, and the others go on."""
        try:
            with (
                self._lanes.using(self._name),
                self._variant.settings() if self._variant else forced_eager(),
            ):
                yield
        except Exception as error:
            self.cost = Cost(failure=describe_failure(error))

    def _step(self) -> None:
        self._program.leaves.forget_gradients()
        args, kwargs = self._program.arguments()
        result = self._function(*args, **kwargs)
        outputs = [t for t in named_tensors([("", result)]).values() if t.requires_grad]
        tangents = []
        for place, output in enumerate(outputs):
            key = (place, output.shape, output.dtype)
            if key not in self._tangents:
                self._tangents[key] = torch.ones_like(output)
            tangents.append(self._tangents[key])
        if outputs:
            torch.autograd.backward(outputs, tangents)

    def _now(self) -> float:
        if self._device.type == "cuda":
            torch.cuda.synchronize(self._device)
        return time.perf_counter()

    def _time(self, steps: int) -> float:
        start = self._now()
        for _ in range(steps):
            self._step()
        return (self._now() - start) / steps

    def warm_up(self) -> float:
        """Compiles, and gives a first estimate of the step time."""
        self._program.state.restore()
        with self._running():
            if self._variant:
                self._function = self._program.compiler.wrap(self._variant)
            cold = self._time(_WARM_STEPS)
            warm = self._time(1)
            if self._variant:
                self.cost.compile_seconds = max(cold - warm, 0) * _WARM_STEPS
            return warm
        return math.inf

    def sample(self, estimate: float) -> None:
        with self._running():
            if estimate < _SHORT_STEP_SECONDS:
                self._step()
            self.cost.step_seconds.append(self._time(math.ceil(_SAMPLE_SECONDS / estimate)))

    def weigh(self) -> None:
        """The most that tensors take during a step, beyond those that were there before it."""
        if self._variant and self._program.compiler.uses_cuda_graphs(self._variant):
            return  # they replay inside a pool of their own, which the allocator does not count
        with self._running():
            self._program.leaves.forget_gradients()
            peak = _gpu_peak if self._device.type == "cuda" else _cpu_peak
            self.cost.peak_memory_bytes = peak(self._step)


def _gpu_peak(step: Callable[[], None]) -> int:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    step()
    return torch.cuda.max_memory_allocated() - before


def _cpu_peak(step: Callable[[], None]) -> int | None:
    """The profiler hears of every block that PyTorch's allocator hands out or takes back."""
    if is_profiling():
        return None
    with (
        mock.patch.dict(os.environ, KINETO_LOG_LEVEL=_SILENT),
        torch.autograd.profiler.profile(profile_memory=True) as profile,
    ):
        step()
    changes = (event for event in profile.kineto_results.events() if event.name() == "[memory]")
    held = peak = 0
    for change in sorted(changes, key=lambda event: event.start_ns()):
        held += change.nbytes()
        peak = max(peak, held)
    return peak or None


def measure_costs(
    program: Program,
    variants: Mapping[str, Variant | None],
    progress: Callable[[str], None],
    *,
    seconds: float = 10,
    most_rounds: int = 60,
) -> dict[str, Cost]:
    """Times the variants in shuffled rounds, so that a drift of the machine cancels.

    None stands for eager mode. Rounds stop after about `seconds`. Call it in `program.preserved`.
    """
    with side_by_side(len(variants)) as caches:
        runners = {name: _Runner(program, caches, name, one) for name, one in variants.items()}
        estimate = math.inf
        for name, runner in runners.items():
            progress(f"compiling {name} to time it")
            estimate = min(estimate, runner.warm_up())
        progress("timing steps")
        order, shuffler = list(runners.values()), random.Random(program.seed)
        deadline = time.monotonic() + seconds
        for done in range(most_rounds):
            if done >= _FEWEST_ROUNDS and time.monotonic() > deadline:
                break
            program.state.restore()
            shuffler.shuffle(order)
            for runner in order:
                if not runner.cost.failure:
                    runner.sample(estimate)
        for runner in order:
            if not runner.cost.failure:
                runner.weigh()
    return {name: runner.cost for name, runner in runners.items()}
