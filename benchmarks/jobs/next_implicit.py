"""ALS and item neighbours. A user is a stretch of a playlist, and the neighbours get their best length."""

import json
import time

import next_item
import numpy as np
from implicit.als import AlternatingLeastSquares
from implicit.nearest_neighbours import CosineRecommender
from scipy import sparse

train, before = next_item.read()


def als(plays):
    model = AlternatingLeastSquares(64, regularization=0.1, alpha=10, num_threads=1, random_state=0)
    model.fit(plays, show_progress=False)
    return lambda bags: (
        model.recalculate_user(np.arange(len(bags)), sparse.csr_matrix(bags * (bags > 0.1)))
        @ model.item_factors.T
    )


def neighbours(plays):
    model = CosineRecommender(K=200, num_threads=1)
    model.fit(plays.astype(float), show_progress=False)
    return lambda bags: bags @ model.similarity.toarray().astype(np.float32)


def tried(fit, length):
    """Fit a model on stretches of this length, and return its best quality with its training time."""
    plays = next_item.users(train, length)
    start = time.process_time()
    score = fit(plays)
    seconds = time.process_time() - start
    return next_item.best_reading(score, before) | {"cpu": seconds}


als_results = {f"als {length}": tried(als, length) for length in (10, 500)}
neighbour_results = [tried(neighbours, length) for length in (10, 500)]
print(json.dumps(als_results | {"neighbours": max(neighbour_results, key=lambda result: result["ndcg"])}))
