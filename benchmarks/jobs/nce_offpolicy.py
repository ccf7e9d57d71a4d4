"""Pairs a second, from the start of the second epoch to the start of the last."""

import json
import sys
import time

import offpolicy as op

epochs, threads = map(int, sys.argv[1:])
demos, marks = op.read_demos("playlists.txt"), []
result = op.learn(
    demos=demos, dim=32, negatives=30, l2=1e-6, epochs=epochs, threads=threads,
    progress=lambda _: marks.append((time.process_time(), time.perf_counter())),
)  # fmt: skip
result.policy.save("nce.policy")
cpu, wall = (last - first for first, last in zip(marks[1], marks[-1], strict=True))
pairs = len(demos) * (len(marks) - 2)
print(json.dumps({"per_cpu_second": pairs / cpu, "per_second": pairs / wall}))
