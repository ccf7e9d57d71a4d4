"""The three acts of `offpolicy demo`."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from rich.text import Text

from offpolicy.api.learning import learn
from offpolicy.api.reading import read_log
from offpolicy.api.replacing import check_kind, simulation
from offpolicy.api.results import LearnResult
from offpolicy.cli import terminal
from offpolicy.data.output import write_table
from offpolicy.errors import InputError
from offpolicy.logs.loading import demos
from offpolicy.reporting import summary, text
from offpolicy.reporting.summary import Grid, Summary
from offpolicy.simulation.labels import Logger, simulate_labels
from offpolicy.simulation.made import Simulated
from offpolicy.simulation.radio import REGIONS, made_up_playlists, simulate_radio
from offpolicy.simulation.truth import CLASSES, true_value

LOGGERS = (Logger("good", 1.0, 2), Logger("bad", -0.5, 2))
SONG = "jazz-01"
HISTORIES: list[list[str]] = [[], ["house-01", "house-02", "house-03"], ["folk-01", "folk-02", "folk-03"]]


@dataclass(frozen=True)
class Tour:
    folder: Path
    seed: int
    threads: int | None

    def run(self, force: bool) -> None:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot make the folder {self.folder}: {error.strerror}.") from None
        for name in () if force else ("digits", "radio", "listeners"):
            kind = simulation(self.folder / f"{name}-truth.csv")
            for ending in (".csv", "-demos.csv", ".policy", ".html"):
                check_kind(self.folder / f"{name}{ending}", kind)
        self._digits()
        playlists = demos.read(made_up_playlists(np.random.default_rng(self.seed)))
        self._radio(playlists)
        self._listeners(playlists)
        terminal.say(f"\nOpen {self.folder / 'digits.html'} for the report. Then try:")
        for words in (
            ["check", "digits.csv"],
            ["evaluate", "digits.csv", "--policy", "uniform"],
            ["predict", "digits.policy", "digits-truth.csv", "--top", "3"],
            ["stream", "radio.policy", SONG],
            ["stream", "listeners.policy", SONG, "--context", "region=north"],
        ):
            terminal.suggest(self._command(words))

    def _command(self, words: list[str]) -> str:
        return shlex.join(
            [
                "offpolicy",
                *(str(self.folder / word) if word.endswith((".csv", ".policy")) else word for word in words),
            ]
        )

    def _write(self, made: Simulated, name: str) -> Path:
        write_table([made.truth], self.folder / f"{name}-truth.csv")
        write_table([made.log], log := self.folder / f"{name}.csv")
        return log

    def _learn(self, log: Path, ignore: Sequence[str] = (), **options: Any) -> LearnResult:
        with terminal.working("Learning") as progress:
            return learn(
                read_log(log, ignore=ignore),
                seed=self.seed,
                threads=self.threads,
                progress=progress,
                **options,
            )

    def _keep(self, result: LearnResult, name: str, *options: str) -> None:
        words = ["learn", f"{name}.csv", *options, "--seed", str(self.seed), "-o", f"{name}.policy"]
        result.policy.save(self.folder / f"{name}.policy", force=True)
        result.report(self.folder / f"{name}.html", command=self._command(words), force=True)

    def _digits(self) -> None:
        from sklearn.datasets import load_digits

        pixels, digit = load_digits(return_X_y=True)
        table = {f"pixel{k}": column for k, column in enumerate(pixels.T)} | {"digit": digit}
        made = simulate_labels(table, None, ["digit"], CLASSES, LOGGERS, self.seed)
        terminal.say(Text("1. Two loggers guess handwritten digits", style="bold"))
        terminal.say(f"The log holds {len(made.log):,} guesses, with simulated feedback: right or wrong.\n")
        result = self._learn(self._write(made, "digits"))
        self._keep(result, "digits")
        found = result.evaluation
        assert found is not None
        rows = [
            [f"{name} logger", f"{found.loggers[name].value:.3f}", "", f"{value:.3f}"]
            for name, value in made.loggers.items()
        ]
        grid = _grid([*rows, _row("new policy", result, made)])
        terminal.show_summary(Summary([grid, *summary.answer(found)[:2]]))

    def _radio(self, playlists: demos.DemoData) -> None:
        made, shown = simulate_radio(playlists, 3_000, 240, self.seed)
        write_table([shown], curated := self.folder / "radio-demos.csv")
        terminal.say(Text("\n2. A radio with a scarce log", style="bold"))
        terminal.say(
            f"The log holds {len(made.log):,} simulated listens (+1) and skips (-1); half are for the test.\n"
        )
        log = self._write(made, "radio")
        alone, helped = self._learn(log, test=0.5), self._learn(log, demos=curated, test=0.5)
        self._keep(helped, "radio", "--demos", "radio-demos.csv", "--test", "0.5")
        assert helped.evaluation is not None
        rows = [
            ["logger", f"{helped.evaluation.logged_value:.3f}", "", f"{made.loggers['log']:.3f}"],
            _row("from the log alone", alone, made),
            _row("with simulated playlists", helped, made),
        ]
        terminal.say(text.table(_grid(rows)))

    def _listeners(self, playlists: demos.DemoData) -> None:
        made, _ = simulate_radio(playlists, 6_000, 240, self.seed, listeners=True)
        terminal.say(Text("\n3. The same radio, for listeners who differ", style="bold"))
        terminal.say(f"Each of {len(made.log):,} simulated plays has a history and a region.\n")
        log, options = self._write(made, "listeners"), {"method": "nce-reward", "test": 0.5}
        blind, aware = (
            self._learn(log, ignore, demos=self.folder / "radio-demos.csv", **options)
            for ignore in (["history", "region"], [])
        )
        aware.policy.save(self.folder / "listeners.policy", force=True)
        rows = [_row("from the current item", blind, made), _row("with history and region", aware, made)]
        terminal.say(text.table(_grid(rows)))
        eligible = made.truth["eligible"][made.truth["item"].to_pylist().index(SONG)].as_py()
        asked = [
            {"item": SONG, "history": history, "region": region, "eligible": eligible}
            for history in HISTORIES
            for region in REGIONS
        ]
        played = np.reshape(aware.policy.top(asked)["action"].to_pylist(), (len(HISTORIES), -1)).tolist()
        rows = [
            [" ".join(history) or "nothing", *row] for history, row in zip(HISTORIES, played, strict=True)
        ]
        terminal.say(f"\nWhat it plays after {SONG}:\n")
        terminal.say(text.table(Grid(["heard before", *REGIONS], "l" * (1 + len(REGIONS)), rows)))


def _row(name: str, result: LearnResult, made: Simulated) -> list[str]:
    found = result.evaluation
    assert found is not None
    ends = "{:.3f} to {:.3f}".format(*found.interval) if found.interval else found.verdict
    value = "" if found.value is None else f"{found.value:.3f}"
    return [name, value, ends, f"{true_value(result.policy._saved.policy, made.truth)[0]:.3f}"]


def _grid(rows: list[list[str]]) -> Grid:
    return Grid(["policy", "value on test rows", "95% interval", "true value"], "lrrr", rows, len(rows) - 1)
