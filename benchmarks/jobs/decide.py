"""Milliseconds for one decision in process, beside a batch of one row.

Usage: decide.py POLICY LOG
"""

import json
import sys
import time

import pyarrow.parquet as pq

import offpolicy as op


def milliseconds(call, times):
    """Return the mean CPU milliseconds of a call, after one call to warm up."""
    call()
    start = time.process_time()
    for _ in range(times):
        call()
    return 1000 * (time.process_time() - start) / times


policy = op.load(sys.argv[1])
context = pq.read_table(sys.argv[2]).slice(0, 1).to_pylist()[0]
decide = milliseconds(lambda: policy.decide(context, explore=0.1), 3000)
sample = milliseconds(lambda: policy.sample([context]), 300)
print(json.dumps({"decide": decide, "sample": sample}))
