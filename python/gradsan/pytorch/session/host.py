"""Gives each graph that PyTorch compiles a listener, which reports to a session."""

import contextlib
from collections.abc import Iterator
from typing import Any

from torch import fx

from gradsan.pytorch.internals.census import Census
from gradsan.pytorch.internals.interception import Interceptor, intercepting
from gradsan.pytorch.session.captured import CapturedRecorder
from gradsan.pytorch.session.recorder import Recorder
from gradsan.pytorch.session.session import Session


class Host:
    """Implements hooks.Host for a session. `find_session` is for a graph that may outlive it."""

    def __init__(self, session: Session, find_session: Any = None) -> None:
        self.session = session
        self._find_session = find_session or (lambda: session)
        self.caches = session.policy.caches

    def listen(self, module: fx.GraphModule, *, captured: bool) -> Recorder | CapturedRecorder:
        recorder = (CapturedRecorder if captured else Recorder)(self._find_session, module)
        self.session.adopt(recorder.graph)
        self.session.policy.compiling(recorder.graph)
        return recorder


@contextlib.contextmanager
def listening(session: Session) -> Iterator[None]:
    """Graphs that are compiled inside this context are checked for as long as they live."""
    census = Census(session.ledger)
    try:
        with intercepting(Interceptor(lambda: Host(session), census.missed, is_watch=False)):
            yield
    finally:
        census.take()
