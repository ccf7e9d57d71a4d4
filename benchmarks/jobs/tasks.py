"""Two tasks with a known truth, as files for every learner.

Usage: tasks.py NAME SEED [ROWS]

A good logger, a loose one and one that is stuck on wrong answers write each log.
"""

import json
import sys

import numpy as np
import pandas as pd
from scipy.special import expit, softmax
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression


def digits(rng):
    """Real images. The loggers' model has seen three of each digit."""
    pixels, digit = load_digits(return_X_y=True)
    order = rng.permutation(len(digit))
    taught = np.concatenate([order[digit[order] == label][:3] for label in range(10)])
    scores = LogisticRegression(max_iter=500).fit(pixels[taught], digit[taught]).decision_function(pixels)
    logged = np.resize(order[:1200], 4_000)
    return (
        pd.DataFrame(pixels).add_prefix("p"),
        np.eye(10)[digit],
        1.5 * scores / scores.std(),
        logged,
        order[1200:],
    )


def shop(rng, rows=50_000, tested=20_000, eligible=8):
    """Rare clicks that depend on curves, an interaction and categories.

    The loggers know only the categories.
    """
    size = rows + tested
    z, device, region = rng.normal(size=(size, 6)), rng.integers(3, size=size), rng.integers(10, size=size)
    known = 0.3 * (rng.normal(size=(3, eligible))[device] + rng.normal(size=(10, eligible))[region])
    shapes = np.column_stack([z[:, 0], np.abs(z[:, 1]), z[:, 2] > 0.5, np.tanh(z[:, 3] * z[:, 0])])
    truth = expit(known + 0.6 * (shapes - shapes.mean(axis=0)) @ rng.normal(size=(4, eligible)) - 3.3)
    features = (
        pd.DataFrame(z)
        .add_prefix("z")
        .assign(device=[f"d{code}" for code in device], region=[f"r{code}" for code in region])
    )
    features["z2"], features["z5"] = np.exp(features["z2"]), features["z5"].mask(rng.random(size) < 0.1)
    return features, truth, 3 * known, np.arange(rows), np.arange(rows, size)


def vw_features(features):
    """Standardised numbers, their quintiles, and categories."""
    numbers, words = features.select_dtypes("number"), features.select_dtypes(exclude="number")
    scaled = ((numbers - numbers.mean()) / (3 * numbers.std() + 1e-9)).fillna(0).round(3)
    words = words.join(np.ceil(5 * numbers.rank(pct=True, method="min")))
    return np.array(
        [
            " ".join(
                [
                    "|n",
                    *(f"{name}:{value}" for name, value in numeric.items()),
                    "|c",
                    *(f"{name}={value}" for name, value in categorical.items()),
                ]
            )
            for numeric, categorical in zip(scaled.to_dict("records"), words.to_dict("records"), strict=True)
        ]
    )


def main(name, seed, *rows):
    rng = np.random.default_rng(int(seed))
    features, truth, scores, logged, tested = {"digits": digits, "shop": shop}[name](rng, *map(int, rows))
    count, at = truth.shape[1], np.arange(len(logged))
    leanings = np.array([scores[logged], scores[logged] / 4, 5 * np.roll(scores[logged], 1, axis=1)])
    logger = rng.choice(3, len(logged), p=[0.3, 0.2, 0.5])
    probabilities = 0.95 * softmax(leanings[logger, at], axis=1) + 0.05 / count
    action = (probabilities.cumsum(axis=1)[:, :-1] < rng.random((len(at), 1))).sum(axis=1)
    reward, propensity = rng.binomial(1, truth[logged, action]), probabilities[at, action]
    roles = {"action": action, "reward": reward, "propensity": propensity, "logger": logger, "group": logged}
    features.iloc[logged].assign(**roles).to_parquet("log.parquet", index=False)
    features.iloc[tested].to_parquet("contexts.parquet", index=False)
    if not rows:  # the runs of other sizes leave out Vowpal Wabbit
        lines = vw_features(features)
        labelled = (
            f"{a + 1}:{-r}:{p:.6g} {x}"
            for a, r, p, x in zip(action, reward, propensity, lines[logged], strict=True)
        )
        np.savetxt("log.vw", list(labelled), "%s")
        np.savetxt("contexts.vw", lines[tested], "%s")
    # Scaled so that the good logger's first choice is worth 0, and the best policy 1.
    truth = truth[tested]
    floor = truth[np.arange(len(tested)), scores[tested].argmax(axis=1)].mean()
    np.save("worth.npy", (truth - floor) / (truth.max(axis=1).mean() - floor))
    print(json.dumps({}))


main(*sys.argv[1:])
