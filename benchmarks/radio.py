"""The tables of docs/radio.md: radio.py [NAME...] [--data PLAYLISTS]

The names are next, scale, log and kernel; the default is all. `next` needs PLAYLISTS, a gzipped file with
one playlist a line and tabs between the ids. Run it on a quiet machine.
"""

import argparse
import contextlib
import json
import tempfile
from pathlib import Path
from statistics import median

from measure import job, offpolicy, table

OURS = {
    "offpolicy, the last item alone": {"dim": 64, "l2": 1e-6, "epochs": 10},
    "offpolicy, `--memory 10`, tuned": {"memory": 10},
    "offpolicy, `--memory 30 --dim 64 --l2 1e-6 --epochs 10`": {
        "memory": 30,
        "dim": 64,
        "l2": 1e-6,
        "epochs": 10,
    },
}
SASREC_SECONDS = 300
"""Of CPU, after which it begins no further epoch."""
SMALL, LARGE = 1_808, 10**6


def next_item(playlists):
    job("next_item", playlists)
    found = {title: json.loads(job("next_offpolicy", json.dumps(one)).output) for title, one in OURS.items()}
    theirs = job("next_implicit", peer="implicit")
    found["implicit, ALS"], found["implicit, item neighbours"] = theirs["als"], theirs["neighbours"]
    found["gensim, skip-gram"] = job("next_gensim", peer="gensim")
    sasrec = job("next_sasrec", SASREC_SECONDS, peer="rectools")["epochs"]
    found |= {f"SASRec, epoch {one['epoch']}": one for one in sasrec}
    rows = [
        [title, f"{one['hit_rate']:.3f}", f"{one['ndcg']:.3f}", f"{one['cpu']:.0f}"]
        for title, one in found.items()
    ]
    table("The next item", ["model", "hit rate at 10", "NDCG at 10", "training, CPU s"], rows)


def with_and_without_memory(title, line):
    none, ten = (
        offpolicy(f"{line} --epochs 5 --threads 1 -o a.policy --memory {memory}") for memory in (0, 10)
    )
    spent = [f"{one.cpu:.0f} s, {one.megabytes:,.0f} MB" for one in (none, ten)]
    header = ["from", "`--memory 0`", "`--memory 10`", "ratio of CPU"]
    table("Learning", header, [[title, *spent, f"{ten.cpu / none.cpu:.1f}"]])


def scale(_):
    rows = []
    for items in (1_000, LARGE):
        job("make", "playlists", items)
        with_and_without_memory(f"demos of {items:,} items", "learn --demos playlists.txt --l2 1e-6")
        top = offpolicy("predict a.policy items.csv --top 10 -o top.csv")
        rows.append([f"{items:,}", f"{job('radio_decide', 'a.policy')['decide']:.2f}", f"{top.cpu:.1f}"])
    table(
        "Deciding",
        ["items", "`decide` among 200 offers, ms", "top 10 of all for 1,000 contexts, CPU s"],
        rows,
    )


def log(_):
    job("make", "playlists", LARGE)
    job("radio_log", 50_000)
    with_and_without_memory("demos and a log", "learn log.parquet --demos playlists.txt --method nce-reward")


def spread(values):
    return f"{median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def kernel(_):
    rates, gains = [], []
    for items in (SMALL, LARGE):
        job("make", "playlists", items)
        found = job("nce_limits", 7)
        ours, theirs = median(found["pairs"]), job("nce_gensim", peer="gensim")["per_cpu_second"]
        shares = [
            f"{median(share):.0%} of {median(limit) / 1e9:.1f}" for share, limit in found["limits"].values()
        ]
        shares[1:] = shares[1:] if items == LARGE else ["–", "–"]
        rates.append(
            [f"{items:,}", f"{ours / 1e6:.1f}", f"{theirs / 1e6:.3f}", f"{ours / theirs:.0f}", *shares]
        )
        gains = [[name, spread(values)] for name, values in found["gains"].items()]
    header = [
        "items",
        "offpolicy",
        "gensim",
        "× gensim",
        "multiply-adds, 10⁹/s",
        "memory in order, GB/s",
        "scattered rows, GB/s",
    ]
    table("The NCE kernel, in million pairs a CPU second and as a share of each limit", header, rates)
    table("Two threads ÷ one, in wall time", ["work", "median (range)"], gains)


BENCHMARKS = {"next": next_item, "scale": scale, "log": log, "kernel": kernel}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--data", type=lambda path: Path(path).resolve())
    given = parser.parse_args()
    names = given.names or list(BENCHMARKS)
    if unknown := set(names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark {unknown.pop()}")
    if "next" in names and not (given.data and given.data.is_file()):
        parser.error("next needs a file of playlists: give --data")
    for name in names:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            BENCHMARKS[name](given.data)
