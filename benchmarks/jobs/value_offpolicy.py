"""SNIPS with its interval, from the file on disk."""

import json
import sys
import time

# These are imported on first use. That is start-up, which no peer's timing holds.
import pandas  # noqa: F401
import pyarrow.parquet  # noqa: F401

from offpolicy import evaluate, read_log

actions, target = sys.argv[1:]
start = time.process_time()
if target == "column":
    evaluation = evaluate(
        read_log(f"log{actions}.parquet", features=[]), target_probability="target", estimator="snips"
    )
else:
    evaluation = evaluate(
        read_log(f"log{actions}.parquet", ignore="target"), f"{actions}.policy", estimator="snips"
    )
print(
    json.dumps(
        {"cpu": time.process_time() - start, "value": evaluation.value, "interval": evaluation.interval}
    )
)
