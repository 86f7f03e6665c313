"""Acts on a module once the program has imported it, without importing it any sooner.

Scripts set variables such as CUDA_VISIBLE_DEVICES and TORCHINDUCTOR_* before they import PyTorch,
which reads them only once.
"""

import contextlib
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

Action = Callable[[ModuleType], None]
_waiting: dict[str, list[Action]] = {}


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> Any:
        if not _waiting.get(name):
            return None
        later = sys.meta_path[sys.meta_path.index(_finder) + 1 :]
        specs = (one.find_spec(name, path, target) for one in later if hasattr(one, "find_spec"))
        spec: Any = next(filter(None, specs), None)
        if spec is not None and spec.has_location:
            execute = spec.loader.exec_module

            def execute_and_announce(module: ModuleType) -> None:
                execute(module)
                announce(module)

            spec.loader.exec_module = execute_and_announce
        return spec


_finder: Any = _Finder()


def _retire_if_idle() -> None:
    if _finder in sys.meta_path and not any(_waiting.values()):
        # Another thread may be going through the list.
        sys.meta_path = [one for one in sys.meta_path if one is not _finder]


def announce(module: ModuleType) -> None:
    """Also for whoever finishes an import that had begun before `when_imported` was called."""
    for act in _waiting.pop(module.__name__, ()):
        act(module)
    _retire_if_idle()


def when_imported(name: str, act: Action) -> Callable[[], None]:
    """Acts at once if the module is there. Returns a function that takes back the request."""
    module = sys.modules.get(name)
    if module is not None and not vars(module.__spec__ or sys).get("_initializing"):
        act(module)
    else:
        _waiting.setdefault(name, []).append(act)
        if _finder not in sys.meta_path:
            sys.meta_path.insert(0, _finder)

    def cancel() -> None:
        with contextlib.suppress(KeyError, ValueError):
            _waiting[name].remove(act)
        _retire_if_idle()

    return cancel
