"""Milliseconds for one decision in process, beside a batch of one row: decide.py POLICY LOG"""

import json
import sys
import time

import pyarrow.parquet as pq

import offpolicy as op


def each(call, times):
    call()
    start = time.process_time()
    for _ in range(times):
        call()
    return 1000 * (time.process_time() - start) / times


policy, context = op.load(sys.argv[1]), pq.read_table(sys.argv[2]).slice(0, 1).to_pylist()[0]
decide, sample = (
    each(lambda: policy.decide(context, explore=0.1), 3000),
    each(lambda: policy.sample([context]), 300),
)
print(json.dumps({"decide": decide, "sample": sample}))
