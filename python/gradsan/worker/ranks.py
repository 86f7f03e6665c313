"""Keeps a rank that found a fault from ending its job early.

torchrun stops every rank as soon as one exits with a status other than 0, even one that is still
saving the last checkpoint.
"""

import contextlib
import datetime
import os
import signal

# PyTorch's own patience with a rank that does not come to a collective.
_PATIENCE = datetime.timedelta(minutes=30)
_TO_CONNECT = datetime.timedelta(seconds=30)


def check_out(rank: int, *, wait: bool) -> None:
    """Says that this rank's script has ended, and if asked waits until that of every rank has."""
    # Otherwise the store is rank 0's, and has ended with its script.
    if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True":
        return
    import torch.distributed

    prefix = f"gradsan/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/ended"
    # The report is out already, and losing torchrun must not change the status.
    with contextlib.suppress(RuntimeError, KeyError, ValueError):
        address, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
        store = torch.distributed.TCPStore(address, port, is_master=False, timeout=_TO_CONNECT)
        store.set(f"{prefix}/{rank}", "")
        if wait:
            ranks = range(int(os.environ["WORLD_SIZE"]))
            store.wait([f"{prefix}/{other}" for other in ranks], _PATIENCE)
    # Python has yet to flush the files that the script left open.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
