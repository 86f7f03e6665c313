"""`gradsan run metered.py JOB.py ...` runs the job, and prints what each piece of checking took."""

import json
import runpy
import sys

from gradsan.pytorch.session.watcher import Watcher

spent = Watcher.spent


def spent_aloud(watcher, graph, call, moment, seconds):
    print(json.dumps({"step": call.step, "moment": moment, "spent": seconds}), flush=True)
    spent(watcher, graph, call, moment, seconds)


Watcher.spent = spent_aloud
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
