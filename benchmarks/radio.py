"""The tables on item embeddings in docs/benchmarks.md.

Usage: radio.py [NAME...] [--data PLAYLISTS]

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

OFFPOLICY_SETTINGS = {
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
"""The CPU seconds after which SASRec begins no further epoch."""
SMALL = 1_808
"""The items of a catalogue that fits in the processor's cache."""
LARGE = 10**6
"""The items of a catalogue that does not."""


def next_item(playlists):
    """Compare next-item prediction on real playlists with implicit, gensim and SASRec."""
    job("next_item", playlists)
    results = {
        title: json.loads(job("next_offpolicy", json.dumps(settings)).output)
        for title, settings in OFFPOLICY_SETTINGS.items()
    }
    implicit_results = job("next_implicit", peer="implicit")
    results["implicit, ALS"], results["implicit, item neighbours"] = (
        implicit_results["als"],
        implicit_results["neighbours"],
    )
    results["gensim, skip-gram"] = job("next_gensim", peer="gensim")
    sasrec = job("next_sasrec", SASREC_SECONDS, peer="rectools")["epochs"]
    results |= {f"SASRec, epoch {result['epoch']}": result for result in sasrec}
    rows = [
        [title, f"{result['hit_rate']:.3f}", f"{result['ndcg']:.3f}", f"{result['cpu']:.0f}"]
        for title, result in results.items()
    ]
    table("The next item", ["model", "hit rate at 10", "NDCG at 10", "training, CPU s"], rows)


def with_and_without_memory(title, line):
    """Time a `learn` command with a history of no items, and of ten."""
    none, ten = (
        offpolicy(f"{line} --epochs 5 --threads 1 -o a.policy --memory {memory}") for memory in (0, 10)
    )
    spent = [f"{cost.cpu:.0f} s, {cost.megabytes:,.0f} MB" for cost in (none, ten)]
    header = ["from", "`--memory 0`", "`--memory 10`", "ratio of CPU"]
    table("Learning", header, [[title, *spent, f"{ten.cpu / none.cpu:.1f}"]])


def scale(_):
    """Time learning from demos and deciding, at a thousand items and at a million."""
    rows = []
    for items in (1_000, LARGE):
        job("make", "playlists", items)
        with_and_without_memory(f"demos of {items:,} items", "learn --demos playlists.txt --l2 1e-6")
        top = offpolicy("predict a.policy items.csv --top 10 -o top.csv")
        rows.append([f"{items:,}", f"{job('radio_decide', 'a.policy')['decide']:.2f}", f"{top.cpu:.1f}"])
    table(
        "Deciding",
        ["items", "`decide` among 200 eligible items, ms", "top 10 of all for 1,000 contexts, CPU s"],
        rows,
    )


def log(_):
    """Time learning from demos and a log together, at a million items."""
    job("make", "playlists", LARGE)
    job("radio_log", 50_000)
    with_and_without_memory("demos and a log", "learn log.parquet --demos playlists.txt --method nce-reward")


def spread(values):
    """Return the median of some values, with their range."""
    return f"{median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def kernel(_):
    """Time the NCE kernel alone, beside gensim and beside the limits of the machine."""
    rates = []
    gains = []
    for items in (SMALL, LARGE):
        job("make", "playlists", items)
        measured = job("nce_limits", 7)
        kernel_rate = median(measured["pairs"])
        gensim_rate = job("nce_gensim", peer="gensim")["per_cpu_second"]
        shares = [
            f"{median(share):.0%} of {median(limit) / 1e9:.1f}"
            for share, limit in measured["limits"].values()
        ]
        shares[1:] = shares[1:] if items == LARGE else ["–", "–"]
        rates.append(
            [
                f"{items:,}",
                f"{kernel_rate / 1e6:.1f}",
                f"{gensim_rate / 1e6:.3f}",
                f"{kernel_rate / gensim_rate:.0f}",
                *shares,
            ]
        )
        gains = [[name, spread(values)] for name, values in measured["gains"].items()]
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
