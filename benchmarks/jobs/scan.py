"""The floor: decode every batch of every file, and do nothing with it."""

import sys
from pathlib import Path

import pyarrow.parquet as pq

files = map(pq.ParquetFile, Path(sys.argv[1]).iterdir())
print(sum(len(batch) for file in files for batch in file.iter_batches(use_threads=False)))
