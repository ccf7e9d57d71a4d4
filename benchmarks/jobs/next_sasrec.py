"""RecTools' SASRec, with a full softmax, scored every few epochs: next_sasrec.py EPOCHS..."""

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
(train, before), length = next_item.read(), next_item.SHOWN
# It learns from a session's last items only, so the playlists are cut up, and every transition is seen.
sessions = dataset([one[k : k + length + 1] for one in train for k in range(0, len(one) - 1, length)])
model = SASRecModel(
    n_factors=64, n_heads=1, dropout_rate=0.1, session_max_len=length, lr=0.003, batch_size=64
)
asked, found, seconds, done = dataset(before), {}, 0.0, 0
for epochs in map(int, sys.argv[1:]):
    start = time.process_time()
    model.fit_partial(sessions, epochs - done, epochs - done)
    seconds, done = seconds + time.process_time() - start, epochs
    top = model.recommend(np.arange(len(before)), asked, next_item.TOP, filter_viewed=False)
    ranked = top.pivot(index="user_id", columns="rank", values="item_id")
    found[epochs] = next_item.quality(ranked) | {"cpu": seconds}
    print(json.dumps(found), flush=True)
