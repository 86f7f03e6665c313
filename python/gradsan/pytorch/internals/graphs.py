"""Reading what Dynamo and AOTAutograd note on a graph's nodes."""

import operator
import re
from typing import Any, cast

from torch import fx

_SUBMODULE = re.compile(r"\._(?:modules|parameters|buffers)\['([^']*)'\]")
_FRAME_VARIABLE = re.compile(r"^[LG]\['([^']*)'\]")
_WRAPPERS = re.compile(r"^(?:self|fn)(?:\.|$)|_orig_mod\.")
_TRANSFORM = re.compile("_increment_nesting|enter_dual_level|_make_dual")
_PASTED = re.compile(r"(aot\d+)(?:_\d+)?_(.+)")
_ACCUMULATORS = {"AccumulateGrad": 1, "empty_like": 0}  # with the place of the leaf
_BODIES = {"cond": (1, 2), "while_loop": (1,), "while_loop_stack_output": (1,), "scan": (0,)}
# Calls that Dynamo puts in its graphs.
ENTER_AUTOCAST, EXIT_AUTOCAST = "_enter_autocast", "_exit_autocast"
SET_GRAD_ENABLED = "_set_grad_enabled"
SETTERS_OF_THE_PROCESS = ("_sdpa_kernel", "_set_deterministic_algorithms")
BOOKKEEPING = ("_log_api_usage_once", "lazy_load_decompositions")
FUNCTIONS_IN_C = "torch._C._VariableFunctions"


def readable_name(source: str) -> str:
    """`head.weight` for Dynamo's `L['self']._modules['head']._parameters['weight']`."""
    return _WRAPPERS.sub("", _SUBMODULE.sub(r".\1", _FRAME_VARIABLE.sub(r"\1", source)))


def source_name(placeholder: fx.Node) -> str:
    name = getattr(getattr(placeholder, "_dynamo_source", None), "name", placeholder.name)
    return readable_name(name() if callable(name) else name) or placeholder.name


def argument_position(desc: Any) -> int | None:
    """Follows AOTAutograd's description of an input back to Dynamo's argument."""
    while desc is not None and type(desc).__name__ != "PlainAOTInput":
        desc = getattr(desc, "base", None) or getattr(desc, "base_of", None)
    return None if desc is None else int(desc.idx)


def output_position(desc: Any) -> int | None:
    """The place among Dynamo's outputs, if AOTAutograd describes one of those."""
    return int(desc.idx) if type(desc).__name__ == "PlainAOTOutput" else None


def name_in(region: str, name: str) -> str:
    return f"{region}/{name}" if region else name


def region_call(node: fx.Node, within: str) -> tuple[Any, str, list[Any]] | None:
    """If the node calls a nested region: its graph, Inductor's name for it, and its operands."""
    if node.op != "call_function" or getattr(node.target, "__name__", "") != "invoke_subgraph":
        return None
    body: Any = node.args[0]
    return body, f"{within}_{body.target}" if within else body.target, [*node.args[2:]]


def scan_call(node: fx.Node) -> tuple[Any, ...] | None:
    """If the node calls scan: its body, carries, sequences and other operands."""
    is_scan = node.op == "call_function" and getattr(node.target, "__name__", "") == "scan"
    return node.args if is_scan and len(node.args) == 4 and not node.kwargs else None


def bodies_called(node: fx.Node) -> list[Any]:
    """The subgraphs that make the results of control flow. A cond's true branch is the first."""
    name = getattr(node.target, "__name__", "") if node.op == "call_function" else ""
    return [node.args[place] for place in _BODIES.get(name, ())]


def redrawn_values(forward: fx.GraphModule, backward: fx.GraphModule) -> dict[fx.Node, Any]:
    """The partitioner notes no value on a node that runs again from a saved random state. Each is
    like that of the node which saved the state, and both passes have the states in one order."""

    def calls(node: Any, name: str) -> bool:
        return getattr(getattr(node, "target", None), "__name__", "") == name

    outputs = cast(Any, forward.graph.output_node().args[0])
    items = [node for node in outputs if calls(node, "getitem") and node.args[1] == 0]
    draws = [item.args[0] for item in items if calls(item.args[0], "run_and_save_rng_state")]
    readers = (
        user for state in backward.graph.find_nodes(op="placeholder") for user in state.users
    )
    redraws = [user for user in readers if calls(user, "run_with_rng_state")]
    return {
        redraw: item.meta.get("val")
        for redraw, draw in zip(redraws, draws, strict=False)
        for item in draw.users
        if item.args[1] == 1
    }


def pasted_from(node: fx.Node) -> tuple[str, str] | None:
    """For a node of compiled autograd's graph: the backward graph that it is from, and its name."""
    names = (_PASTED.fullmatch(source.name) for source in node.meta.get("from_node") or ())
    return next(((found[1], found[2]) for found in names if found), None)


def accumulated_into(module: fx.GraphModule, arguments: int) -> list[int | None]:
    """For each output of Dynamo's graph: the argument whose `.grad` it becomes.

    The graph's first argument may be a list, whose items count one by one among the `arguments`.
    """
    placeholders = module.graph.find_nodes(op="placeholder")
    places = {node: k for k, node in enumerate(placeholders, arguments - len(placeholders))}
    for item in placeholders[0].users if placeholders and placeholders[0].type is list else ():
        places[item] = cast(int, item.args[1])

    def leaf_of(node: Any) -> Any:
        node = node.args[0] if getattr(node, "target", None) is operator.getitem else node
        place = _ACCUMULATORS.get(getattr(getattr(node, "target", None), "__name__", ""))
        return None if place is None else node.args[place]

    return [places.get(leaf_of(node)) for node in cast(Any, module.graph.output_node().args[0])]


def is_trampoline(target: Any) -> bool:
    """Whether it is a function that Dynamo made up, to call the user's own."""
    made_up = getattr(target, "__closure__", None)
    return bool(made_up) and str(target.__module__).startswith("torch._dynamo")


def is_selective_checkpoint(body: fx.GraphModule) -> bool:
    return "_checkpoint_context_fn" in body.meta


def is_functional_transform(node: fx.Node) -> bool:
    """Whether the node belongs to torch.func, whose graphs return derivatives as outputs."""
    return node.op == "call_function" and bool(_TRANSFORM.search(str(node.target)))
