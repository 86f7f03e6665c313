"""Inside a `torch.nn.Module`."""

from typing import Any

from torch.nn import Module
from torch.nn.modules.batchnorm import _NormBase
from torch.nn.modules.dropout import _DropoutNd

PARAMETERS, BUFFERS, CHILDREN = "_parameters", "_buffers", "_modules"
_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
# The attributes under which torch.compile, and then other wrappers, hold the user's module.
COMPILED_CHILD = "_orig_mod"
WRAPPED_CHILDREN = (COMPILED_CHILD, "_fsdp_wrapped_module", "_checkpoint_wrapped_module")
LAYERS_WITH_AN_EVAL_MODE = (_NormBase, _DropoutNd)


def table_of(module: Module, table: str) -> dict[str, Any]:
    """Read directly, so that none of the user's code runs, and a half-built module does no harm."""
    return vars(module).get(table, {})


def is_private_to_torch(python_module: str) -> bool:
    return python_module.startswith("torch._")


def hooks_of(module: Module) -> list[Any]:
    """Those that calling it runs, in the order in which they were added."""
    hooks = {key: hook for table in _HOOKS for key, hook in table_of(module, table).items()}
    # A hook of the backward pass may be wrapped, to keep its module alive no longer.
    return [
        vars(hook).get("hook", hook) if type(hook).__name__ == "_WrappedHook" else hook
        for _, hook in sorted(hooks.items())
    ]
