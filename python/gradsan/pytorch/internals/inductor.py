"""Compiling with Inductor, and with only the stages before it."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch._inductor.config
from torch import fx

from gradsan.base.errors import ObstacleError, naming_what_is_missing


@naming_what_is_missing()
def inductor_with(mode: str | None, options: dict[str, Any], wrap: Callable[[Any], Any]) -> Any:
    """Inductor as a backend. Its partitioner is what `wrap` makes of the user's own, or of None."""
    inductor = torch._TorchCompileInductorWrapper(mode, options, None)
    inner = options.get("custom_partitioner_fn", torch._inductor.config.custom_partitioner_fn)
    inductor.config["custom_partitioner_fn"] = wrap(inner)
    return inductor


def forget_cuda_graphs() -> None:
    from torch._inductor.cudagraph_trees import reset_cudagraph_trees

    reset_cudagraph_trees()


@contextlib.contextmanager
def only_compile(patience: float) -> Iterator[None]:
    """Waits for other threads' compiles, and holds them off. What is patched for a compile would
    otherwise be restored out of order. Dynamo has this lock, but a backward graph does not."""
    lock = torch._dynamo.convert_frame.compile_lock
    if not lock.acquire(timeout=patience):
        raise ObstacleError("another thread's compile did not end")
    try:
        yield
    finally:
        lock.release()


def compile_graph(module: fx.GraphModule, examples: list[Any]) -> Any:
    """A graph of ATen's operators, without Dynamo, and unseen by the user's passes."""
    entries: Any = vars(torch._inductor.config)["_config"]
    passes = {k: one.default for k, one in entries.items() if "custom" in k and "pass" in k}
    return torch._inductor.compile(module, examples, options=passes | {"triton.cudagraphs": False})


def draws_by_four(device: torch.device) -> bool:
    """Whether what a seed gives may depend on the kernel that its draw is fused into.

    A kernel with one axis may draw four numbers at a time: pytorch/pytorch issue 198333.
    """
    from torch._inductor.codegen.triton import TritonOverrides

    is_able = device.type == "cuda" and hasattr(TritonOverrides, "_can_use_4x_random")
    return is_able and getattr(torch._inductor.config, "use_rand4x", True)


def partial_backend(*, decompose: bool, partition: bool) -> Callable[..., Any]:
    """AOTAutograd, with Inductor's decompositions and its partitioner if asked, and no more."""
    from torch._dynamo.backends import common, debugging
    from torch._functorch import partitioners
    from torch._inductor.decomposition import select_decomp_table

    def as_inductor(*args: Any, **kwargs: Any) -> Any:
        kwargs["compiler"] = "inductor"
        return partitioners.min_cut_rematerialization_partition(*args, **kwargs)

    def backend(module: fx.GraphModule, examples: Sequence[Any], **_: Any) -> Any:
        decompositions: Any = select_decomp_table() if decompose else None
        return common.aot_autograd(
            fw_compiler=debugging.boxed_nop,
            partition_fn=as_inductor if partition else partitioners.default_partition,
            decompositions=decompositions,
            keep_inference_input_mutations=True,
        )(module, examples)

    return backend
