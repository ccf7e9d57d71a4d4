"""Skip-gram, read as the model that it trains or by cosines, whichever does better."""

import json
import time

import next_item
import numpy as np
from gensim.models import Word2Vec

train, before = next_item.read()
start = time.process_time()
model = Word2Vec(
    [list(map(str, playlist)) for playlist in train], vector_size=64, sg=1, sample=0, min_count=1, workers=1
)
seconds = time.process_time() - start
order = [model.wv.key_to_index[str(item)] for item in range(next_item.ITEMS)]
vectors, unit, following = model.wv.vectors[order], model.wv.get_normed_vectors()[order], model.syn1neg[order]
noise = model.ns_exponent * np.log(np.bincount(np.concatenate(train)), dtype=np.float32)
readings = (
    lambda bags: bags @ unit @ unit.T,
    lambda bags: bags / bags.sum(axis=1, keepdims=True) @ vectors @ following.T + noise,
)
best = max((next_item.best_reading(score, before) for score in readings), key=lambda result: result["ndcg"])
print(json.dumps(best | {"cpu": seconds}))
