"""How often `evaluate` ships, with no option, on mixed designs: designs.py COUNT [FIRST SEED]"""

import json
import sys
from collections import defaultdict
from multiprocessing import Pool

import numpy as np

import offpolicy as op
from experiments import TRAITS, Experiment


def judged(experiment, gain):
    log = op.read_log(experiment.log(gain), threads=1)
    return op.evaluate(log, "logger:v1" if experiment.has("an arm") else "probability:candidate", threads=1)


def outcomes(seed):
    """Return the traits, whether no gain shipped and was covered, and whether a clear gain shipped."""
    experiment = Experiment(seed)
    none, gain = judged(experiment, 0), experiment.clear_gain()
    covered = None if none.lift_interval is None else none.lift_interval[0] <= 0 <= none.lift_interval[1]
    found = None if gain is None else judged(experiment, gain).decision == "ship"
    return experiment.traits, (none.decision == "ship", covered, found)


def share(values):
    known = [value for value in values if value is not None]
    return f"{np.mean(known):.1%}" if known else "–"


def main(count, first=0):
    by_trait = defaultdict(list)
    with Pool() as pool:
        for traits, outcome in pool.map(outcomes, range(first, first + count)):
            for trait in ("all", *traits.values()):
                by_trait[trait].append(outcome)
    order = ["all", *dict.fromkeys(value for values in TRAITS.values() for value in values)]
    rows = [
        [trait, str(len(by_trait[trait])), *map(share, zip(*by_trait[trait], strict=True))]
        for trait in (*order, "an arm", "an outside policy")
        if by_trait[trait]
    ]
    print(json.dumps({"rows": rows}))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
