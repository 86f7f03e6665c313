"""`python draws.py [noisy]`: prints what unseeded generators draw under Seeds, in each process."""

import json
import multiprocessing
import os
import random
import secrets
import subprocess
import sys
import tempfile
import uuid

from gradsan.worker.seeds import Seeds

Seeds(0, is_script=False)

import numpy as np  # noqa: E402


def draw(_=None):
    draws = [random.random(), random.Random().random(), random.Random().random()]
    draws += [np.random.default_rng().random(), np.random.default_rng().random()]
    draws += [np.random.RandomState().rand(), np.random.Generator(np.random.Philox()).random()]
    random.seed()
    np.random.seed()
    draws += [random.random(), np.random.rand(), np.random.SeedSequence().entropy]
    if torch := sys.modules.get("torch"):
        own = torch.Generator()
        assert (torch.seed(), own.seed()) == (torch.initial_seed(), own.initial_seed())
        draws += [torch.rand(()).item(), torch.rand((), generator=own).item()]
    return draws


def in_child(method):
    with multiprocessing.get_context(method).Pool(1) as pool:
        return pool.apply(draw)


def in_rank(rank):
    variables = os.environ | {"LOCAL_RANK": str(rank)}
    return json.loads(subprocess.check_output([sys.executable, __file__, "rank"], env=variables))


if __name__ == "__main__" and "rank" in sys.argv:
    print(json.dumps(draw()))
elif __name__ == "__main__":
    if "noisy" in sys.argv:  # as a compiler might
        exec("import random; random.Random()", {"__name__": "compiler"})
    draws = [in_child(method) for method in ("fork", "fork", "spawn", "spawn")]
    draws += [in_rank(0), in_rank(1)]
    import torch

    draws += [draw(), *torch.utils.data.DataLoader(range(2), None, num_workers=2, collate_fn=draw)]
    names = [os.urandom(8).hex(), secrets.token_hex(), uuid.uuid4().hex, tempfile.mktemp()]
    seeded = [random.Random(1).random(), np.random.default_rng(1).random()]
    print(json.dumps({"draws": draws, "names": names, "seeded": seeded}))
