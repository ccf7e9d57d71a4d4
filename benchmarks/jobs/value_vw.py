"""SNIPS with vw-estimators' cheapest interval, the Gaussian one."""

import json
import time

import pyarrow.parquet as pq
from estimators.bandits import gaussian, snips

start = time.process_time()
value, interval = snips.Estimator(), gaussian.Interval()
for batch in pq.ParquetFile("log80.parquet").iter_batches(columns=["propensity", "reward", "target"]):
    for row in zip(*batch.to_pydict().values(), strict=True):
        value.add_example(*row)
        interval.add_example(*row)
print(
    json.dumps({"value": value.get(), "interval": list(interval.get()), "cpu": time.process_time() - start})
)
