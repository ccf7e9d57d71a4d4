"""Write the next-item task. The jobs beside this one import its scoring.

Usage: next_item.py PLAYLISTS SHARE

The 1,808 most played items are kept, and a tenth of the playlists is held out. A question is a place in one
of those, with up to 50 items before it. Of the other playlists, SHARE is learned from.
"""

import gzip
import json
import sys
from collections import Counter
from pathlib import Path

import numpy as np
from scipy import sparse

ITEMS = 1_808
QUESTIONS = 20_000
SHOWN = 50
"""The most items that a model sees before a question."""
TOP = 10


def write(path, share):
    """Split the playlists into training lists and questions, and write them to task.json."""
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        playlists = [line.rstrip("\n").split("\t") for line in lines]
    common = Counter(name for playlist in playlists for name in playlist).most_common(ITEMS)
    codes = {name: code for code, (name, _) in enumerate(common)}
    playlists = [[codes[name] for name in playlist if name in codes] for playlist in playlists]
    playlists = [playlist for playlist in playlists if len(playlist) > 1]
    rng = np.random.default_rng(0)
    held = rng.random(len(playlists)) < 0.1
    held_out = [playlist for playlist, is_held in zip(playlists, held, strict=True) if is_held]
    places = [(playlist, place) for playlist in held_out for place in range(1, len(playlist))]
    asked = [places[index] for index in rng.permutation(len(places))[:QUESTIONS]]
    is_learned = ~held & (rng.random(len(playlists)) < share)
    task = {
        "train": [playlists[index] for index in np.flatnonzero(is_learned)],
        "before": [playlist[max(place - SHOWN, 0) : place] for playlist, place in asked],
        "next": [playlist[place] for playlist, place in asked],
    }
    Path("task.json").write_text(json.dumps(task))


def read():
    """The training playlists, and the items before each question."""
    task = json.loads(Path("task.json").read_text())
    return task["train"], task["before"]


def users(train, length):
    """Return users × items, where each stretch of `length` plays counts as one user."""
    stretches = [
        playlist[first : first + length] for playlist in train for first in range(0, len(playlist), length)
    ]
    rows = np.repeat(np.arange(len(stretches)), list(map(len, stretches)))
    plays = (np.ones(len(rows), np.float32), (rows, np.concatenate(stretches)))
    return sparse.csr_matrix(plays, (len(stretches), ITEMS))


def quality(top):
    """Return the hit rate and NDCG of `top`, which has the ten best items for each question."""
    hits = np.asarray(top) == np.array(json.loads(Path("task.json").read_text())["next"])[:, None]
    return {"hit_rate": hits.sum(axis=1).mean(), "ndcg": (hits @ (1 / np.log2(np.arange(TOP) + 2))).mean()}


def best_reading(score, before):
    """A peer's best, on the answers, over how far back it looks and how many recent items it passes over.

    `score` takes questions × items, weights that fade with distance, to a score for each.
    """
    results = []
    for fade in (0, 0.5, 0.8, 0.95):
        bags = np.zeros((len(before), ITEMS), np.float32)
        for bag, items in zip(bags, before, strict=True):
            np.add.at(bag, items[::-1], fade ** np.arange(len(items)))
        scores = np.array(score(bags))
        for skipped in (0, 1, 5, 10, 20):
            for row, items in zip(scores, before, strict=True):
                row[items[::-1][:skipped]] = -np.inf
            top = np.argpartition(-scores, TOP)[:, :TOP]
            results.append(
                quality(np.take_along_axis(top, np.argsort(-np.take_along_axis(scores, top, 1)), 1))
            )
    return max(results, key=lambda result: result["ndcg"])


if __name__ == "__main__":
    write(sys.argv[1], float(sys.argv[2]))
