"""RecTools' SASRec, with a full softmax, trained until its NDCG on the answers stops rising."""

import json
import time

import next_item
import numpy as np
import pandas as pd
import torch
from pytorch_lightning import seed_everything
from rectools.dataset import Dataset
from rectools.models import SASRecModel

EPOCHS_A_LOOK = 4
PATIENCE = 12
"""The epochs without a new best after which it has converged."""


def dataset(sessions):
    users = np.repeat(np.arange(len(sessions)), list(map(len, sessions)))
    times = pd.to_datetime(np.arange(len(users)), unit="s")
    plays = {"user_id": users, "item_id": np.concatenate(sessions), "weight": 1.0, "datetime": times}
    return Dataset.construct(pd.DataFrame(plays))


torch.set_num_threads(1)
seed_everything(0)
train, before = next_item.read()
length = next_item.SHOWN
# It learns from a session's last items only, so the playlists are cut up, and every transition is seen.
sessions = dataset(
    [
        playlist[first : first + length + 1]
        for playlist in train
        for first in range(0, len(playlist) - 1, length)
    ]
)
model = SASRecModel(
    n_factors=64, n_heads=1, dropout_rate=0.1, session_max_len=length, lr=0.003, batch_size=64
)
asked = dataset(before)
results = []
seconds = 0.0
best = None
while best is None or results[-1]["epoch"] - best["epoch"] < PATIENCE:
    start = time.process_time()
    model.fit_partial(sessions, EPOCHS_A_LOOK, EPOCHS_A_LOOK)
    seconds += time.process_time() - start
    top = model.recommend(np.arange(len(before)), asked, next_item.TOP, filter_viewed=False)
    ranked = top.pivot(index="user_id", columns="rank", values="item_id").reindex(range(len(before)))
    results.append(next_item.quality(ranked) | {"cpu": seconds, "epoch": EPOCHS_A_LOOK * (len(results) + 1)})
    best = max(results, key=lambda result: result["ndcg"])
    print(json.dumps(results[-1]), flush=True)
print(json.dumps(best))
