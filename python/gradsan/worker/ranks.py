"""Reaches torchrun's store, and keeps a rank that found a fault from ending its job early.

torchrun stops every rank as soon as one exits with a status other than 0, even one that is still
saving the last checkpoint.
"""

import contextlib
import datetime
import os
import signal
import time
from typing import Any

# PyTorch's own patience with a rank that does not come to a collective.
_PATIENCE_SECONDS = 30 * 60
_TO_CONNECT = datetime.timedelta(seconds=30)
_PAUSE_SECONDS = 0.2
# The store outlives a restart, and each machine counts restarts for itself. So a rank's key holds
# the time at which it ended, and one from before our own start is an earlier attempt's.
_STARTED = time.time()
# Otherwise the store is rank 0's, and ends with its script.
_HAS_AGENT = os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
# The script may point these at a store of its own.
_AGENT = (os.environ.get("MASTER_ADDR", ""), os.environ.get("MASTER_PORT", ""))


def agents_store() -> Any:
    """A new connection, or None unless torchrun started this process and holds the store."""
    if not _HAS_AGENT:
        return None
    import torch.distributed

    address, port = _AGENT
    return torch.distributed.TCPStore(address, int(port), is_master=False, timeout=_TO_CONNECT)


def check_out(rank: int, *, wait: bool) -> None:
    """Says that this rank's script has ended, and if asked waits until that of every rank has."""
    if not _HAS_AGENT:
        return
    # The report is out already, and losing torchrun must not change the status.
    with contextlib.suppress(RuntimeError, KeyError, ValueError):
        store = agents_store()
        store.set(f"gradsan/ended/{rank}", repr(time.time()))
        deadline = time.monotonic() + _PATIENCE_SECONDS
        for other in range(int(os.environ["WORLD_SIZE"]) if wait else 0):
            key = f"gradsan/ended/{other}"
            while time.monotonic() < deadline and not (
                store.check([key]) and float(store.get(key)) >= _STARTED
            ):
                time.sleep(_PAUSE_SECONDS)
    # Python has yet to flush the files that the script left open.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
