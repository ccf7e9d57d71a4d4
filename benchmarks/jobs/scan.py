"""The floor: decode every batch of every file, and do nothing with it."""

import sys
from pathlib import Path

import pyarrow.parquet as pq

print(
    sum(len(batch) for path in Path(sys.argv[1]).iterdir() for batch in pq.ParquetFile(path).iter_batches())
)
