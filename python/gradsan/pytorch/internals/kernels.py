"""Reading the source of a user's Triton kernel."""

import re
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

# A replay gives a kernel copies of its tensors. To reach another rank all the same, or to wait for
# one, it needs an address of its own making, code that we cannot read, or a loop without a count.
_REACHING = re.compile(r"\bwhile\b|pointer_type|inline_asm|extern_|shmem|symm_mem|[\"']sys[\"']")


def may_communicate(call: Mapping[str, Any]) -> bool:
    """`call` is the keywords of the operator that wraps the kernel in a graph."""
    from torch._higher_order_ops.triton_kernel_wrap import kernel_side_table

    constants = kernel_side_table.get_constant_args(call["constant_args_idx"]).values()
    return reaches_out(kernel_side_table.get_kernel(call["kernel_idx"]), *constants)


def reaches_out(*kernels: Any) -> bool:
    seen: set[int] = set()
    sources = [source for kernel in kernels for source in _sources(kernel, seen)]
    return not sources or any(_REACHING.search(re.sub("#.*", "", source)) for source in sources)


def _sources(item: Any, seen: set[int]) -> Iterator[str]:
    """Of a kernel, less its tuners, and of the functions that it names."""
    while type(item).__module__.startswith("triton.") and id(item) not in seen:
        seen.add(id(item))
        if hasattr(item, "src"):
            yield item.src
            scope, names = item.fn.__globals__, item.fn.__code__.co_names
            named = [scope.get(name) for name in names]
            named += [cell.cell_contents for cell in item.fn.__closure__ or ()]
            modules = [vars(one) for one in named if isinstance(one, ModuleType)]
            for callee in (*named, *(module.get(name) for module in modules for name in names)):
                yield from _sources(callee, seen)
        item = getattr(item, "fn", None)
