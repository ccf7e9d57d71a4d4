"""Quality, speed and memory beside the peers.

Usage: run.py [NAME...]

The names are those of the functions in `BENCHMARKS`, such as quality or streaming; the default is all.
Prints the tables of docs/benchmarks.md. Run it on a quiet machine with 10 GB of disk.
"""

import contextlib
import re
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import mean

from measure import job, offpolicy, table, timed

ONE_FIT = "--method dr --l2 1e-4 --clip 10 --variance-penalty 1 --temperature 0.01 --test 0"
"""The options of one linear fit, with nothing left to tune."""


def spent(cost, seconds=None):
    """Return the cells for a job's CPU seconds and megabytes. `seconds` replaces the process's own time."""
    return [f"{cost.cpu if seconds is None else seconds:.2f}", f"{cost.megabytes:,.0f}"]


def best_of_three(run, seconds=lambda cost: cost.cpu):
    """Run a job three times, and return the cost of the fastest run."""
    return min((run() for _ in range(3)), key=seconds)


def seconds_inside(cost):
    """Return the CPU seconds that a job measured itself, which leave out its start-up."""
    return cost["cpu"]


def quality():
    """Compare the learned policy with those of Vowpal Wabbit and LightGBM, on two tasks."""
    rows = []
    peers = {"offpolicy": None, "vw": "vw", "trees": None}
    for task in ("digits", "shop"):
        runs = []
        for seed in range(3):
            job("tasks", task, seed)
            runs.append([job("quality", name, peer=peer)["worth"] for name, peer in peers.items()])
        rows.append([task, *(f"{mean(worths):.2f}" for worths in zip(*runs, strict=True))])
    table("Policy quality", ["task", "`auto`", "Vowpal Wabbit", "LightGBM"], rows)


def designs():
    """Measure the error rates of the decision, on simulated experiments of mixed designs."""
    table(
        "Experiments of mixed designs",
        ["logs with", "count", "no gain: `ship`", "no gain: covered", "clear gain: `ship`"],
        job("designs", 1000, 10_000)["rows"],
    )


def pages():
    """Compare learned slates and amounts with Vowpal Wabbit's."""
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
    """Time the evaluation of slates beside Open Bandit Pipeline, and as the slates grow."""
    job("make", "slates", 20_000, 5, 20)
    runs = {
        "offpolicy": partial(job, "value_slates", "offpolicy"),
        "Open Bandit Pipeline": partial(job, "value_slates", "obp", peer="obp"),
        "offpolicy's default, with a reward model": partial(job, "value_slates", "offpolicy", "auto"),
    }
    costs = {name: best_of_three(run, seconds_inside) for name, run in runs.items()}
    rows = [[name, *spent(cost, cost["cpu"]), f"{cost['value']:.4f}"] for name, cost in costs.items()]
    table("Evaluating 20,000 slates of 5", ["", "CPU s", "MB", "value"], rows)
    rows = []
    for length, eligible in ((5, 50), (20, 50), (5, 200), (20, 200)):
        job("make", "slates", 20_000, length, eligible)
        cost = job("value_slates", "offpolicy", "auto", "popularity")
        rows.append([length, eligible, *spent(cost, cost["cpu"])])
    table("Scoring a policy on 20,000 slates", ["length", "eligible items", "CPU s", "MB"], rows)


def streaming():
    """Measure the time and memory that each further row of a long log takes."""
    files = (3, 20)  # of a million rows each
    costs = {}
    for count in files:
        job("make", "stream", f"log{count}", count)
    runs = {
        "a bare scan": lambda log: job("scan", log),
        "`evaluate`": lambda log: offpolicy(f"evaluate {log} --target-probability target --threads 1"),
        "`check`": lambda log: offpolicy(f"check {log} --threads 1"),
    }
    for name, run in runs.items():
        costs[name] = [best_of_three(partial(run, f"log{count}")) for count in files]
    nanoseconds = {
        name: (long.cpu - short.cpu) / (files[1] - files[0]) * 1000 for name, (short, long) in costs.items()
    }
    rows = [
        [
            name,
            f"{ns:.0f}",
            f"{ns / nanoseconds['a bare scan']:.1f}",
            *(spent(cost)[1] for cost in costs[name]),
        ]
        for name, ns in nanoseconds.items()
    ]
    table(
        "Streaming",
        ["", "ns for each further row", "× scan", "MB at 3 million rows", "at 20 million"],
        rows,
    )


def start():
    """Time `check` and `predict` on a tiny log, beside the imports that they cannot avoid."""
    Path("a.csv").write_text(
        "x,action,reward\n"
        + "".join(f"{row_index},{row_index % 2},{row_index % 3}\n" for row_index in range(100))
    )
    offpolicy("learn a.csv --propensity 0.5 --method dr --test 0 -o a.policy")
    runs = {
        "importing DuckDB, NumPy and PyArrow": partial(
            timed, sys.executable, "-c", "import duckdb, numpy, pyarrow.compute"
        ),
        "`check`": partial(offpolicy, "check a.csv --propensity 0.5"),
        "`predict`": partial(offpolicy, "predict a.policy a.csv"),
    }
    seconds = [min(run().cpu for _ in range(7)) for run in runs.values()]
    rows = [[name, f"{cpu:.2f}", f"{cpu / seconds[0]:.1f}"] for name, cpu in zip(runs, seconds, strict=True)]
    table("Start-up", ["", "CPU s", "ratio"], rows)


def evaluation():
    """Time an estimate with its interval, beside Open Bandit Pipeline and vw-estimators."""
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
    """Compare the time, memory and true value of learning with Vowpal Wabbit's, as the actions grow."""
    rows = []
    for actions in (10, 80, 1000):
        task = job("make", "shop", actions, 20_000)
        job("make", "vw", actions)
        fits = [
            job("learn_vw", actions, *options.split(), peer="vw") for options in ("mtr", "mtr -l 0.05", "dr")
        ]
        best_fit = max(fits, key=lambda cost: cost["value"])
        rows.append(
            [
                f"{actions:,}",
                f"best possible {task['best']:.3f}",
                "Vowpal Wabbit",
                *spent(best_fit, best_fit["cpu"]),
                f"{best_fit['value']:.3f}",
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
    """Compare `auto` with one default LightGBM fit, as the log grows."""
    rows = []
    for size in (50_000, 500_000, 2_000_000):
        job("tasks", "shop", 0, size)
        script = job("quality", "trees")
        auto = job("quality", "offpolicy")
        rows.append(
            [
                f"{size:,}",
                *(cell for cost in (script, auto) for cell in (*spent(cost), f"{cost['worth']:.2f}")),
                f"{auto.cpu / script.cpu:.1f}",
            ]
        )
    table(
        "Beside a script",
        ["rows", "script, CPU s", "MB", "score", "`auto`, CPU s", "MB", "score", "× script"],
        rows,
    )


def serving():
    """Measure /decide beside /health, on servers that this function starts: a policy, and loops."""
    job("make", "shop", 10, 20_000)
    offpolicy(f"learn log10.parquet {ONE_FIT} -o a.policy")
    loop = "--start log10.parquet --window 1s --learn-every"
    servers = {"a policy": "", "a loop": f"{loop} 1d", "a loop that updates without pause": f"{loop} 0.01s"}
    rows = []
    for number, (name, options) in enumerate(servers.items()):
        line = f"-m offpolicy serve a.policy {options} --journal {number}.journal --port 0"
        with subprocess.Popen([sys.executable, *line.split()], stderr=subprocess.PIPE, text=True) as server:
            try:
                port = re.search(r":(\d+) ", server.stderr.readline())[1]
                for connections in (1, 8, 32):
                    load = job("load", port, connections)
                    health, decide, batch = load["health"], load["decide"], load["batch"]
                    rates = f"{health:,.0f}", f"{decide:,.0f}", f"{decide / health:.0%}"
                    waits = f"{load['p50']:.1f}", f"{load['p99']:.1f}", f"{load['flush']:.1f}"
                    rows.append([name, connections, *rates, *waits, f"{batch:,.0f}", f"{batch / decide:.0f}"])
            finally:
                server.terminate()
    header = [
        "server",
        "connections",
        "`/health` a second",
        "`/decide` a second",
        "ratio",
        "p50, ms",
        "p99, ms",
        "a flush, ms",
    ]
    table("Serving", [*header, "decisions a second, in batches of 500", "ratio"], rows)


def looping():
    """Compare what a loop earns from nothing with the best of Vowpal Wabbit's settings, on four worlds."""
    settings = [
        "--epsilon 0.05",
        "--squarecb",
        "--squarecb --gamma_scale 1000",
        "--squarecb -l 0.05",
        "--bag 5",
    ]
    rows = []
    for world in ("banners", "changing", "rotating", "digits"):
        ours = job("looping", world)
        theirs = max((job("looping", world, line) for line in settings), key=lambda cost: cost["worth"])
        rows.append(
            [world, f"{ours['worth']:.2f}", f"{theirs['worth']:.2f}", f"{ours['cpu'] / theirs['cpu']:.1f}"]
        )
    table("Learning while serving", ["world", "`Loop`", "Vowpal Wabbit", "CPU over Vowpal Wabbit's"], rows)


def versions():
    """Measure how the CPU time of `evaluate` on a journal of 100,000 decisions grows with its versions."""
    rows = []
    for kind, counts in (("policies", (1, 8, 100, 1000)), ("loop", (1, 100, 8760))):
        costs = []
        for count in counts:
            job("journal", kind, count, f"{kind}{count}.journal")
            line = f"evaluate {kind}{count}.journal --policy uniform --default-reward 0 --threads 1"
            costs.append(best_of_three(partial(offpolicy, line)))
            rows.append([kind, f"{count:,}", *spent(costs[-1]), f"{costs[-1].cpu / costs[0].cpu:.1f}"])
    table("Reading a journal", ["written by", "versions", "CPU s", "MB", "over one version"], rows)


def deciding():
    """Time one decision in process."""
    job("make", "shop", 10, 20_000)
    rows = []
    for name, options in (("linear", ONE_FIT), ("trees", "--method trees --test 0")):
        offpolicy(f"learn log10.parquet {options} -o a.policy")
        timings = job("decide", "a.policy", "log10.parquet")
        rows.append(
            [
                name,
                f"{timings['decide']:.3f}",
                f"{timings['sample']:.2f}",
                f"{timings['sample'] / timings['decide']:.0f}",
            ]
        )
    table("Deciding", ["policy", "`decide`, ms", "`sample` on one row, ms", "ratio"], rows)


def noise():
    """Count the verdicts of `learn` on logs in which the reward depends on nothing."""
    table("`learn` on 300 logs of pure noise", ["verdict", "logs"], job("noise", 300)["verdicts"].items())


BENCHMARKS = {
    benchmark.__name__: benchmark
    for benchmark in (
        quality,
        pages,
        designs,
        slates,
        streaming,
        start,
        evaluation,
        learning,
        growth,
        deciding,
        serving,
        looping,
        versions,
        noise,
    )
}

if __name__ == "__main__":
    if not set(sys.argv[1:]) <= set(BENCHMARKS):
        sys.exit(__doc__)
    for name in sys.argv[1:] or BENCHMARKS:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            BENCHMARKS[name]()
