"""The kernel on playlists.txt, in turns with what limits it, on one thread and on two.

Usage: nce_limits.py ROUNDS

The limits are a loop of multiply-adds in registers, one that changes every number of the kernel's state in
order, and one that changes its rows in a random order, asking for each ahead. Bytes are counted once, though
they travel both ways.
"""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np

from offpolicy.data.workers import Threads
from offpolicy.learning.embeddings.kernel.layout import BLOCK
from offpolicy.learning.embeddings.kernel.vectors import (
    FITS_A_REGISTER,
    LANES,
    add,
    aligned,
    f32,
    fma,
    load,
    mul,
    prefetch,
    splat,
    store,
    total,
)
from offpolicy.learning.embeddings.pairs import Pairs
from offpolicy.learning.embeddings.trainer import EmbeddingConfig, Trainer
from offpolicy.logs.loading import demos

TURNS = 30_000_000
"""The iterations of the loop of multiply-adds."""
SUMS = 10 if FITS_A_REGISTER else 5
"""Its independent accumulators: as many as stay in registers."""
AHEAD = 16
"""How many rows ahead the memory loops prefetch."""
TOUCHES = 4_000_000
"""The rows that each memory loop changes."""
jit = numba.njit(nogil=True, fastmath=True)


@jit
def multiply_adds(values, turns):
    factor = load(values, 0)
    a, b, c, d, e = load(values, 1), load(values, 2), load(values, 3), load(values, 4), load(values, 5)
    f, g, h, i, j = load(values, 6), load(values, 7), load(values, 8), load(values, 9), load(values, 10)
    for _ in range(turns):
        a, b, c = fma(a, factor, factor), fma(b, factor, factor), fma(c, factor, factor)
        d, e = fma(d, factor, factor), fma(e, factor, factor)
        if FITS_A_REGISTER:
            f, g, h = fma(f, factor, factor), fma(g, factor, factor), fma(h, factor, factor)
            i, j = fma(i, factor, factor), fma(j, factor, factor)
    return total(add(add(add(add(a, b), add(c, d)), add(add(e, f), add(g, h))), add(i, j)))


@jit
def change_rows(state, rows, stride, factor):
    for k in range(len(rows) - AHEAD):
        for j in range(0, stride, LANES):
            prefetch(state, rows[k + AHEAD] * stride + j)
            store(state, rows[k] * stride + j, mul(load(state, rows[k] * stride + j), splat(factor)))


def in_parts(work):
    """Return a function that runs `work(part, parts)` on a given number of threads."""

    def run(threads):
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(work, range(threads), [threads] * threads))

    return run


def epoch(threads):
    trainer.threads = Threads(threads)
    trainer.epoch()


def timed(work, threads):
    cpu, wall = time.process_time(), time.perf_counter()
    work(threads)
    return time.process_time() - cpu, time.perf_counter() - wall


data, rng, config = demos.read("playlists.txt"), np.random.default_rng(0), EmbeddingConfig(l2=1e-6)
trainer = Trainer(len(data.items), [Pairs(data.context, data.action)], config, rng, 1)
state, stride, values = trainer.state, trainer.shape.stride, aligned(2 * LANES) + f32(0.5)
in_order, scattered = np.arange(TOUCHES) % len(trainer.rows), rng.integers(len(trainer.rows), size=TOUCHES)
works = {
    "the kernel": epoch,
    "multiply-adds": in_parts(lambda _, parts: multiply_adds(values, TURNS // parts)),
    "memory in order": in_parts(
        lambda part, parts: change_rows(state, np.array_split(in_order, parts)[part], stride, f32(1))
    ),
    "scattered rows": in_parts(
        lambda part, parts: change_rows(state, np.array_split(scattered, parts)[part], stride, f32(1))
    ),
}
for work in works.values():
    work(1)
rounds = np.array(
    [
        [[timed(work, threads) for threads in (1, 2)] for work in works.values()]
        for _ in range(int(sys.argv[1]))
    ]
)
cpu, gains = rounds[:, :, 0, 0].T, (rounds[:, :, 0, 1] / rounds[:, :, 1, 1]).T
pairs, row_bytes = len(data) / cpu[0], 4 * stride
# A pair takes three products with the negatives and three with its own action, and changes three rows or so.
needed = [3 * (config.negatives + 1) * config.dim, *[(2 + config.negatives / BLOCK) * row_bytes] * 2]
offered = np.array([TURNS * SUMS * LANES, TOUCHES * row_bytes, TOUCHES * row_bytes])[:, None] / cpu[1:]
limits = {
    name: [(pairs * need / limit).tolist(), limit.tolist()]
    for name, need, limit in zip(list(works)[1:], needed, offered, strict=True)
}
print(
    json.dumps(
        {"pairs": pairs.tolist(), "limits": limits, "gains": dict(zip(works, gains.tolist(), strict=True))}
    )
)
