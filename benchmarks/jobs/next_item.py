"""The next-item task: next_item.py PLAYLISTS writes it, and the jobs beside this one import its scoring.

The 1,808 most played items are kept, and a tenth of the playlists is held out. A question is a place in one
of those, with up to 50 items before it.
"""

import gzip
import json
import sys
from collections import Counter
from pathlib import Path

import numpy as np

ITEMS, QUESTIONS, SHOWN, TOP = 1_808, 20_000, 50, 10


def write(path):
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        playlists = [line.rstrip("\n").split("\t") for line in lines]
    common = Counter(name for one in playlists for name in one).most_common(ITEMS)
    codes, rng = {name: code for code, (name, _) in enumerate(common)}, np.random.default_rng(0)
    playlists = [kept for one in playlists if len(kept := [codes[name] for name in one if name in codes]) > 1]
    held = rng.random(len(playlists)) < 0.1
    places = [(one, t) for one, out in zip(playlists, held, strict=True) if out for t in range(1, len(one))]
    asked = [places[k] for k in rng.permutation(len(places))[:QUESTIONS]]
    task = {
        "train": [one for one, out in zip(playlists, held, strict=True) if not out],
        "before": [one[max(t - SHOWN, 0) : t] for one, t in asked],
        "next": [one[t] for one, t in asked],
    }
    Path("task.json").write_text(json.dumps(task))


def read():
    """The training playlists, and the items before each question."""
    task = json.loads(Path("task.json").read_text())
    return task["train"], task["before"]


def quality(top):
    """Of questions × the ten best items."""
    hits = np.asarray(top) == np.array(json.loads(Path("task.json").read_text())["next"])[:, None]
    return {"hit_rate": hits.sum(axis=1).mean(), "ndcg": (hits @ (1 / np.log2(np.arange(TOP) + 2))).mean()}


def best_reading(score, before):
    """A peer's best, on the answers, over how far back it looks and how many recent items it passes over.

    `score` takes questions × items, weights that fade with distance, to a score for each.
    """
    found = []
    for fade in (0, 0.5, 0.8, 0.95):
        bags = np.zeros((len(before), ITEMS), np.float32)
        for bag, items in zip(bags, before, strict=True):
            np.add.at(bag, items[::-1], fade ** np.arange(len(items)))
        scores = np.array(score(bags))
        for skipped in (0, 1, 5, 10, 20):
            for row, items in zip(scores, before, strict=True):
                row[items[::-1][:skipped]] = -np.inf
            top = np.argpartition(-scores, TOP)[:, :TOP]
            found.append(quality(np.take_along_axis(top, np.argsort(-np.take_along_axis(scores, top, 1)), 1)))
    return max(found, key=lambda one: one["ndcg"])


if __name__ == "__main__":
    write(sys.argv[1])
