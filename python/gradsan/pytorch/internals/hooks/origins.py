"""Finds the user's code behind a Function that PyTorch has generated, or that Dynamo has traced."""

import contextlib
import inspect
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch import fx

_FRAME = re.compile(r'^\s*File "(.+)", line (\d+), in ', re.MULTILINE)
_GENERATED = "GeneratedBackwardFor_"
_TRACED = "autograd_function_apply"

AFTER_A_RUN = "gradsan_after_a_run"  # in the `meta` of a traced pass, which may stop halfway


class Origin(NamedTuple):
    """`operator` is set for one with a registered backward. `body` is then its own function."""

    name: str
    backward: Any
    formals: list[str]
    function: Any = None  # the user's class
    operator: Any = None
    body: Any = None
    has_collectives: bool = False  # as Dynamo has traced it


def _closure(function: Any) -> dict[str, Any]:
    with contextlib.suppress(TypeError, ValueError):
        return dict(inspect.getclosurevars(function).nonlocals)
    return {}


def _of_class(function: Any) -> Origin:
    own = function.vjp is not torch.autograd.Function.vjp
    formals: list[str] = []
    with contextlib.suppress(TypeError, ValueError):
        listed = inspect.signature(function.forward).parameters.values()
        formals = [one.name for one in listed if one.kind <= one.POSITIONAL_OR_KEYWORD]
    names = formals[takes_context(function) :]
    return Origin(function.__name__, function.vjp if own else function.backward, names, function)


def takes_context(function: Any) -> bool:
    return bool(function.setup_context is torch.autograd.Function.setup_context)


def backward_arguments(function: Any, tangents: Iterable[Any]) -> list[Any]:
    """What follows the context. A release that has no boxed calls ignores the class's wish."""
    can_box = hasattr(torch.autograd.function.BackwardCFunction, "apply_boxed")
    return [list(tangents)] if can_box and function.boxed_grads_call else list(tangents)


def may_be_a_kernel(function: Any) -> bool:
    """PyTorch's own Functions are none, but for those that it generates for operators."""
    home = function.__module__.partition(".")[0]
    is_generated = function.__name__.startswith(_GENERATED) or "traced_from" in vars(function)
    return is_generated or home not in ("torch", "gradsan")


def origin_of(function: Any) -> Origin:
    if isinstance(known := vars(function).get("traced_from"), Origin):
        return known
    if function.__name__.startswith(_GENERATED):
        lists = _closure(function.backward).get("orig_backward")
        inner = _closure(lists or function.backward)
        operator, info = inner["op"], inner["info"]
        formals = [] if lists else [one.name for one in operator._schema.arguments]
        body = None if lists else getattr(info, "_init_fn", None)
        return Origin(operator.name(), info._backward_fn, formals, None, operator, body)
    return _of_class(function)


def operator_arguments(args: list[Any]) -> tuple[list[Any], dict[str, Any]] | None:
    """Of the operator, from those of its generated Function. None if it takes lists."""
    keywords = getattr(args[-1], "keyword_only_args", None)
    return None if keywords is None else (args[:-1], keywords)


def keywords_among(args: Iterable[Any]) -> list[dict[str, Any]]:
    """The keywords of an operator, which its generated Function gets inside another object."""
    private = (one for one in args if str(type(one).__module__).startswith("torch._library"))
    return [getattr(one, "keyword_only_args", {}) for one in private]


def _classes(base: Any = torch.autograd.Function) -> Iterator[Any]:
    for one in base.__subclasses__():
        yield one
        yield from _classes(one)


def _traced_from(forward: fx.GraphModule, backward: fx.GraphModule) -> Origin:
    """By the lines that its nodes came from, innermost first. Its inputs are not the class's."""
    places: dict[Any, Any] = {}
    for function in _classes():
        for method in (function.forward, function.backward):
            if code := getattr(inspect.unwrap(method), "__code__", None):
                places |= {(code.co_filename, line): function for *_, line in code.co_lines()}
    for node in (*backward.graph.nodes, *forward.graph.nodes):
        for file, line in reversed(_FRAME.findall(node.meta.get("stack_trace") or "")):
            if function := places.get((file, int(line))):
                return _of_class(function)._replace(formals=[], function=None)
    return Origin("an autograd.Function", None, [])


def _nodes_of(program: fx.GraphModule) -> Iterator[tuple[fx.GraphModule, fx.Node]]:
    modules = (one for one in program.modules() if isinstance(one, fx.GraphModule))
    return ((one, node) for one in modules for node in one.graph.nodes)


def traced_into(program: fx.GraphModule) -> list[Origin]:
    """The Functions that a graph of Dynamo's has taken in."""
    origins: dict[Any, Origin] = {}
    for module, node in _nodes_of(program):
        if getattr(node.target, "__name__", None) == _TRACED and len(node.args) > 1:
            parts: Any = node.args[:2]
            passes = [getattr(module, part.target) for part in parts]
            calls = [str(call.target) for one in passes for call in foreign_calls(one)]
            origin = _traced_from(*passes)
            origins[origin.name] = origin._replace(has_collectives="c10d" in " ".join(calls))
    return list(origins.values())


def foreign_calls(program: fx.GraphModule) -> list[fx.Node]:
    """Of operators that are not ATen's."""
    kinds = (torch._ops.OpOverload, torch._ops.OpOverloadPacket)
    calls = (node for _, node in _nodes_of(program) if isinstance(node.target, kinds))
    return [node for node in calls if not str(node.target).startswith(("aten.", "prims."))]


def operator_name(call: fx.Node) -> str:
    """As in its Origin."""
    target: Any = call.target
    is_overload = isinstance(target, torch._ops.OpOverload)
    return str(target.name() if is_overload else target._qualified_op_name)


def _run(part: fx.GraphModule, *args: Any) -> Any:
    try:
        return fx.Interpreter(part).run(*args)
    finally:
        if after := part.meta.get(AFTER_A_RUN):
            after()


def _apply_traced(forward: Any, backward: Any, *args: Any, **terms: Any) -> Any:
    """PyTorch's own Function for these graphs can be called only once."""
    mask = terms.get("args_tensor_mask")  # Releases with one also pass a context.
    lead, count = ((), len(args)) if mask is None else ((None,), sum(mask))
    origin = _traced_from(forward, backward)

    class Traced(torch.autograd.Function):
        traced_from = origin

        @staticmethod
        def forward(ctx: Any, *own: Any) -> Any:
            outputs, ctx.saved = _run(forward, *lead, *own, *args[count:])
            ctx.mark_non_differentiable(*(outputs[k] for k in terms["non_differentiable_idx"]))
            return outputs

        @staticmethod
        def backward(ctx: Any, *tangents: Any) -> Any:
            return _run(backward, *lead, *tangents, *ctx.saved)

    return Traced.apply(*args[:count])


@contextlib.contextmanager
def as_functions_again() -> Iterator[None]:
    """When this thread runs a graph of Dynamo's, each Function in it can be called anew."""
    from torch._functorch.autograd_function import AutogradFunctionApply

    original: Callable[..., Any] = AutogradFunctionApply.__call__
    ours = threading.get_ident()

    def call(operator: Any, *args: Any, **terms: Any) -> Any:
        is_ours = threading.get_ident() == ours
        return _apply_traced(*args, **terms) if is_ours else original(operator, *args, **terms)

    with mock.patch.object(AutogradFunctionApply, "__call__", call):
        yield
