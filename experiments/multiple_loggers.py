"""Figures 1 and 2 of Su, Agarwal and Joachims, on Scene and Yeast with simulated feedback."""

import tempfile
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from common import curves, gather, options, panels, publish, simulate, table

import offpolicy as op

MULTIPLIERS = (-1, -0.8, -0.5, -0.3, 0.3, 0.5, 0.8, 1)
RUNS = 10
LOSS = "expected test Hamming loss"
PAPER = {"start": "zero", "temperature": 1, "l2": 0}
"""From zero, with no L2 penalty and no sharpening. The paper gives no M, so it is tuned along with λ."""


def hamming(policy, test):
    """Return a policy's expected Hamming loss on the labelled test rows."""
    on = policy.probabilities(test).to_pandas().pivot(index="row", columns="action", values="probability")
    right = test.filter(like="label_")
    return np.abs(on.reindex(columns=right.columns, fill_value=0).to_numpy() - right.to_numpy()).sum(1).mean()


def run(data, quick, case):
    """Simulate one log, learn from it in every way, and return a record for each figure's point.

    A case is a seed, the name of a data set, and the multiplier of logger 1's weights.
    """
    seed, name, a = case
    files = [data / f"{name}-{part}.csv" for part in ("train", "test")]
    replays = 1 if quick else 4
    test = pd.read_csv(files[1])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "log.parquet"
        loggers = f"second=1x{replays},first={a}x{replays}"
        made = simulate(
            "labels", *files, "--labels", "label_*", "--logger", loggers, "--seed", seed, "-o", path
        )
        # The paper knows only the propensity of the logger that wrote the row.
        both = pd.read_parquet(path).drop(columns=["propensity_first", "propensity_second"])

    def learn(rows, **settings):
        log = op.read_log(rows, label_sets=True, loss="loss")
        return op.learn(log, test=0, seed=seed, threads=1, **settings)

    high, low = np.percentile(both["propensity"], [90, 10])
    learned = {}
    for title, settings in (("paper's setting", PAPER), ("wide clip", PAPER | {"clip": high / low})):
        learned[f"CRM, {title}"] = learn(both, method="crm", **settings)
        learned[f"WCRM, {title}"] = learn(both, method="wcrm", divergence="self-normalized", **settings)
    if name == "scene":
        learned["WCRM, unclipped S"] = learn(both, method="wcrm", divergence="unclipped", **PAPER)
    learned |= {f"{method.upper()}, defaults": learn(both, method=method) for method in ("crm", "wcrm")}
    learned["auto"] = learn(both)
    points = [("1", "good logger", made["loggers"]["second"])]
    points += [("1", method, hamming(result.policy, test)) for method, result in learned.items()]
    if name == "scene":
        for logger, title in (("first", "logger 1 alone"), ("second", "logger 2 alone")):
            logger_rows = both[both["logger"] == logger]
            points.append(("2 left", title, hamming(learn(logger_rows, method="crm", **PAPER).policy, test)))
        for method in ("WCRM, paper's setting", "WCRM, unclipped S", "WCRM, defaults"):
            points.append(("2 right", method, learned[method].logger_weights["first"]))
    common = {"seed": seed, "data": name, "a": a}
    return [common | dict(zip(("figure", "method", "value"), point, strict=True)) for point in points]


def main():
    given = options(__doc__, "multiple-loggers", "a folder with the CSV files of Scene and Yeast")
    cases = list(product(range(RUNS), ("scene", "yeast"), MULTIPLIERS))
    runs = gather(
        partial(run, given.data, given.quick), [(0, "scene", -0.5)] if given.quick else cases, given
    )
    sections = []
    across = "multiplier of logger 1"

    figure, (row,) = panels(1, runs["data"].nunique())
    for axes, (name, data_runs) in zip(row, runs[runs["figure"] == "1"].groupby("data"), strict=True):
        curves(axes, data_runs, "a", legend=False, title=name.title(), xlabel=across, ylabel=LOSS)
        sections.append(table(f"Figure 1, {name.title()}: {LOSS}", data_runs, "a", "method", 2))
    lines, names = axes.get_legend_handles_labels()
    figure.legend(lines, names, loc="outside lower center", ncols=2 * len(row), fontsize="small")
    figure.savefig(given.output / "loggers-1.png", dpi=110)

    figure, (row,) = panels(1, 2)
    for axes, side, what in zip(row, ("2 left", "2 right"), (LOSS, "weight of logger 1"), strict=True):
        curves(axes, runs[runs["figure"] == side], "a", title="Scene", xlabel=across, ylabel=what)
        sections.append(table(f"Figure {side}: {what}", runs[runs["figure"] == side], "a", "method", 2))
    figure.savefig(given.output / "loggers-2.png", dpi=110)
    publish(given, sections)


if __name__ == "__main__":
    main()
