"""Write simulated data for the benchmarks to the current folder.

Usage: make.py FUNCTION [ARGUMENT...]
"""

import json
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.special import expit

FEATURES = 10
ACTION_FEATURES = 4
rng = np.random.default_rng(0)


def contexts(x):
    """Return a matrix as the columns x0, x1 and so on."""
    return {f"x{index}": column for index, column in enumerate(x.T)}


def stream(folder, files):
    """Write a log of so many Parquet files, of a million rows each."""
    Path(folder).mkdir()
    for number in range(int(files)):
        size = 10**6
        propensity = rng.uniform(0.05, 1, size)
        table = {
            "logger": rng.integers(3, size=size),
            "action": rng.integers(1000, size=size),
            "reward": 1 * (rng.random(size) < 0.05),
            "propensity": propensity,
            "target": propensity * rng.uniform(0.9, 1.1, size) / 1.1,
        }
        pq.write_table(pa.table(table), f"{folder}/{number}.parquet", row_group_size=250_000)


def shop(actions, rows):
    """A uniform logger. A click depends on the context times the action's features, and on the action."""
    count, rows = int(actions), int(rows)
    action_features = rng.normal(size=(count, ACTION_FEATURES)).round(2)
    taste = rng.normal(0, 0.2, (FEATURES, ACTION_FEATURES))
    level = rng.normal(-2.5, 0.3, count)
    tested = rng.normal(size=(1000, FEATURES)).round(2)
    x = rng.normal(size=(rows, FEATURES)).round(2)
    action = rng.integers(count, size=rows)
    clicked = rng.random(rows) < expit(((x @ taste) * action_features[action]).sum(axis=1) + level[action])
    log = contexts(x) | {"action": action, "reward": 1 * clicked, "propensity": np.full(rows, 1 / count)}
    truth = expit(tested @ taste @ action_features.T + level)
    pq.write_table(pa.table(log), f"log{count}.parquet")
    pq.write_table(pa.table({"action": range(count)} | contexts(action_features)), f"actions{count}.parquet")
    np.savez(f"truth{count}.npz", x=tested, truth=truth, action_features=action_features)
    return {"best": truth.max(axis=1).mean()}


def target(actions):
    """A linear policy, its probability of each logged action and, for few actions, of every action."""
    import offpolicy as op

    log = pq.read_table(f"log{actions}.parquet")
    fixed = {"l2": 1e-3, "clip": 10, "variance_penalty": 1, "temperature": 1}
    policy = op.learn(op.read_log(log[-20_000:]), method="crm", test=0, **fixed).policy
    policy.save(f"{actions}.policy")
    log = log.append_column("target", [policy.probability(log, log["action"])])
    pq.write_table(log, f"log{actions}.parquet")
    if int(actions) <= 100:
        order = np.argsort([int(name) for name in policy.actions])
        parts = (
            policy.probabilities(log[start : start + 50_000])["probability"]
            for start in range(0, len(log), 50_000)
        )
        np.save(
            "distribution.npy",
            np.vstack([part.to_numpy().reshape(-1, len(order))[:, order] for part in parts]),
        )


def vw(actions):
    """The same log and test contexts as `cb_adf` text."""
    known, log = np.load(f"truth{actions}.npz"), pq.read_table(f"log{actions}.parquet").to_pydict()

    def spelled(values):
        return " ".join(f"{index}:{value:g}" for index, value in enumerate(values))

    lines = [
        f"|a {spelled(action_features)} |i id{index}\n"
        for index, action_features in enumerate(known["action_features"])
    ]
    with open(f"log{actions}.vw", "w") as file:
        for *x, action, reward, propensity in zip(*log.values(), strict=True):
            before, after = "".join(lines[:action]), "".join(lines[action:])
            file.write(f"shared |u {spelled(x)}\n{before}0:{-reward}:{propensity} {after}\n")
    Path(f"test{actions}.vw").write_text(
        "".join(f"shared |u {spelled(x)}\n{''.join(lines)}\n" for x in known["x"])
    )


def score(actions, path):
    """Return the true value of a policy file in the shop with so many actions."""
    import offpolicy as op

    known = np.load(f"truth{actions}.npz")
    predictions = op.load(path).probabilities(contexts(known["x"]))
    cells = predictions["row"].to_numpy() - 1, predictions["action"].cast(pa.int32()).to_numpy()
    return {"value": known["truth"][cells] @ predictions["probability"].to_numpy() / len(known["x"])}


def slates(pages, length, eligible):
    """A logger that ranks uniformly, and a target that leans a little towards the even items."""
    pages, length, eligible = int(pages), int(length), int(eligible)
    shown = np.concatenate(
        [np.argsort(rng.random((1000, eligible)), axis=1)[:, :length] for _ in range(pages // 1000)]
    )
    odds = np.where(np.arange(eligible) % 2, 1.0, 1.2)
    table = {
        "page": np.repeat(np.arange(pages), length),
        "position": np.tile(np.arange(length), pages),
        "action": shown.ravel(),
        "reward": 1 * (rng.random(shown.size) < 0.1 * odds[shown.ravel()]),
        "propensity": np.tile(1 / (eligible - np.arange(length)), pages),
        "target": (odds[shown] / (odds.sum() - odds[shown].cumsum(axis=1) + odds[shown])).ravel(),
    }
    pq.write_table(pa.table(table), "slates.parquet")


def playlists(items):
    """Four million plays in lists of 50, each of one genre. Every item comes, the popular ones far more."""
    genres = 16
    plays = 4_000_000
    size = int(items) // genres
    popular = 1 / np.arange(1, size + 1)
    drawn = rng.choice(size, (genres, plays // genres - size), p=popular / popular.sum())
    ranks = rng.permuted(np.hstack([np.tile(np.arange(size), (genres, 1)), drawn]), axis=1)
    ids = rng.permutation(size * genres)[ranks + size * np.arange(genres)[:, None]]
    np.savetxt("playlists.txt", rng.permutation(ids.reshape(-1, 50)), fmt="i%d", delimiter="\t")
    Path("items.csv").write_text("item\n" + "".join(f"i{item}\n" for item in range(1000)))


if __name__ == "__main__":
    kinds = {kind.__name__: kind for kind in (stream, shop, target, vw, score, slates, playlists)}
    print(json.dumps(kinds[sys.argv[1]](*sys.argv[2:])))
