"""The tables and figures of Zhang, Paquet and Hofmann, on real playlists with simulated listens.

The paper's data is private. As there, the playlists keep 1,808 artists and the radio 1,440.
"""

import gzip
import tempfile
from collections import Counter
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from common import curves, gather, options, panels, publish, simulate, table
from scipy.spatial.distance import pdist

import offpolicy as op

PAPER = {"nce_loss": "binary", "tables": "shared", "temperature": 1}
"""Eq. 14, one vector for each artist and domain, and the policy as it was fitted."""
OBJECTIVES = {"nce-likelihood": "log-likelihood", "nce-value": "IPS value"}
SWEEPS = {
    "alpha": (0.01, 0.03, 0.1, 0.3, 0.5, 0.9, 1),
    "tie": (1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1),
    "negatives": (1, 3, 10, 30, 100, 300),
}
SYMBOLS = {"alpha": "α", "tie": "λ₂", "negatives": "k"}
SEEDS = 3
SCARCE = 5_000
"""The training rows of the small log."""


class Radio:
    """One simulated radio, and the playlists that did not shape its listeners."""

    def __init__(self, data, quick, seed):
        artists, aired, rows, tested = (150, 120, 6_000, 1_000) if quick else (1_808, 1_440, 97_605, 10_000)
        with gzip.open(data, "rt", encoding="utf-8") as file:
            lists = [line.rstrip("\n").split("\t") for line in file][: 300 if quick else None]
        self.known = [
            name for name, _ in Counter(name for playlist in lists for name in playlist).most_common(artists)
        ]
        kept = set(self.known)
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            lines = ("\t".join(name for name in playlist if name in kept) for playlist in lists)
            (folder / "lists.txt").write_text("\n".join(lines), encoding="utf-8")
            sizes = "--rows", rows, "--items", aired, "--seed", seed
            simulate("radio", folder / "lists.txt", *sizes, "-o", folder / "log.parquet")
            log, self.truth = (pd.read_parquet(folder / f"log{part}.parquet") for part in ("", "-truth"))
            self.demos = op.read_demos(pd.read_parquet(folder / "log-demos.parquet"))
        self.train = log[tested:]
        self.held = log[:tested]
        self.test = op.read_log(self.held)
        self.seed = seed
        self.fixed = {"epochs": 2, "l2": 1e-4} if quick else {}

    def learn(self, rows=None, alone=False, **settings):
        log = op.read_log(self.train[:rows])
        demos = None if alone else self.demos
        return op.learn(log, demos=demos, test=0, seed=self.seed, threads=1, **self.fixed | settings)

    def ips(self, policy):
        return op.evaluate(self.test, policy, estimator="ips", threads=1).estimates["ips"]

    def score(self, method, policy):
        return policy.log_likelihood(self.test) if method == "nce-likelihood" else self.ips(policy)

    def true_value(self, policy):
        truth = self.truth
        return truth["true_share"] * truth["true_reward"] @ policy.probability(truth, truth["action"])

    def context_free_likelihoods(self, rows):
        """Return the test log-likelihood of the two baselines. Both guess the reward by a fair coin."""
        counts = (
            self.train[:rows]["action"].value_counts().reindex(self.truth["item"].unique(), fill_value=0) + 1
        )
        popular = np.log(counts[self.held["action"]] / counts.sum() / 2).mean()
        return {"Random": -np.log(2 * len(counts)), "Popularity": popular}


def tables(radio, rows):
    """Tables 1 and 2, and the tuned settings from which the sweeps start."""
    records = []
    tuned = {}

    def note(number, method, column, value):
        size = f"{len(radio.train[:rows]):,} rows"
        records.append({"part": number, "method": method, "x": f"{column}, {size}", "value": value})

    for method, value in radio.context_free_likelihoods(rows).items():
        note("Table 1", method, "log-likelihood", value)
    for method, baseline in (("Random", "uniform"), ("Popularity", "popularity"), ("SameArtist", "repeat")):
        note("Table 2", method, "IPS", radio.ips(baseline))
    models = {
        "NCE-Playlist": {"alpha": 0, **PAPER},
        "NCE-Radio": {"alone": True, **PAPER},
        "NCE-Collective": {"tie": 1e-4, "alpha": 0.1, **PAPER} if radio.fixed else PAPER,
        "NCE-Radio, defaults": {"alone": True},
        "NCE-Collective, defaults": {},
    }
    for (title, settings), method in product(models.items(), OBJECTIVES):
        result = radio.learn(rows, method=method, **settings)
        if title == "NCE-Collective":
            # `learn` may have fallen back on the log alone; the table wants the collective model.
            chosen = next(candidate for candidate in result.candidates if candidate.settings["alpha"] < 1)
            tuned[method] = chosen.settings
            result = result if chosen.chosen else radio.learn(rows, method=method, **chosen.settings)
        if method == "nce-likelihood":
            note("Table 1", title, "log-likelihood", radio.score(method, result.policy))
        else:
            note("Table 2", title, "IPS", radio.ips(result.policy))
            note("Table 2", title, "true value", radio.true_value(result.policy))
    for title, alone in (("auto, log alone", True), ("auto", False)):
        policy = radio.learn(rows, alone).policy
        note("Table 2", title, "IPS", radio.ips(policy))
        note("Table 2", title, "true value", radio.true_value(policy))
    return records, tuned


def sweeps(radio, tuned):
    """One setting moves at a time; the others, epochs included, stay as tuned."""
    for (method, settings), (name, values) in product(tuned.items(), SWEEPS.items()):
        for value in values[::4] if radio.fixed else values:
            policy = radio.learn(method=method, **settings | {name: value}).policy
            yield {
                "part": f"{method} {name}",
                "method": method,
                "x": value,
                "value": radio.score(method, policy),
            }


def convergence(radio, settings):
    """Yield the learning curves of Figure 2.

    The temperature is left open so that `learn` validates, and so records a curve.
    """
    settings = settings | {"temperature": None, "epochs": 3 if radio.fixed else 30}
    radio_only = {"alone": True, "alpha": None, "tie": None}
    for (title, change), l2 in product((("NCE-Radio", radio_only), ("NCE-Collective", {})), (0, 2e-5)):
        result = radio.learn(method="nce-likelihood", **settings | change | {"l2": l2})
        for point in result.learning_curve:
            method = f"{title}-L" if l2 else title
            yield {"part": "convergence", "method": method, "x": point.epoch, "value": point.validation_fit}


def run(data, quick, seed):
    """Return the records of every table and sweep, for one seed."""
    radio = Radio(data, quick, seed)
    records, tuned = tables(radio, None)
    records += [] if quick else tables(radio, SCARCE)[0]
    records += [*sweeps(radio, tuned), *convergence(radio, tuned["nce-likelihood"])]
    return [{"seed": seed, **record} for record in records]


def draw_map(radio, path):
    """Figure 4. Returns how well distances in one domain agree with those in the other."""
    settings = {"dim": 2, "alpha": 0.1, "tie": 1e-4, "l2": 1e-6, "epochs": 3 if radio.fixed else 20}
    policy = radio.learn(method="nce-likelihood", **PAPER, **settings).policy
    aired = set(radio.truth["item"])
    names = [name for name in radio.known if name in aired]
    figure, (row,) = panels(1, 2)
    figure.set_size_inches(11, 5.5)
    points = [
        np.array([vectors[name] for name in names]) for vectors in map(policy.vectors, ("demos", "log"))
    ]
    spots = np.array([domain_points / np.ptp(domain_points, axis=0) for domain_points in points])
    labelled = []
    for index in range(len(names)):  # the most played first, wherever both panels have room for a name
        if (abs(spots[:, labelled] - spots[:, [index]]) > (0.2, 0.045)).any(axis=2).all():
            labelled.append(index)
    for axes, title, domain_points in zip(row, ("playlists", "radio"), points, strict=True):
        axes.scatter(*domain_points.T, s=4, alpha=0.3)
        axes.set(title=title, xticks=[], yticks=[], xmargin=0.1)
        for index in labelled:
            axes.annotate(names[index], domain_points[index], fontsize=7, ha="center", parse_math=False)
    figure.savefig(path, dpi=100)
    return np.corrcoef(*map(pdist, points))[0, 1]


def main():
    given = options(__doc__, "collective-nce", "a gzipped file with one playlist a line")
    runs = gather(partial(run, given.data, given.quick), range(1 if given.quick else SEEDS), given)
    parts = dict(list(runs.groupby("part")))
    sections = [table(name, parts[name], "method", "x") for name in ("Table 1", "Table 2")]

    for number, (method, measure) in zip((1, 3), OBJECTIVES.items(), strict=True):
        figure, (row,) = panels(1, 3)
        for axes, (name, symbol) in zip(row, SYMBOLS.items(), strict=True):
            part_runs = parts[f"{method} {name}"].astype({"x": float})
            curves(axes, part_runs, "x", xscale="log", xlabel=symbol, ylabel=f"test {measure}")
            sections.append(table(f"Figure {number}: {measure} by {symbol}", part_runs, "method", "x"))
        figure.savefig(given.output / f"nce-{number}.png", dpi=90)
    figure, ((axes,),) = panels(1, 1)
    part_runs = parts["convergence"].astype({"x": int})
    curves(axes, part_runs, "x", xlabel="epoch", ylabel="validation log-likelihood")
    sections.append(
        table("Figure 2: by epoch", part_runs[part_runs["x"].isin((1, 3, 5, 10, 20, 30))], "method", "x")
    )
    figure.savefig(given.output / "nce-2.png", dpi=120)

    radio = Radio(given.data, given.quick, 0)
    agreement = draw_map(radio, given.output / "nce-4.png")
    sections.append(f"## Figure 4\n\nDistances in the two domains have a correlation of {agreement:.2f}.\n")
    policy = radio.learn().policy
    streams = (f"- **{name}**: {', '.join(policy.stream(name, 6))}\n" for name in radio.known[:25:5])
    publish(given, [*sections, f"## Streams\n\n{''.join(streams)}"])


if __name__ == "__main__":
    main()
