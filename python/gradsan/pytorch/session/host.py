"""Gives each graph that PyTorch compiles a recorder, which reports to a session."""

import contextlib
import functools
from collections.abc import Callable, Iterator

from torch import fx

from gradsan.pytorch.internals.interception import Subscriber, intercepting
from gradsan.pytorch.internals.unwatched import UnwatchedGraphs
from gradsan.pytorch.session.captured import CapturedRecorder
from gradsan.pytorch.session.recorder import Recorder
from gradsan.pytorch.session.session import Session


def recorder_for(
    session: Session, find: Callable[[], Session | None], module: fx.GraphModule, captured: bool
) -> Recorder | CapturedRecorder:
    """Is a hooks.Listen. `find` gives the session for a graph that may outlive this one."""
    recorder = (CapturedRecorder if captured else Recorder)(find, module)
    recorder.caches = session.policy.caches
    session.adopt(recorder.graph)
    session.policy.compiling(recorder.graph)
    return recorder


@contextlib.contextmanager
def listening(session: Session) -> Iterator[None]:
    """Graphs that are compiled inside this context are checked for as long as they live."""
    unwatched, listen = (
        UnwatchedGraphs(session.ledger),
        functools.partial(recorder_for, session, lambda: session),
    )
    try:
        with intercepting(Subscriber(graphs=lambda: listen, missed_graph=unwatched.missed)):
            yield
    finally:
        unwatched.take()
