"""Quality, speed and memory beside the peers: run.py [NAME...]

The names are those of the functions in `BENCHMARKS`, such as quality or streaming; the default is all.
Prints the tables of docs/benchmarks.md. Run it on a quiet machine with 10 GB of disk.
"""

import contextlib
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import mean

from measure import job, offpolicy, table

ONE_FIT = "--method dr --l2 1e-4 --clip 10 --variance-penalty 1 --temperature 0.01 --test 0"


def spent(cost, seconds=None):
    return [f"{cost.cpu if seconds is None else seconds:.2f}", f"{cost.megabytes:,.0f}"]


def best_of_three(run, seconds=lambda cost: cost.cpu):
    return min((run() for _ in range(3)), key=seconds)


def seconds_inside(cost):
    return cost["cpu"]


def quality():
    rows, learners = [], {"offpolicy": None, "vw": "vw", "trees": None}
    for task in ("digits", "shop"):
        runs = []
        for seed in range(3):
            job("tasks", task, seed)
            runs.append([job("quality", name, peer=peer)["worth"] for name, peer in learners.items()])
        rows.append([task, *(f"{mean(worths):.2f}" for worths in zip(*runs, strict=True))])
    table("Policy quality", ["task", "`auto`", "Vowpal Wabbit", "boosted trees"], rows)


def coverage():
    table(
        "Coverage",
        ["scenario", "truly better", "covered", "refused", "`ship`"],
        job("intervals", 400)["rows"],
    )


def pages():
    rows = []
    for kind in ("slates", "amounts"):
        runs = []
        for seed in range(3):
            offpolicy(f"simulate {kind} --rows 10000 --seed {seed} -o log.parquet")
            runs.append(
                [job("pages", kind, "offpolicy")["worth"], job("pages", kind, "vw", peer="vw")["worth"]]
            )
        rows.append([kind, *(f"{mean(worths):.2f}" for worths in zip(*runs, strict=True))])
    table("Slates and amounts", ["task", "offpolicy", "Vowpal Wabbit"], rows)


def slates():
    job("make", "slates", 20_000, 5, 20)
    costs = {
        name: best_of_three(lambda name=name, peer=peer: job("value_slates", name, peer=peer), seconds_inside)
        for name, peer in (("offpolicy", None), ("obp", "obp"))
    }
    rows = [[name, *spent(cost, cost["cpu"]), f"{cost['value']:.4f}"] for name, cost in costs.items()]
    table("Judging 20,000 slates of 5", ["", "CPU s", "MB", "value"], rows)
    rows = []
    for length, offer in ((5, 50), (20, 50), (5, 200), (20, 200)):
        job("make", "slates", 20_000, length, offer)
        cost = job("value_slates", "offpolicy", "popularity")
        rows.append([length, offer, *spent(cost, cost["cpu"])])
    table("Scoring a policy on 20,000 slates", ["length", "offer", "CPU s", "MB"], rows)


def streaming():
    rows = []
    for files in (3, 30):
        job("make", "stream", f"log{files}", files)
        scan = best_of_three(lambda files=files: job("scan", f"log{files}"))
        line = f"evaluate log{files} --target-probability target --json"
        ours = best_of_three(lambda line=line: offpolicy(line))
        checked = offpolicy(f"check log{files} --json")
        rows.append(
            [
                f"{files * 10**6:,}",
                f"{scan.cpu:.2f}",
                *spent(ours),
                f"{ours.cpu / scan.cpu:.1f}",
                *spent(checked),
            ]
        )
    table("Streaming", ["rows", "scan, CPU s", "evaluate, CPU s", "MB", "× scan", "check, CPU s", "MB"], rows)


def evaluation():
    for actions in (80, 1000):
        job("make", "shop", actions, 10**6)
        job("make", "target", actions)
    runs = {
        "offpolicy, given the probabilities": ("value_offpolicy", None, 80, "column"),
        "Open Bandit Pipeline, given them": ("value_obp", "obp"),
        "vw-estimators, given them": ("value_vw", "vw"),
        "offpolicy, scoring the policy too": ("value_offpolicy", None, 80, "policy"),
        "the same at 1,000 actions": ("value_offpolicy", None, 1000, "policy"),
    }
    rows = []
    for title, (name, peer, *arguments) in runs.items():
        cost = best_of_three(lambda run=(name, *arguments), peer=peer: job(*run, peer=peer), seconds_inside)
        rows.append([title, *spent(cost, cost["cpu"]), f"{cost.cpu:.1f}", f"{cost['value']:.4f}"])
    cost = offpolicy("evaluate log1000.parquet --ignore target --policy 1000.policy --json")
    rows.append(
        [
            "`evaluate --policy` at 1,000, every estimator",
            "–",
            f"{cost.megabytes:,.0f}",
            f"{cost.cpu:.1f}",
            f"{cost['value']:.4f}",
        ]
    )
    table(
        "A value with its interval",
        ["10⁶ rows, 80 actions", "CPU s", "MB", "CPU s with start-up", "value"],
        rows,
    )


def learning():
    rows = []
    for actions in (10, 80, 1000):
        known = job("make", "shop", actions, 20_000)
        job("make", "vw", actions)
        fits = [
            job("learn_vw", actions, *options.split(), peer="vw") for options in ("mtr", "mtr -l 0.05", "dr")
        ]
        theirs = max(fits, key=lambda cost: cost["value"])
        rows.append(
            [
                f"{actions:,}",
                f"best possible {known['best']:.3f}",
                "Vowpal Wabbit",
                *spent(theirs, theirs["cpu"]),
                f"{theirs['value']:.3f}",
            ]
        )
        for title, options in (("one `dr` fit", ONE_FIT), ("`auto`", "--test 0")):
            cost = offpolicy(
                f"learn log{actions}.parquet --action-features actions{actions}.parquet {options} -o a.policy"
            )
            rows.append(
                ["", "", title, *spent(cost), f"{job('make', 'score', actions, 'a.policy')['value']:.3f}"]
            )
        Path(f"log{actions}.vw").unlink()
    table("Learning", ["actions", "", "learner", "CPU s", "MB", "true value"], rows)


def growth():
    rows = []
    for size in (50_000, 500_000, 5_000_000):
        job("make", "shop", 10, size)
        costs = [offpolicy(f"learn log10.parquet {options} -o a.policy") for options in (ONE_FIT, "")]
        rows.append([f"{size:,}", *spent(costs[0]), *spent(costs[1])])
    table("Growth with the rows", ["rows", "one `dr` fit, CPU s", "MB", "`auto`, CPU s", "MB"], rows)


def nce():
    rows = []
    for items, epochs in ((1_808, 16), (10**6, 11)):
        job("make", "playlists", items)
        turns = [[job("nce_offpolicy", epochs, threads) for threads in (1, 2)] for _ in range(3)]
        one, two = (max(runs, key=lambda cost: cost["per_second"]) for runs in zip(*turns, strict=True))
        gains = sorted(both["per_second"] / alone["per_second"] for alone, both in turns)
        scaling = f"{two['per_second'] / one['per_second']:.2f} ({gains[0]:.2f} to {gains[-1]:.2f})"
        peer = best_of_three(lambda: job("nce_gensim", peer="gensim"), lambda run: 1 / run["per_cpu_second"])
        top = offpolicy("predict nce.policy items.csv --top 10 -o top.csv")
        ours, theirs = one["per_cpu_second"], peer["per_cpu_second"]
        speed = [f"{ours / 1e6:.1f}", f"{theirs / 1e6:.3f}", f"{ours / theirs:.0f}", f"{one.megabytes:,.0f}"]
        rows.append([f"{items:,}", *speed, scaling, *spent(top)])
    header = [
        "items",
        "offpolicy",
        "gensim",
        "× gensim",
        "MB",
        "2 threads ÷ 1",
        "top 10 of 1,000 contexts, CPU s",
        "MB",
    ]
    table("The NCE kernel, in million pairs a CPU second", header, rows)


def serving():
    job("make", "shop", 10, 20_000)
    offpolicy(f"learn log10.parquet {ONE_FIT} -o a.policy")
    command = [
        sys.executable,
        "-m",
        "offpolicy",
        "serve",
        "a.policy",
        "--journal",
        "a.journal",
        "--port",
        "0",
    ]
    body, rows = json.dumps({"context": {f"x{k}": 0.1 * k for k in range(10)}}), []
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            port = re.search(r":(\d+) ", server.stderr.readline())[1]
            for connections in (1, 8, 32):
                health, decide = (
                    job("load", port, connections, "/health"),
                    job("load", port, connections, "/decide", body),
                )
                rates = [
                    f"{health['rate']:,.0f}",
                    f"{decide['rate']:,.0f}",
                    f"{decide['rate'] / health['rate']:.0%}",
                ]
                rows.append([connections, *rates, f"{decide['p50']:.1f}", f"{decide['p99']:.1f}"])
        finally:
            server.terminate()
    table(
        "Serving",
        ["connections", "`/health` a second", "`/decide` a second", "share", "p50, ms", "p99, ms"],
        rows,
    )


def deciding():
    job("make", "shop", 10, 20_000)
    rows = []
    for name, options in (("linear", ONE_FIT), ("trees", "--method trees --test 0")):
        offpolicy(f"learn log10.parquet {options} -o a.policy")
        found = job("decide", "a.policy", "log10.parquet")
        rows.append(
            [
                name,
                f"{found['decide']:.3f}",
                f"{found['sample']:.2f}",
                f"{found['sample'] / found['decide']:.0f}",
            ]
        )
    table("Deciding", ["policy", "`decide`, ms", "`sample` on one row, ms", "ratio"], rows)


def noise():
    table("`learn` on 300 logs of pure noise", ["verdict", "logs"], job("noise", 300)["verdicts"].items())


BENCHMARKS = {
    one.__name__: one
    for one in (
        quality,
        pages,
        coverage,
        slates,
        streaming,
        evaluation,
        learning,
        growth,
        nce,
        deciding,
        serving,
        noise,
    )
}

if __name__ == "__main__":
    if not set(sys.argv[1:]) <= set(BENCHMARKS):
        sys.exit(__doc__)
    for name in sys.argv[1:] or BENCHMARKS:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            BENCHMARKS[name]()
