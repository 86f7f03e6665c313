"""Whether running a graph of Dynamo's again would run any of the user's own code."""

from typing import Any

from torch import fx

from gradsan.base.errors import ObstacleError
from gradsan.pytorch.graph.tags import is_foreign
from gradsan.pytorch.internals.graphs import is_trampoline
from gradsan.pytorch.internals.operators import HigherOrderOperator, OpOverloadPacket

_OURS_TO_RUN = {"torch", "_operator", "operator", "builtins", "math", "einops"}


def _calls_users_code(module: fx.GraphModule, node: fx.Node) -> bool:
    target: Any = node.target
    if node.op == "call_module":
        return not isinstance(module.get_submodule(target), fx.GraphModule)
    if isinstance(target, HigherOrderOperator):
        # What is not in a subgraph has not been captured.
        held = (getattr(module, str(one.target), None) for one in node.all_input_nodes)
        return not any(isinstance(one, fx.GraphModule) for one in held)
    if isinstance(target, OpOverloadPacket):
        target = getattr(target, target.overloads()[0])
    package = (getattr(target, "__module__", None) or "torch").partition(".")[0]
    foreign = is_foreign(target) or is_trampoline(target) or package not in _OURS_TO_RUN
    return node.op == "call_function" and foreign


def refuse_users_code(program: fx.GraphModule) -> None:
    """Dynamo's graph may call what AOTAutograd's no longer does, and so the job never would."""
    for module in (part for part in program.modules() if isinstance(part, fx.GraphModule)):
        for node in module.graph.nodes:
            if _calls_users_code(module, node):
                raise ObstacleError(f"it would call {node.name} again")
            if hasattr(node.meta.get("example_value"), "__tensor_flatten__"):
                raise ObstacleError("it holds a tensor subclass, whose code it would run again")
