"""Keeps our imports from holding on to the job's process group.

Dynamo imports a module whose default arguments are the default group, if there is one by then. The
group's threads would outlive `destroy_process_group`, and can abort the interpreter as it ends.
"""

import contextlib
import inspect
import sys
from collections.abc import Iterator

_MODULE = "torch.distributed.nn.functional"


@contextlib.contextmanager
def importing_before_any_group() -> Iterator[None]:
    """What is imported meanwhile ends up as it would have before the group was made."""
    is_the_jobs = _MODULE in sys.modules
    yield
    if not is_the_jobs and (module := sys.modules.get(_MODULE)):
        kind = sys.modules["torch.distributed"].ProcessGroup
        for function in filter(inspect.isfunction, vars(module).values()):
            if given := function.__defaults__:
                function.__defaults__ = tuple(None if isinstance(v, kind) else v for v in given)
