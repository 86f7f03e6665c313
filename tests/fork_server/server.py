"""`server.py LISTENER`: forks for each stand-in that connects, until its standard input ends."""

import contextlib
import gc
import logging
import marshal
import os
import select
import signal
import socket
import sys
import threading
import warnings

import interpreter

# Python, PyTorch or a library of theirs reads these only once, so a fork cannot change them.
READ_ONCE = ("PYTHON", "TORCH", "PYTORCH", "OMP_", "MKL_", "CUDA_", "LD_", "CXX")
READ_ANEW = (
    "PYTHONPATH",
    "PYTHONUNBUFFERED",
    "PYTHONDONTWRITEBYTECODE",
    "TORCHINDUCTOR_CACHE_DIR",
    "TORCHELASTIC_",
    "TORCH_NCCL_",
)


def settings_in(variables):
    """Without PYTHONHASHSEED, any seed will do."""
    return {
        name: value
        for name, value in ({"PYTHONHASHSEED": "0"} | variables).items()
        if value and name.startswith(READ_ONCE) and not name.startswith(READ_ANEW)
    }


def warm_up():
    """A process's first compile takes seconds longer than its second. Returns the variables that
    PyTorch has set for itself."""
    before = dict(os.environ)
    logging.disable(logging.WARNING)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import torch
        import torch._inductor.config
        import torch.distributed.run

        # With more threads, Inductor and OpenMP would start pools, which a fork lacks.
        if torch._inductor.config.compile_threads == torch.get_num_threads() == 1:
            with (
                torch._inductor.config.patch(fx_graph_cache=False),
                torch._functorch.config.patch(enable_autograd_cache=False),
            ):
                # After even tracing a backward pass, autograd would refuse to work in a fork.
                torch.compile(lambda w: (w @ w).sin().sum())(torch.ones(8, 8))
        torch.compiler.reset()
        # A fork's own PYTHONPATH may hold further backends.
        torch._dynamo.backends.registry._lazy_import.cache_clear()
        torch._dynamo.backends.registry._discover_entrypoint_backends.cache_clear()
        torch._dynamo.utils.counters.clear()
        torch._dynamo.utils.reset_frame_count()
        torch._dynamo.utils.compilation_time_metrics.clear()
    logging.disable(logging.NOTSET)
    gc.collect()
    gc.freeze()
    return dict(os.environ.items() - before.items())


def relay_signals(connection, fork):
    """The connection ends early if the stand-in is killed."""
    with contextlib.suppress(OSError):
        while number := connection.recv(1):
            os.kill(fork, number[0])
    with contextlib.suppress(OSError):
        os.killpg(fork, signal.SIGKILL)


def attend(connection, settings, pytorchs_own):
    """Returns only in the fork that is to run the request. This process waits for that one."""
    _, descriptors, _, _ = socket.recv_fds(connection, 1, 200)
    with connection.makefile("rb") as stream:
        request = marshal.load(stream)
    request["variables"] = pytorchs_own | request["variables"]
    if settings_in(request["variables"]) != settings:
        connection.sendall(marshal.dumps(None))
        return None
    if not (fork := os.fork()):
        connection.close()
        os.setpgid(0, 0)
        return request, descriptors
    for descriptor in descriptors:
        os.close(descriptor)
    threading.Thread(target=relay_signals, args=(connection, fork), daemon=True).start()
    with contextlib.suppress(OSError):
        connection.sendall(marshal.dumps(fork))
    connection.sendall(marshal.dumps(os.waitstatus_to_exitcode(os.waitpid(fork, 0)[1])))
    return None


def serve(listener):
    """Returns only in a fork."""
    pytorchs_own = None
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        if pytorchs_own is None:
            pytorchs_own = warm_up()
        connection, _ = listener.accept()
        if not os.fork():
            listener.close()
            with contextlib.suppress(OSError, EOFError):
                if work := attend(connection, settings_in(dict(os.environ)), pytorchs_own):
                    return work
            os._exit(0)
        connection.close()
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
    os._exit(0)


if __name__ == "__main__":
    del sys.path[0], sys.modules["interpreter"]
    request, descriptors = serve(socket.socket(fileno=int(sys.argv[1])))
    interpreter.start(request, descriptors)
    interpreter.end(interpreter.run(*request["words"]))
