"""Who hears how far a check has come."""

from typing import Any


class Observer:
    """This one hears nothing. A worker's Job is another."""

    def progress(self, message: str, *, compiled: bool = False) -> None: ...

    def begin_run(self, doing: str, count: str) -> None: ...

    def publish(self, report: dict[str, Any]) -> None: ...


class Probing(Observer):
    """Publishes nothing, and shows one message in place of all progress."""

    def __init__(self, observer: Observer, message: str) -> None:
        self._observer, self._message = observer, message

    def progress(self, message: str, *, compiled: bool = False) -> None:
        self._observer.progress(self._message, compiled=True)
