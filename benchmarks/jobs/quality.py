"""What one learner's policy is worth on the files that tasks.py wrote.

Usage: quality.py LEARNER
"""

import json
import sys

import numpy as np

WORTH = np.load("worth.npy")
VW_SETTINGS = ("mtr", "mtr -l 0.1 --clip_p 0.5", "mtr -l 0.02 --clip_p 0.5", "dr -l 0.02", "dr")


def worth(chosen):
    """Return the mean score of one chosen action for each test context."""
    return WORTH[np.arange(len(WORTH)), chosen].mean()


def offpolicy():
    import offpolicy as op

    picks = (
        op.learn(op.read_log("log.parquet"), test=0, threads=1)
        .policy.probabilities("contexts.parquet")
        .to_pandas()
    )
    return picks["probability"] @ WORTH[picks["row"] - 1, picks["action"].astype(int)] / len(WORTH)


def trees():
    """Score the greedy policy of one LightGBM classifier with default settings."""
    import pandas as pd
    from lightgbm import LGBMClassifier

    log, contexts = pd.read_parquet("log.parquet"), pd.read_parquet("contexts.parquet")
    kinds = {
        name: pd.CategoricalDtype(log[name].unique())
        for name in ("action", *contexts.select_dtypes(exclude="number"))
    }
    model = LGBMClassifier(verbose=-1, n_jobs=1).fit(log[[*contexts, "action"]].astype(kinds), log["reward"])
    predicted = [
        model.predict_proba(contexts.assign(action=action).astype(kinds))[:, 1]
        for action in range(WORTH.shape[1])
    ]
    return worth(np.argmax(predicted, axis=0))


def vw():
    """The best of several settings, picked on the truth."""
    from vowpalwabbit import Workspace

    def tried(settings):
        Workspace(
            f"--quiet --cb {WORTH.shape[1]} -d log.vw -f vw.model --passes 3 -c -k --holdout_off "
            f"--cb_type {settings}"
        ).finish()
        Workspace("--quiet -t -i vw.model -d contexts.vw -p vw.out").finish()
        return worth(np.loadtxt("vw.out", dtype=int))

    return max(map(tried, VW_SETTINGS))


print(json.dumps({"worth": {"offpolicy": offpolicy, "trees": trees, "vw": vw}[sys.argv[1]]()}))
