"""A Dynamo graph as a list of plain steps, each of which names a public PyTorch call."""

import builtins
import contextlib
import keyword
import math
import operator
import pkgutil
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx

from gradsan.core.graph import Site
from gradsan.pytorch.graph.sites import site_of
from gradsan.pytorch.internals import graphs
from gradsan.pytorch.internals.operators import HigherOrderOperator, OpOverload, OpOverloadPacket

NO_GRAD = "torch.no_grad()"
_NAMESPACES = {
    "operator": operator,
    "F": torch.nn.functional,
    "torch": torch,
    "torch.linalg": torch.linalg,
    "torch.special": torch.special,
    "torch.fft": torch.fft,
    "math": math,
}
_RESERVED = frozenset(
    {*_NAMESPACES, *keyword.kwlist, *dir(builtins)}
    | {"case", "device", "graph", "load", "main", "run", "step", "stored", "tap", "with_tangent"}
)


class UnwritableError(Exception):
    """The graph cannot be written as standalone source. The message says why."""


@dataclass(frozen=True)
class Ref:
    """A variable of the source."""

    name: str


@dataclass(frozen=True)
class Step:
    """`name = target(*args, **kwargs)`. A target that starts with a dot is a method."""

    name: str
    target: str
    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    modes: tuple[str, ...] = ()  # the `with` items that it runs under, outermost first
    site: Site | None = None

    @property
    def reads(self) -> list[str]:
        return names_in((self.args, dict(self.kwargs)))

    @property
    def writes_in_place(self) -> bool:
        method = self.target.rpartition(".")[2]
        augmented = re.fullmatch(r"operator\.(setitem|i(?!s_|nvert|ndex)\w+)", self.target)
        suffixed = method.endswith("_") and not self.target.startswith("operator.")
        return bool(augmented or suffixed or self.kwargs.get("inplace") or "out" in self.kwargs)


@dataclass(frozen=True)
class Body:
    """A function made of steps."""

    name: str
    parameters: tuple[str, ...]
    steps: tuple[Step, ...]
    result: Any


def names_in(value: Any) -> list[str]:
    """The variables in a nest of arguments, in the order of evaluation."""
    found: list[str] = []
    fx.node.map_aggregate(value, lambda item: isinstance(item, Ref) and found.append(item.name))
    return found


def autocast_mode(device: str, dtype: torch.dtype | None = None, enabled: bool = True) -> str:
    arguments = [f'"{torch.device(device).type}"', *([str(dtype)] if dtype and enabled else [])]
    return f"torch.autocast({', '.join(arguments + ([] if enabled else ['enabled=False']))})"


class Translator:
    """Turns a graph, and the graphs nested in it, into bodies with distinct variables."""

    def __init__(self) -> None:
        self.bodies: list[Body] = []
        self.functions: list[tuple[str, str, str, bool, int]] = []  # arguments of `class_source`
        self.constants: dict[str, torch.Tensor] = {}
        self._taken = set(_RESERVED)

    def fresh(self, wish: str) -> str:
        """An identifier like `wish` that nothing else has."""
        stem = re.sub(r"[^A-Za-z0-9]+", "_", wish).strip("_") or "value"
        name = stem = f"layer_{stem}" if stem[0].isdigit() else stem
        number = 0
        while name in self._taken:
            number += 1
            name = f"{stem}_{number}"
        self._taken.add(name)
        return name

    def translate(
        self, module: fx.GraphModule, known: Mapping[fx.Node, Any], *, grad: bool = True
    ) -> tuple[list[Step], Any]:
        """The steps and the result, given what stands for the placeholders."""
        values = dict(known)
        steps: list[Step] = []
        autocasts: list[str] = []
        outer_grad = grad
        for node in (node for node in module.graph.nodes if node not in known):
            args = fx.node.map_arg(node.args, values.__getitem__)
            called = getattr(node.target, "__name__", "")
            values[node] = None
            if node.op == "output":
                return steps, args[0]
            if node.op == "get_attr":
                values[node] = self._attribute(module, node)
            elif called == graphs.ENTER_AUTOCAST:
                autocasts.append(autocast_mode(*args[:3]))
            elif called == graphs.EXIT_AUTOCAST:
                if not autocasts:
                    raise UnwritableError("it leaves an autocast region that it did not enter")
                autocasts.pop()
            elif called == graphs.SET_GRAD_ENABLED:
                grad = args[0]
            elif called not in graphs.BOOKKEEPING:
                switch = [] if grad == outer_grad else ["torch.enable_grad()" if grad else NO_GRAD]
                kwargs = dict(fx.node.map_arg(node.kwargs, values.__getitem__))
                target, args, kwargs = self._call(node, tuple(args), kwargs)
                name = self.fresh(node.name)
                steps.append(Step(name, target, args, kwargs, (*autocasts, *switch), site_of(node)))
                values[node] = Ref(name)
        raise UnwritableError("it has no output")

    def _attribute(self, module: fx.GraphModule, node: fx.Node) -> Ref:
        value = operator.attrgetter(str(node.target))(module)
        # Dynamo fails on a global that has the name which it wants for a nested graph.
        name = self.fresh(f"nested_{node.name}")
        if isinstance(value, torch.Tensor):
            self.constants[name] = value
        elif isinstance(value, fx.GraphModule):
            inputs = {n: Ref(self.fresh(n.name)) for n in value.graph.find_nodes(op="placeholder")}
            steps, result = self.translate(value, inputs)
            parameters = tuple(ref.name for ref in inputs.values())
            self.bodies.append(Body(name, parameters, tuple(steps), result))
        else:
            raise UnwritableError(f"it holds a {type(value).__name__}")
        return Ref(name)

    def _call(
        self, node: fx.Node, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[str, tuple[Any, ...], dict[str, Any]]:
        if node.op == "call_method":
            return f".{node.target}", args, kwargs
        if node.op == "call_module":
            raise UnwritableError(f"it calls the module {node.target} whole")
        if not isinstance(node.target, HigherOrderOperator):
            return _public_name(node.target), args, kwargs
        name = node.target.name()
        if name == "tag_activation_checkpoint":
            body: Any = getattr(node.graph.owning_module, str(node.all_input_nodes[0].target))
            if graphs.is_selective_checkpoint(body):
                raise UnwritableError("it has a selective checkpoint, whose policy is user code")
            return "torch.utils.checkpoint.checkpoint", args, {"use_reentrant": False} | kwargs
        if name == "cond":
            return "torch.cond", args, kwargs
        if name == "autograd_function_apply" and not kwargs.get("non_differentiable_idx"):
            function = self.fresh("Function")
            has_context = "args_tensor_mask" in kwargs
            lifted = len(args[2:]) - sum(kwargs["args_tensor_mask"]) if has_context else 0
            self.functions.append((function, args[0].name, args[1].name, has_context, lifted))
            return f"{function}.apply", args[2:], {}
        raise UnwritableError(f"it uses the higher-order operator {name}")


def _public_name(target: Any) -> str:
    if isinstance(target, OpOverload | OpOverloadPacket):
        if not str(target).startswith(("aten.", "prims.")):
            raise UnwritableError(f"it calls {target}, which is not one of ATen's operators")
        return f"torch.ops.{target}"
    name = getattr(target, "__name__", "")
    for prefix, namespace in _NAMESPACES.items():
        for short in (name, name.partition("_")[2]):
            if vars(namespace).get(short) is target:
                return f"{prefix}.{short}"
    if vars(builtins).get(name) is target:
        return name
    if getattr(torch.Tensor, name, None) is target:
        return f"torch.Tensor.{name}"
    for home in (getattr(target, "__module__", None) or "", graphs.FUNCTIONS_IN_C):
        with contextlib.suppress(AttributeError, ImportError, ValueError):
            path = f"{home}.{name}"
            if path.startswith("torch.") and pkgutil.resolve_name(path) is target:
                return path
    raise UnwritableError(f"it calls {name or type(target).__name__}, which is not PyTorch's")
