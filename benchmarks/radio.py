"""The tables on item embeddings in docs/benchmarks.md.

Usage: radio.py [NAME...] [--data PLAYLISTS]

The names are next, sasrec, scale, log and kernel; the default is all. The first two need PLAYLISTS, a gzipped
file with one playlist a line and tabs between the ids. Run it on a quiet machine.
"""

import argparse
import contextlib
import tempfile
from pathlib import Path
from statistics import median

from measure import job, offpolicy, table

SASREC_SHARE = 0.1
"""The share of the playlists on which SASRec converges in minutes on one core."""
SMALL = 1_808
"""The items of a catalogue that fits in the processor's cache."""
LARGE = 10**6
"""The items of a catalogue that does not."""
CASES = {"catalogue": "`decide` over the catalogue, and ÷ NumPy", "eligible": "among 200 eligible items"}
"""The title of each case of jobs/radio_decide.py."""


def next_item_table(title, results):
    """Print each model's quality, and its training time beside that of ALS at its best."""
    als = max((results[name] for name in results if "ALS" in name), key=lambda result: result["ndcg"])
    rows = [
        [
            name,
            f"{result['hit_rate']:.3f}",
            f"{result['ndcg']:.3f}",
            f"{result['cpu']:.1f}",
            f"{result['cpu'] / als['cpu']:.2f}",
        ]
        for name, result in results.items()
    ]
    table(title, ["model", "hit rate at 10", "NDCG at 10", "training, CPU s", "÷ the better ALS"], rows)


def next_item_results():
    """Run offpolicy with no options, implicit and EASE on the task that was written."""
    implicit = job("next_implicit", peer="implicit")
    return {
        "offpolicy, no options": job("next_offpolicy", "{}"),
        "implicit, ALS on stretches of 10": implicit["als 10"],
        "implicit, ALS on whole playlists": implicit["als 500"],
        "implicit, item neighbours": implicit["neighbours"],
        "EASE": job("next_ease"),
    }


def next_item(playlists):
    """Compare next-item prediction on real playlists with implicit, EASE and gensim."""
    job("next_item", playlists, 1)
    results = next_item_results() | {"gensim, skip-gram": job("next_gensim", peer="gensim")}
    next_item_table("The next item", results)


def sasrec(playlists):
    """Compare them with SASRec, on as many of the playlists as it can converge on."""
    job("next_item", playlists, SASREC_SHARE)
    converged = job("next_sasrec", peer="rectools")
    results = next_item_results() | {f"SASRec, {converged['epoch']} epochs": converged}
    next_item_table("The next item, from a tenth of the playlists", results)


def spent(cost):
    return f"{cost.cpu:.0f} s, {cost.megabytes:,.0f} MB"


def scale(_):
    """Time learning from demos with no options, and deciding, at a thousand items and at a million."""
    columns = []
    for items in (1_000, LARGE):
        job("make", "playlists", items)
        learning = offpolicy("learn --demos playlists.txt --threads 1 -o a.policy")
        Path("asked.txt").write_text("".join(Path("playlists.txt").read_text().splitlines(True)[:1_000]))
        lists = offpolicy("predict a.policy --demos asked.txt --top 10 -o top.csv")
        decisions = job("radio_decide", "a.policy")
        ratios = [f"{ours:.2f} ms, {ours / bare:.1f} ×" for ours, bare in map(decisions.__getitem__, CASES)]
        columns.append([spent(learning), spent(lists), *ratios])
    titles = ["`learn`", "`predict --demos`, 1,000 lists", *CASES.values()]
    table(
        "From demos alone", ["", "1,000 items", "1,000,000 items"], list(zip(titles, *columns, strict=True))
    )


def log(_):
    """Time learning from demos and a log together, with no options, at a million items."""
    job("make", "playlists", LARGE)
    job("radio_log", 50_000)
    learning = offpolicy("learn log.parquet --demos playlists.txt --threads 1 -o a.policy")
    table("From demos and a log", ["", "1,000,000 items"], [["`learn`", spent(learning)]])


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


BENCHMARKS = {"next": next_item, "sasrec": sasrec, "scale": scale, "log": log, "kernel": kernel}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--data", type=lambda path: Path(path).resolve())
    given = parser.parse_args()
    names = given.names or list(BENCHMARKS)
    if unknown := set(names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark {unknown.pop()}")
    if {"next", "sasrec"} & set(names) and not (given.data and given.data.is_file()):
        parser.error("next and sasrec need a file of playlists: give --data")
    for name in names:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            BENCHMARKS[name](given.data)
