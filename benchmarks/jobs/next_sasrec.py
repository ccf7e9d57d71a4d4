"""RecTools' SASRec, with a full softmax, trained for so much CPU.

Usage: next_sasrec.py SECONDS
"""

import json
import sys
import time

import next_item
import numpy as np
import pandas as pd
import torch
from pytorch_lightning import seed_everything
from rectools.dataset import Dataset
from rectools.models import SASRecModel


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
budget = float(sys.argv[1])
results = []
seconds = 0.0
epoch = 0
while seconds < budget:
    start = time.process_time()
    model.fit_partial(sessions, 1, 1)
    seconds += time.process_time() - start
    epoch += 1
    if epoch.bit_count() == 1 or seconds >= budget:
        top = model.recommend(np.arange(len(before)), asked, next_item.TOP, filter_viewed=False)
        ranked = top.pivot(index="user_id", columns="rank", values="item_id")
        results.append(next_item.quality(ranked) | {"cpu": seconds, "epoch": epoch})
        print(json.dumps({"epochs": results}), flush=True)
