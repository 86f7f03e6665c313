"""Inside DistributedDataParallel, and the store that its ranks share."""

import os
from typing import Any

import torch
import torch.distributed as dist

DDP = torch.nn.parallel.DistributedDataParallel


def reduced_parameters(ddp: Any) -> list[torch.Tensor]:
    """Less those that the script has told it to leave alone."""
    named = ddp.module.named_parameters()
    ignored = ddp.parameters_to_ignore
    return [one for name, one in named if name not in ignored and not hasattr(one, "_ddp_ignored")]


def is_under_no_sync(ddp: Any) -> bool:
    return not ddp.require_backward_grad_sync


def has_communication_hook(ddp: Any) -> bool:
    return bool(ddp._comm_hooks)


def compresses_gradients(model: Any) -> bool:
    """Whether it is a DDP that sends them in half precision."""
    hooks = model._comm_hooks if isinstance(model, DDP) else ()
    return any("16" in getattr(hook, "__qualname__", "") for hook, _ in hooks)


def default_store() -> Any:
    """It must not be kept, as that would keep its port. Its keys outlive a restart by torchrun."""
    return dist.distributed_c10d._get_default_store()


def file_of_store() -> str | None:
    """If the ranks met through a file. PyTorch removes that only if they all end well."""
    if not (dist.is_available() and dist.is_initialized()):
        return None
    store = default_store()
    while isinstance(store, dist.PrefixStore):
        store = store.underlying_store
    return os.path.abspath(store.path) if type(store).__name__ == "FileStore" else None
