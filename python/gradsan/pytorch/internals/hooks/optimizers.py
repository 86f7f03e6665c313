"""Hears of a program's optimizer steps."""

import dataclasses
import functools
import inspect
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.optim.optimizer import (
    Optimizer,
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from gradsan.base.shield import contained
from gradsan.pytorch.internals.hooks import compiles
from gradsan.pytorch.internals.hooks.frames import (
    Undo,
    passed_over,
    precede,
    running_frames,
    unseen,
)

Hear = Callable[[Optimizer], None]


def parameters_of(optimizer: Optimizer) -> list[Tensor]:
    return [one for group in vars(optimizer).get("param_groups", ()) for one in group["params"]]


def has_gradients(optimizer: Optimizer) -> bool:
    # No generator: closing an unfinished one swallows what a signal handler raises meanwhile.
    for one in parameters_of(optimizer):  # noqa: SIM110
        if one.grad is not None:
            return True
    return False


def is_pytorchs(optimizer: Optimizer) -> bool:
    """Whether its step is one of torch.optim's, with nothing added."""
    has_hooks = vars(optimizer).get("_optimizer_step_post_hooks")
    return type(optimizer).step.__module__.startswith("torch.optim.") and not has_hooks


def is_plainly_pytorchs(optimizer: Optimizer) -> bool:
    """As `is_pytorchs`, and with no hook of the program's around all optimizers either."""
    module = sys.modules[Optimizer.__module__]
    hooks = [
        *module._global_optimizer_pre_hooks.values(),
        *module._global_optimizer_post_hooks.values(),
    ]
    homes = {getattr(one, "__module__", "").partition(".")[0] for one in hooks}
    return is_pytorchs(optimizer) and homes <= {"gradsan", "torch"}


def file_of_step(optimizer: Optimizer) -> str:
    code = getattr(inspect.unwrap(type(optimizer).step), "__code__", None)
    return code.co_filename if code else ""


def clears_itself(optimizer: Optimizer) -> bool:
    """Whether it has a `zero_grad` of its own, which may keep something."""
    home = next(one for one in type(optimizer).__mro__ if "zero_grad" in vars(one))
    return home is not Optimizer or "zero_grad" in vars(optimizer)


def on_clearing(hear: Callable[[], None]) -> Undo:
    """Hears of each `zero_grad`, an optimizer's or a module's."""
    undos = [
        precede(owner, "zero_grad", lambda *args, **kwargs: hear())
        for owner in (Optimizer, torch.nn.Module)
    ]

    def undo() -> None:
        for one in undos:
            one()

    return undo


_compiled_step_hearers: list[Callable[[Optimizer], Callable[[], None] | None]] = []


def _optimizer_being_compiled() -> Optimizer | None:
    """If the graph that Dynamo has just captured is the whole of a step of torch.optim's."""
    translator: Any = vars(sys.modules["torch._dynamo.symbolic_convert"].tls).get("current_tx")
    if translator is None or translator.f_code.co_name != "step":
        return None
    owner, reason = translator.f_locals.get("self"), translator.output.compile_subgraph_reason
    is_whole = (
        translator.f_globals["__name__"].startswith("torch.optim.") and not reason.graph_break
    )
    return owner if is_whole and isinstance(owner, Optimizer) else None


@functools.cache
def _decorate_compiled_steps() -> None:
    def choose(module: Any) -> Any:
        is_heard = bool(_compiled_step_hearers)
        optimizer = contained(_optimizer_being_compiled, lambda error: None) if is_heard else None
        return None if optimizer is None else functools.partial(decorate, weakref.ref(optimizer))

    def decorate(reference: Any, compiled: Any) -> Any:
        def heard(*args: Any) -> Any:
            hearers, optimizer = _compiled_step_hearers[-1:], reference()
            after = hearers[0](optimizer) if hearers and optimizer is not None else None
            results = compiled(*args)
            if after:
                after()
            return results

        return functools.wraps(compiled)(heard)

    compiles.around_graphs(choose)


def on_compiled_steps(hear: Callable[[Optimizer], Callable[[], None] | None]) -> Undo:
    """Of those that are compiled from now on. What `hear` returns is called afterwards."""
    _decorate_compiled_steps()
    _compiled_step_hearers.append(hear)
    return functools.partial(_compiled_step_hearers.remove, hear)


def _takes_closure_first(optimizer: Optimizer) -> bool:
    return list(inspect.signature(type(optimizer).step).parameters)[1:2] == ["closure"]


def _has_closure(args: Any, kwargs: Any) -> bool:
    given = [*args[1:], *kwargs.values()]
    return bool([one for one in given if callable(one) and not isinstance(one, torch.nn.Module)])


class _Closure:
    """Stands for a step's closure, and says when that has returned."""

    def __init__(self, closure: Callable[..., Any], returned: Callable[[], None]) -> None:
        vars(self).update(__wrapped__=closure, _returned=returned)

    @passed_over
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        loss = self.__wrapped__(*args, **kwargs)
        if not is_dynamo_compiling():
            self._returned()
        return loss

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.__wrapped__, name, value)


@dataclasses.dataclass
class _Step:
    frame: int  # the id of PyTorch's wrapper around it
    is_given: bool = False
    last_hook: Any = None


class _Thread(threading.local):
    def __init__(self) -> None:
        self.open_steps: list[_Step] = []


def on_steps(
    given: Hear,
    done: Hear,
    starting: Callable[[Optimizer, bool], None] = lambda *_: None,
    *,
    insists: bool = False,
) -> Undo:
    """`starting` hears before any weight has changed, and whether there is a closure.
    `given` hears once the gradients are as the
    update will use them: after the optimizer's own hooks, and after a closure. If there are none by
    then, a subclass may yet put them there, and so it hears just before `done`.

    One optimizer inside another goes unheard. So does a compiled step, unless this `insists` on
    breaking its graph."""
    thread = _Thread()

    def close(step: _Step) -> None:
        if step.last_hook is not None:
            step.last_hook.remove()

    @unseen
    def give(optimizer: Optimizer, step: _Step, *, at_last: bool = False) -> None:
        if not step.is_given and (at_last or has_gradients(optimizer)):
            step.is_given = True
            given(optimizer)

    @unseen
    def after_own_hooks(optimizer: Optimizer, args: Any, kwargs: Any) -> Any:
        if len(thread.open_steps) != 1:
            return None
        step = thread.open_steps[0]
        if not _has_closure(args, kwargs):
            return give(optimizer, step)
        returned = unseen(lambda: give(optimizer, step))
        if callable(kwargs.get("closure")):
            return args, kwargs | {"closure": _Closure(kwargs["closure"], returned)}
        if args[1:] and callable(args[1]) and _takes_closure_first(optimizer):
            return (args[0], _Closure(args[1], returned), *args[2:]), kwargs
        return None

    @unseen
    def before(optimizer: Optimizer, args: Any, kwargs: Any) -> Any:
        frames = [id(frame) for frame in running_frames() if frame.f_code.co_name == "wrapper"]
        # A step that raised has never ended.
        while thread.open_steps and thread.open_steps[-1].frame not in frames[1:]:
            close(thread.open_steps.pop())
        thread.open_steps.append(step := _Step(frames[0] if frames else 0))
        if len(thread.open_steps) > 1:
            return None
        starting(optimizer, _has_closure(args, kwargs))
        if not vars(optimizer).get("_optimizer_step_pre_hooks"):
            return after_own_hooks(optimizer, args, kwargs)
        # PyTorch has yet to begin with those, so one more still runs, and last.
        step.last_hook = optimizer.register_step_pre_hook(hook_for(after_own_hooks))
        return None

    @unseen
    def after(optimizer: Optimizer, args: Any, kwargs: Any) -> None:
        step = thread.open_steps.pop() if thread.open_steps else _Step(0)
        close(step)
        if not thread.open_steps:
            give(optimizer, step, at_last=True)
            done(optimizer)

    def hook_for(hear: Any) -> Any:
        @passed_over
        def hook(optimizer: Optimizer, args: Any, kwargs: Any) -> Any:
            return None if is_dynamo_compiling() else hear(optimizer, args, kwargs)

        return torch.compiler.disable(hear) if insists else hook

    handles = [
        register_optimizer_step_pre_hook(hook_for(before)),
        register_optimizer_step_post_hook(hook_for(after)),
    ]

    def undo() -> None:
        for handle in handles:
            handle.remove()
        while thread.open_steps:
            close(thread.open_steps.pop())

    return undo
