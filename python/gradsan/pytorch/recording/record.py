"""Writes down what a script's optimizers are given, and its losses. See src/record/record.h."""

import collections
import ctypes
import functools
import hashlib
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from gradsan.core.native import Entry, encode_json
from gradsan.pytorch.graph.sites import is_users_file
from gradsan.pytorch.internals.dispatch import without_autocast
from gradsan.pytorch.internals.hooks.training import After, Pass, leaves_among, nodes_under, thread
from gradsan.pytorch.program.generators import generator_states
from gradsan.pytorch.program.names import Names
from gradsan.pytorch.program.state import named_tensors
from gradsan.pytorch.program.steps import local_part
from gradsan.pytorch.recording.graphs import Graphs
from gradsan.pytorch.recording.steps import OptimizerSteps
from gradsan.pytorch.tensors.copies import is_plain
from gradsan.pytorch.tensors.modes import is_capturing, unnoticed
from gradsan.pytorch.tensors.sketch import sketch

# A key that is the same in each launch, a name, the tensor that it is about, and the value.
Item = tuple[str, str | None, Tensor, Tensor | None]


class Record:
    """`stem` gives the path of this process's files, less their extension. `groups` is as for
    OptimizerSteps. `stepped` hears how many steps have been taken, and whether the script may be
    stopped at this point. The plan's `records` says what is written."""

    def __init__(
        self,
        plan: Entry,
        stem: Callable[[], Path],
        optimizers: list[int],
        groups: Callable[[], int],
        stepped: Callable[[int, bool], None],
    ) -> None:
        self._records, self._stem, self._stepped = plan["records"], stem, stepped
        self._optimizers = optimizers  # their ids, in the order in which they were made
        self.graphs, self._names = Graphs(), Names()
        self._counts: collections.Counter[str] = collections.Counter()
        self._optimizer_steps = OptimizerSteps(groups)
        self.steps = 0
        self._unscaled: tuple[int, Tensor] | None = None  # a scaled loss's id, and the loss
        self._last_step = (time.perf_counter(), 0)  # when it ended, and the graphs until then

    def backward(self, started: Pass) -> After | None:
        if is_capturing() or started.is_inner or thread.is_ours:
            return None
        self._hear_pass()
        roots = started.roots
        if (
            self._records in ("gradients", "losses")
            and len(roots) == 1
            and isinstance(roots[0], Tensor)
        ):
            self._write_loss(roots[0])
        if self._optimizers:
            return None
        leaves = leaves_among(nodes_under(roots)) if self._records == "gradients" else []
        return functools.partial(self._after_backward, leaves)

    def transformed(self) -> None:
        """`torch.func` has taken a gradient. That is a step, in a script that shows no other."""
        if thread.is_ours or is_capturing():
            return
        self._hear_pass()
        if not (self._optimizers or self._counts["backward"]):
            self._write("func", [])
            self._end_step(self._counts["func"])

    def _hear_pass(self) -> None:
        if self._optimizer_steps.hear_pass():
            # To stop here would leave the checks with a forward pass that has no backward.
            self._end_step(self.steps, may_stop=False)

    def scaled(self, loss: Any, scaled: Any) -> None:
        self._unscaled = (id(scaled), loss.detach()) if isinstance(loss, Tensor) else None

    def _write_loss(self, root: Tensor) -> None:
        scaled, self._unscaled = self._unscaled, None
        loss = scaled[1] if scaled and scaled[0] == id(root) else root
        if loss.numel() == 1 and loss.is_floating_point():
            with unnoticed():
                value = local_part(loss).item()
            items: list[Item] = [("loss", "the loss", loss, loss)]
            self._write("loss", items * (self._records == "gradients"), "output", loss=value)

    def _after_backward(
        self, leaves: list[Tensor], results: Sequence[Tensor | None] | None
    ) -> None:
        if results is None:
            return
        items: list[Item] = []
        if results and self._records == "gradients":
            given = ((f"result {k} of autograd.grad", one) for k, one in enumerate(results))
            items = [(name, name, one, one) for name, one in given if one is not None]
        elif leaves:
            self._names.learn(leaves)
            nameless = not all(map(self._names.get, leaves))
            variables = _variables() if nameless else {}
            names = [self._names.get(leaf) or variables.get(id(leaf)) for leaf in leaves]
            pairs = zip(names, leaves, strict=True)
            items = [(name, self._names.get(one), one, one.grad) for name, one in pairs if name]
        self._write("backward", items, optimizer_step=self._counts["backward"])
        self._end_step(self._counts["backward"])

    def _source(self, optimizer: Optimizer) -> str:
        if id(optimizer) not in self._optimizers:
            self._optimizers.append(id(optimizer))
        return f"optimizer {len(self._optimizers) - self._optimizers[::-1].index(id(optimizer))}"

    def given(self, optimizer: Optimizer) -> None:
        source, items = self._source(optimizer), []
        if self._records == "gradients" and not is_capturing():
            held = [one for group in optimizer.param_groups for one in group["params"]]
            self._names.learn(held)
            for place, leaf in enumerate(held):
                name = self._names.get(leaf)
                items.append((name or f"parameter {place} of {source}", name, leaf, leaf.grad))
        self._write(source, items, optimizer_step=self.step_of(optimizer))

    def step_of(self, optimizer: Optimizer) -> int:
        """From 0, for a call that is under way."""
        return self._optimizer_steps.number_of(optimizer)

    def done(self, optimizer: Optimizer) -> None:
        """What a script has differentiated before it made its optimizer no longer counts."""
        is_whole = self._optimizer_steps.hear_call(optimizer)
        self.steps = self._optimizer_steps.count
        if is_whole:
            self._end_step(self.steps)

    def _end_step(self, steps: int, *, may_stop: bool = True) -> None:
        self.steps = steps
        if self._records == "times":
            self._write_time()
        self._stepped(steps, may_stop)

    def _write_time(self) -> None:
        on_gpu = torch.cuda.is_initialized() and not is_capturing()
        if on_gpu:
            torch.cuda.synchronize()
        began, graphs = self._last_step
        seconds, peak = time.perf_counter() - began, None
        if on_gpu:
            peak = torch.cuda.max_memory_allocated()
            torch.cuda.reset_peak_memory_stats()
        self._write("time", [], seconds=seconds, compiled=self.graphs.count > graphs, peak=peak)
        self._last_step = (time.perf_counter(), self.graphs.count)

    def _write(
        self,
        source: str,
        items: list[Item],
        kind: str = "gradient",
        optimizer_step: int | None = None,
        **more: Any,
    ) -> None:
        count = self._counts[source]
        self._counts[source] += 1
        if not (items or more):
            return
        stem, tensors = self._stem(), {}
        with unnoticed(), without_autocast(), open(f"{stem}.values", "ab") as values:
            for key, name, about, value in items:
                if (found := _describe(about, value)) is not None:
                    variable, site = self.graphs.describe(about)
                    label = {"name": name or variable or key, "kind": kind, "site": site}
                    tensors[key] = label | found[0] | {"offset": values.tell()}
                    values.write(found[1])
        step = self.steps if source == "loss" else count
        event = {"name": f"{source}: {count}", "source": source, "tensors": tensors} | more
        event |= {
            "step": step,
            "optimizer_step": step if optimizer_step is None else optimizer_step,
        }
        with open(f"{stem}.events", "ab") as events:
            events.write(encode_json(event | {"draws": self._draws()}) + b"\n")

    def _draws(self) -> str:
        """A word for each generator."""
        states = () if self._records == "times" or is_capturing() else generator_states()
        return " ".join(hashlib.sha256(state).hexdigest()[:16] for state in states)


def _describe(about: Tensor, value: Tensor | None) -> tuple[Entry, bytes] | None:
    """None for what has no plain form, such as a quantized tensor."""
    like = local_part(about if value is None else value)
    if not is_plain(like) or like.is_meta:
        return None
    numbers = torch.empty(0) if value is None else sketch(like).cpu().double().contiguous()
    entry = {
        "dtype": str(like.real.dtype).removeprefix("torch."),
        "shape": list(about.shape),
        "elements": like.numel(),
        "count": numbers.numel(),
    }
    return entry, ctypes.string_at(numbers.data_ptr(), numbers.nbytes)


def _variables() -> dict[int, str]:
    """A name for each tensor that the user's running functions can reach, by its id."""
    roots: list[tuple[str, Any]] = []
    frame: Any = sys._getframe(1)
    while frame is not None:
        if is_users_file(frame.f_code.co_filename):
            known = {**frame.f_locals, **frame.f_globals}
            roots[:0] = [(name, known[name]) for name in sorted(known) if name[:2] != "__"]
        frame = frame.f_back
    # A variable of its own names a tensor better than a list that holds it.
    roots.sort(key=lambda root: not isinstance(root[1], Tensor))
    return {id(tensor): name for name, tensor in named_tensors(roots).items()}
