"""How often `evaluate` ships, with no option, on mixed designs.

Usage: designs.py COUNT [FIRST SEED]
"""

import json
import sys
from collections import defaultdict
from multiprocessing import Pool

import numpy as np

import offpolicy as op
from experiments import TRAITS, Experiment


def evaluated(experiment, gain):
    """Evaluate the candidate, with no options, on a log in which it truly gains `gain`."""
    log = op.read_log(experiment.log(gain), threads=1)
    return op.evaluate(log, "logger:v1" if experiment.has("an arm") else "probability:candidate", threads=1)


def outcomes(seed):
    """Return the traits, whether no gain shipped and was covered, and whether a clear gain shipped."""
    experiment = Experiment(seed)
    no_gain = evaluated(experiment, 0)
    gain = experiment.clear_gain()
    covered = (
        None if no_gain.lift_interval is None else no_gain.lift_interval[0] <= 0 <= no_gain.lift_interval[1]
    )
    gain_shipped = None if gain is None else evaluated(experiment, gain).decision == "ship"
    return experiment.traits, (no_gain.decision == "ship", covered, gain_shipped)


def share(values):
    """Return the share of true values as a per cent, leaving out None."""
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
