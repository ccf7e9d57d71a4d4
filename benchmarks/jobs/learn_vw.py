"""One pass of `cb_adf` with context × action interactions. Only the training is timed."""

import json
import sys
import time
from pathlib import Path

import numpy as np
from vowpalwabbit import Workspace

actions, *options = sys.argv[1:]
start = time.process_time()
Workspace(
    arg_list=[*f"--quiet --cb_adf -q ua -d log{actions}.vw -f vw.model --cb_type".split(), *options]
).finish()
cpu = time.process_time() - start
Workspace(arg_list=["--quiet", "-t", "-i", "vw.model", "-d", f"test{actions}.vw", "-p", "vw.out"]).finish()
chosen = [int(ranking.partition(":")[0]) for ranking in Path("vw.out").read_text().split()]
truth = np.load(f"truth{actions}.npz")["truth"]
print(json.dumps({"cpu": cpu, "value": truth[np.arange(len(truth)), chosen].mean()}))
