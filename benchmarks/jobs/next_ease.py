"""EASE (Steck, 2019). A user is a stretch of a playlist, and it gets its best length and penalty."""

import json
import time

import next_item
import numpy as np

train, before = next_item.read()


def tried(length, penalty):
    """Fit the model, and return its best quality with its training time."""
    plays = next_item.users(train, length).sign()
    start = time.process_time()
    inverse = np.linalg.inv((plays.T @ plays).toarray() + penalty * np.eye(next_item.ITEMS, dtype=np.float32))
    weights = -inverse / inverse.diagonal()
    np.fill_diagonal(weights, 0)
    seconds = time.process_time() - start
    return next_item.best_reading(lambda bags: bags @ weights, before) | {"cpu": seconds}


results = [tried(length, penalty) for length in (10, 500) for penalty in (100, 1000)]
print(json.dumps(max(results, key=lambda result: result["ndcg"])))
