"""What both reproductions need: options, simulated logs, and somewhere to put tables and figures."""

import argparse
import json
import multiprocessing
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure


def options(description, name, data_help):
    """Parse the command line, and make the output folder, whose default is results/`name`."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=True, help=data_help)
    parser.add_argument("-o", "--output", type=Path, default=Path("results") / name)
    parser.add_argument("--jobs", type=int, help="processes; default: the cores available")
    parser.add_argument("--quick", action="store_true", help="a small run that only shows it works")
    given = parser.parse_args()
    if not given.data.exists():
        parser.error(f"{given.data} does not exist. docs/benchmarks.md says where to get the data.")
    given.output.mkdir(parents=True, exist_ok=True)
    return given


def simulate(*words):
    """Run `offpolicy simulate` with these arguments, and return its JSON."""
    command = [sys.executable, "-m", "offpolicy", "simulate", *map(str, words), "--json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def gather(work, cases, given):
    """Run `work` on each case in a pool of processes. Return all their records, and write runs.csv."""
    records = []
    with ProcessPoolExecutor(given.jobs, multiprocessing.get_context("spawn")) as pool:
        for done, case_records in enumerate(pool.map(work, cases), 1):
            records += case_records
            pd.DataFrame(records).to_csv(given.output / "runs.csv", index=False)
            print(f"{done} of {len(cases)}", file=sys.stderr, flush=True)
    return pd.DataFrame(records)


def table(title, runs, rows, columns, digits=3):
    """Markdown, with the mean ± the standard deviation over seeds."""

    def cell(values):
        mean = f"{values.mean():.{digits}f}"
        return f"{mean} ± {values.std():.{digits}f}" if len(values) > 1 else mean

    cells = runs.pivot_table("value", rows, columns, cell, fill_value="–", sort=False)
    lines = [["", *cells.columns], ["---"] * (cells.shape[1] + 1), *cells.itertuples()]
    return "\n".join([f"## {title}\n", *(f"| {' | '.join(map(str, line))} |" for line in lines), ""])


def panels(rows, columns):
    figure = Figure(figsize=(4.2 * columns, 3.4 * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def curves(axes, runs, x, legend=True, **labels):
    """A line for each method: its mean over seeds, in a band of one standard deviation."""
    for method, method_runs in runs.groupby("method", sort=False):
        values = method_runs.groupby(x)["value"]
        mean, spread = values.mean(), values.std().fillna(0)
        (line,) = axes.plot(
            mean.index, mean, "--" if method.startswith("CRM") else "-", marker=".", label=method
        )
        axes.fill_between(mean.index, mean - spread, mean + spread, color=line.get_color(), alpha=0.15, lw=0)
    axes.set(**labels)
    axes.grid(alpha=0.3)
    if legend and runs["method"].nunique() > 1:
        axes.legend(fontsize="small")


def publish(given, sections):
    """Write the sections to tables.md, and print them."""
    text = "\n".join(sections)
    (given.output / "tables.md").write_text(text, encoding="utf-8")
    print(text, f"The figures are in {given.output}.", sep="\n")
