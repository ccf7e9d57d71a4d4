"""A simulated log over the items of playlists.txt, with histories and regions.

Usage: radio_log.py ROWS

The logger picks among 20 random items of the listener's playlist or of another. Those of their own are liked,
unless they have just been played, and each region likes the ids that end in one digit.
"""

import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

ELIGIBLE = 20
HISTORY = 10
rows = int(sys.argv[1])
rng = np.random.default_rng(0)
playlists = np.array(Path("playlists.txt").read_text().replace("i", "").split(), np.int32).reshape(-1, 50)
listened, other = playlists[rng.integers(len(playlists), size=(2, rows))]
history = listened[:, :HISTORY]
region = rng.integers(10, size=rows)
pool = np.hstack([listened[:, -ELIGIBLE // 2 :], other[:, -ELIGIBLE // 2 :]])
slot = rng.integers(ELIGIBLE, size=rows)
action = pool[np.arange(rows), slot]
is_fresh = (history != action[:, None]).all(axis=1)
like_probability = 0.1 + 0.5 * (slot < ELIGIBLE // 2) * is_fresh + 0.3 * (action % 10 == region)


def spelled(ids):
    return ["|".join(f"i{code}" for code in row) for row in ids.reshape(rows, -1).tolist()]


log = {
    name: spelled(ids)
    for name, ids in (
        ("item", listened[:, HISTORY]),
        ("history", history),
        ("action", action),
        ("eligible", pool),
    )
}
log |= {"region": region.astype(str), "reward": 1 * (rng.random(rows) < like_probability)}
pq.write_table(pa.table(log | {"propensity": (pool == action[:, None]).mean(axis=1)}), "log.parquet")
