"""The user's program, and how to run training steps of it from the same state again and again."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
import torch._inductor.config
from torch import Tensor

from gradsan._judge import Label
from gradsan.pytorch.arguments import Arguments, random_tangent
from gradsan.pytorch.own_compiles import compiled_form, compiled_parts, keywords_of, original_of
from gradsan.pytorch.randomness import preserved_generators, seed_everything
from gradsan.pytorch.snapshots import Snapshot, contents, snapshot_all
from gradsan.pytorch.stance import forced_eager
from gradsan.pytorch.state import State, named_arguments, named_tensors
from gradsan.pytorch.stats import comparable

# What one step gives: gradients (None if a leaf got none), outputs and changes of state.
Results = dict[Label, Tensor | None]
# The kind of a label, with no tensor, that says that an output shares an input's memory.
ALIAS = "alias"
_SPENT_GRAPH = "backward through the graph a second time"


@dataclass(frozen=True)
class Variant:
    """A change to how the program is compiled."""

    backend: str | Callable[..., Any] | None = None
    options: Mapping[str, Any] = field(default_factory=dict)  # Inductor's
    functorch: Mapping[str, Any] = field(default_factory=dict)  # torch._functorch.config's
    dynamo: Mapping[str, Any] = field(default_factory=dict)  # torch._dynamo.config's
    # Whether the backend stands in at a program's own calls of torch.compile, if it has any.
    in_place: bool = False

    @contextlib.contextmanager
    def settings(self) -> Iterator[None]:
        """Must be in force whenever the compiled program may compile."""
        # As global settings, the options also reach what a program compiles by itself.
        inductor: Any = torch._inductor.config
        with (
            inductor.patch({k: v for k, v in self.options.items() if k in inductor._config}),
            torch._functorch.config.patch(dict(self.functorch)),
            torch._dynamo.config.patch(dict(self.dynamo)),
        ):
            yield


class Program:
    """A function or module with its arguments. Use it inside `preserved`."""

    def __init__(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...] = (),
        kwargs: Mapping[str, Any] | None = None,
        compile_keywords: Mapping[str, Any] | None = None,
        seed: int = 0,
    ) -> None:
        self.function = function
        self.compile_keywords = dict(compile_keywords or {})
        self.seed = seed
        self._arguments = Arguments(args, dict(kwargs or {}))
        args, kwargs = self._arguments.with_leaves
        names = named_arguments(function, args, kwargs)
        self.roots = [("", function), *zip(names, args, strict=True), *kwargs.items()]
        self.state = State(self.roots)
        self._compiled_parts = compiled_parts(function, self.roots)
        self._uses_its_parts: bool | None = None  # until it has run
        # Whether it calls backward, and returns the spent loss. Its very first step tells.
        self._differentiates_itself: bool | None = None
        self.leaves = _leaves(self.state.tensors)
        self._names = {
            id(tensor): name for name, tensor in (self.state.tensors | self.leaves).items()
        }
        self._outside_grads: dict[str, Tensor | None] = {}
        self._tangents: dict[tuple[int, str], Tensor] = {}
        self.narrowest = torch.float64

    @property
    def device(self) -> torch.device:
        devices = {tensor.device for tensor in self.state.tensors.values()}
        return max(devices, key=lambda device: device.type != "cpu", default=torch.device("cpu"))

    def name_of(self, tensor: Tensor) -> str | None:
        """The name of a leaf, or of another tensor that needs no gradient."""
        return self._names.get(id(tensor)) if tensor.is_leaf else None

    @contextlib.contextmanager
    def preserved(self) -> Iterator[None]:
        """Afterwards tensors, gradients, modules and generators are as they were, and nothing that
        was compiled inside is left in Dynamo's cache."""
        self._outside_grads = {name: leaf.grad for name, leaf in self.leaves.items()}
        try:
            with preserved_generators(), torch.inference_mode(False), torch.enable_grad():
                yield
        finally:
            self.state.restore()
            for name, leaf in self.leaves.items():
                leaf.grad = self._outside_grads[name]
            torch.clear_autocast_cache()
            torch._dynamo.reset()

    def eager(self, *args: Any, **kwargs: Any) -> Any:
        with forced_eager() as bypassed:
            result = self.function(*args, **kwargs)
        self._uses_its_parts = bool(self._uses_its_parts or bypassed)
        return result

    def compile(self, variant: Variant | None = None) -> Callable[..., Any]:
        """The program as the user compiles it, or a variant of that. It compiles when called."""
        torch._dynamo.reset()
        return self.wrap(variant or Variant())

    def compiles_itself(self, variant: Variant) -> bool:
        """Whether the program's own calls of `torch.compile` are all that this variant needs."""
        has_own = bool(self._compiled_parts) and self._uses_its_parts is not False
        return has_own and not (variant.backend or self.compile_keywords)

    def calls_compiled_code(self, variant: Variant) -> bool:
        """Whether this variant leaves the code around the program's compiled parts uncompiled."""
        return self.compiles_itself(variant) and compiled_form(self.function) is None

    def wrap(self, variant: Variant) -> Callable[..., Any]:
        """Like `compile`, but Dynamo keeps the graphs that it has."""
        if self.compiles_itself(variant):
            return self.function
        if variant.in_place and self.compiles_itself(Variant()):
            return functools.partial(_with_backend, variant.backend, self.function)
        keywords = self.keywords(variant)
        return torch.compile(original_of(self.function) or self.function, **keywords)

    def keywords(self, variant: Variant) -> dict[str, Any]:
        """The keywords of `torch.compile` for a variant."""
        own = keywords_of(self._compiled_parts[0]) if self._compiled_parts else {}
        keywords = dict(self.compile_keywords or own)
        options = {**(keywords.pop("options", None) or {}), **variant.options}
        keywords |= {"backend": variant.backend} if variant.backend else {}
        if keywords.get("backend") in ("eager", "aot_eager", "aot_eager_decomp_partition"):
            keywords.pop("mode", None)
            return keywords
        if options and keywords.get("mode"):
            options = torch._inductor.list_mode_options(keywords.pop("mode")) | options
        return keywords | ({"options": options} if options else {})

    def uses_cuda_graphs(self, variant: Variant) -> bool:
        keywords = self.keywords(variant)
        by_mode = torch._inductor.list_mode_options(keywords.get("mode") or "default")
        return bool((by_mode | keywords.get("options", {})).get("triton.cudagraphs"))

    def arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The positional and keyword arguments for one call."""
        return self._arguments.fresh()

    def steps(
        self, function: Callable[..., Any], count: int, prepare: Callable[[], None] | None = None
    ) -> Iterator[Results]:
        """Runs consecutive steps from the initial state, which `prepare` may change first."""

        def take(step: int) -> Results:
            if step == 0:
                self.state.restore()
                if prepare:
                    prepare()
            seed_everything(self.seed + step)
            return self._step(function, step)

        for step in range(count):
            try:
                results = take(step)
            except RuntimeError as error:
                if self._differentiates_itself is not None or _SPENT_GRAPH not in str(error):
                    raise
                self._differentiates_itself = True
                results = take(step)
            self._differentiates_itself = bool(self._differentiates_itself)
            yield results

    def _step(self, function: Callable[..., Any], step: int) -> Results:
        for leaf in self.leaves.values():
            leaf.grad = None
        torch.clear_autocast_cache()
        held = self._dense_tensors()
        before = snapshot_all(held)
        args, kwargs = self.arguments()
        outputs = named_tensors([("output", function(*args, **kwargs))], once=False)
        self._discover_leaves(outputs)
        results: Results = {Label(n, "output"): _dense(t).clone() for n, t in outputs.items()}
        storages = set(map(_storage_of, held.values())) - {None}
        results |= {Label(n, ALIAS): None for n, t in outputs.items() if _storage_of(t) in storages}
        weighted = [
            (t, self._tangent(step, name, t)) for name, t in outputs.items() if t.requires_grad
        ]
        if weighted and not self._differentiates_itself:
            tensors, tangents = zip(*weighted, strict=True)
            with torch._C._DisableAutocast():
                torch.autograd.backward(tensors, tangents)
        gradients = {Label(name, "gradient"): leaf.grad for name, leaf in self.leaves.items()}
        gradients = {label: g if g is None else _dense(g) for label, g in gradients.items()}
        return gradients | results | _changes(before, self._dense_tensors())

    def _dense_tensors(self) -> dict[str, Tensor]:
        """Inputs, buffers and parameters. A step may write to any, as a moving average does."""
        return {name: t for name, t in named_tensors(self.roots).items() if comparable(t)}

    def _tangent(self, step: int, name: str, output: Tensor) -> Tensor:
        if output.dim() == 0 and not output.is_complex():
            return torch.ones_like(output)
        known = self._tangents.get((step, name))
        if known is None or known.shape != output.shape:
            generator = torch.Generator().manual_seed(self.seed + len(self._tangents))
            known = self._tangents[step, name] = random_tangent(_dense(output), generator)
        if type(output) is not Tensor or output.layout != torch.strided:
            return torch.ones_like(output)
        return known.to(output.dtype, copy=True)

    def _discover_leaves(self, outputs: Mapping[str, Tensor]) -> None:
        """Adds the leaves that only the autograd graph knows, and notes the narrowest dtype."""
        seen = {tensor.grad_fn for tensor in outputs.values() if tensor.grad_fn is not None}
        stack = list(seen)
        while stack:
            node = stack.pop()
            for metadata in node._input_metadata:
                dtype = metadata.dtype
                if (
                    dtype.is_floating_point
                    and torch.finfo(dtype).eps > torch.finfo(self.narrowest).eps
                ):
                    self.narrowest = dtype
            leaf = getattr(node, "variable", None)
            if (
                leaf is not None
                and id(leaf) not in self._names
                and isinstance(leaf, torch.nn.Parameter)
            ):
                self._adopt(leaf)
            following = {parent for parent, _ in node.next_functions if parent is not None} - seen
            seen |= following
            stack.extend(following)

    def _adopt(self, leaf: Tensor) -> None:
        """A parameter that the step itself makes takes the place of the last run's."""
        held = (name for name, tensor in named_tensors(self.roots).items() if tensor is leaf)
        name = next(held, f"parameter {len(self.leaves)}")
        self._names.pop(id(self.leaves.get(name)), None)
        self._names[id(leaf)] = name
        self.leaves[name], self._outside_grads[name], leaf.grad = leaf, leaf.grad, None


def _with_backend(backend: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with torch.compiler.set_stance(force_backend=backend):
        return function(*args, **kwargs)


def _dense(tensor: Tensor) -> Tensor:
    """The plain tensor that stands for this one, if there is one."""
    tensor = tensor.detach()
    if hasattr(tensor, "to_local"):
        return tensor.to_local()
    if tensor.is_nested:
        return tensor.values()
    if not hasattr(tensor, "__tensor_flatten__"):
        tensor = tensor.as_subclass(Tensor) if tensor.layout == torch.strided else tensor.to_dense()
    return tensor


def _storage_of(tensor: Tensor) -> int | None:
    has_one = comparable(tensor) and torch._C._has_storage(tensor) and tensor.numel()
    return tensor.untyped_storage().data_ptr() if has_one else None


def _changes(before: Mapping[str, Snapshot], after: Mapping[str, Tensor]) -> Results:
    """What the step added to each tensor that it changed. Judging the change, not the sum, makes a
    missing update a fault however small it is."""
    changes: Results = {}
    for name, tensor in after.items():
        old, new = contents(before.get(name)), tensor.detach()
        wide = torch.complex128 if new.is_complex() else torch.float64
        label = Label(f"{name} (change)", "state")
        if old is None or old.shape != new.shape:
            changes[label] = new.to(wide, copy=True)
        elif not torch.equal(old, new):
            unchanged = (old == new) | (old.isnan() & new.isnan())
            changes[label] = torch.where(
                unchanged, 0, new.to(wide) - old.to(wide).nan_to_num(0, 0, 0)
            )
    return changes


def _leaves(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The tensors that get gradients. A view stands for the leaf that it views."""
    leaves = {name: t for name, t in tensors.items() if t.requires_grad and t.is_leaf}
    known = {id(leaf) for leaf in leaves.values()}
    for name, tensor in tensors.items():
        base = tensor._base
        if base is not None and base.requires_grad and base.is_leaf and id(base) not in known:
            leaves[f"{name}._base"] = base
            known.add(id(base))
    return leaves
