"""`gradsan run metered.py JOB.py ...` runs the job, and prints what each piece of checking took."""

import json
import runpy
import sys

from gradsan.pytorch.watcher import Watcher

spent = Watcher.spent


def spent_aloud(watcher, graph, call, check, seconds):
    print(json.dumps({"step": call.step, "check": check, "spent": seconds}), flush=True)
    spent(watcher, graph, call, check, seconds)


Watcher.spent = spent_aloud
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
