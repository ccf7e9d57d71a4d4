"""The four simulations that `offpolicy demo` learns from and shows."""

import shlex
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from rich.text import Text

from offpolicy.api.learning import learn
from offpolicy.api.loop import Loop, LoopStatus
from offpolicy.api.policy import Policy
from offpolicy.api.reading import read_log
from offpolicy.api.replacing import check_kind, simulation_kind
from offpolicy.api.results import Evaluation, LearnResult
from offpolicy.cli import terminal
from offpolicy.data.durations import DAY
from offpolicy.data.output import write_table
from offpolicy.data.sources.journal_format import SIDE_FILES
from offpolicy.errors import InputError
from offpolicy.logs.loading import demos
from offpolicy.online import wording
from offpolicy.reporting import summary, text
from offpolicy.reporting.summary import Grid, Summary
from offpolicy.simulation.labels import Logger, simulate_labels
from offpolicy.simulation.made import Simulated
from offpolicy.simulation.radio import REGIONS, made_up_playlists, simulate_radio
from offpolicy.simulation.shop import BANNERS, USUAL_BANNER, Shop
from offpolicy.simulation.truth import CLASSES, true_value

DIGIT_LOGGERS = (Logger("good", multiplier=1.0, replays=2), Logger("bad", multiplier=-0.5, replays=2))
"""The two loggers that guess digits."""
RADIO_SONGS = 240
"""The number of songs that the radio has."""
SONG = "jazz-01"
"""The song after which the radio's choices are shown."""
HISTORIES: list[list[str]] = [[], ["house-01", "house-02", "house-03"], ["folk-01", "folk-02", "folk-03"]]
"""What the listeners whose choices are shown have heard before that song."""
SHOP_DAYS = 15
"""The number of days for which the loop runs."""
SHOP_VISITORS = 2_000
"""The number of visitors on each."""


@dataclass(frozen=True)
class Tour:
    """One run of the demo.

    Attributes:
        folder: Where the logs, policies and reports are written.
        seed: The seed of the simulations and of learning.
        threads: The number of threads, or None for the cores available.
    """

    folder: Path
    seed: int
    threads: int | None

    def run(self, force: bool) -> None:
        """Run the four parts, and suggest what to try next. With `force`, any file may be replaced."""
        self._prepare_folder(force)
        self._digits()
        playlists = demos.read(made_up_playlists(np.random.default_rng(self.seed)))
        self._radio(playlists)
        self._listeners(playlists)
        self._shop()
        terminal.say(f"\nOpen {self.folder / 'digits.html'} for the report. Then try:")
        for words in (
            ["check", "digits.csv"],
            ["evaluate", "digits.csv", "--policy", "uniform"],
            ["predict", "digits.policy", "digits-truth.csv", "--top", "3"],
            ["stream", "radio.policy", SONG],
            ["stream", "listeners.policy", SONG, "--context", "region=north"],
            ["check", "banners.journal"],
        ):
            terminal.suggest(self._command(words))
        serving = self._command(["serve", "--journal", "banners.journal", "--learn-every", "1h"])
        terminal.say(f"\nTo see the loop's page, run `{serving}`, and open its address.")

    def _prepare_folder(self, force: bool) -> None:
        """Make the folder, and refuse to replace files in it that no earlier demo wrote."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot make the folder {self.folder}: {error.strerror}.") from None
        if force:
            return
        for name in ("digits", "radio", "listeners", "banners"):
            kind = simulation_kind(self.folder / f"{name}-truth.csv")
            for ending in (".csv", "-demos.csv", ".policy", ".html", ".journal"):
                check_kind(self.folder / f"{name}{ending}", kind)

    def _digits(self) -> None:
        """Learn to read digits from two loggers' guesses, and show the estimates beside the true values."""
        from sklearn.datasets import load_digits

        pixels, digit = load_digits(return_X_y=True)
        table = {f"pixel{number}": column for number, column in enumerate(pixels.T)} | {"digit": digit}
        simulated = simulate_labels(table, None, ["digit"], CLASSES, DIGIT_LOGGERS, self.seed)
        terminal.say(Text("1. Two loggers guess handwritten digits", style="bold"))
        terminal.say(
            f"The log holds {len(simulated.log):,} guesses, with simulated feedback: right or wrong.\n"
        )
        result = self._learn(self._write_log(simulated, "digits"))
        self._save(result, "digits")
        evaluation = _evaluation_of(result)
        rows = [
            [f"{name} logger", f"{evaluation.loggers[name].value:.3f}", "", f"{true:.3f}"]
            for name, true in simulated.loggers.items()
        ]
        grid = _value_grid([*rows, _value_row("new policy", result, simulated)])
        terminal.show_summary(Summary([grid, *summary.answer(evaluation)[:2]]))

    def _radio(self, playlists: demos.DemoData) -> None:
        """Learn a radio from a small log, with and without playlists, and show what those add."""
        simulated, demos_table = simulate_radio(playlists, 3_000, RADIO_SONGS, self.seed)
        demos_path = self.folder / "radio-demos.csv"
        write_table([demos_table], demos_path)
        terminal.say(Text("\n2. A radio with a scarce log", style="bold"))
        terminal.say(
            f"The log holds {len(simulated.log):,} simulated listens (+1) and skips (-1); half are for the "
            "test.\n"
        )
        log = self._write_log(simulated, "radio")
        without_demos = self._learn(log, test=0.5)
        with_demos = self._learn(log, demos=demos_path, test=0.5)
        self._save(with_demos, "radio", "--demos", "radio-demos.csv", "--test", "0.5")
        logged_value = _evaluation_of(with_demos).logged_value
        rows = [
            ["logger", f"{logged_value:.3f}", "", f"{simulated.loggers['log']:.3f}"],
            _value_row("from the log alone", without_demos, simulated),
            _value_row("with simulated playlists", with_demos, simulated),
        ]
        terminal.say(text.table(_value_grid(rows)))

    def _listeners(self, playlists: demos.DemoData) -> None:
        """Learn the radio with and without each listener's history and region, and show what those add."""
        simulated, _ = simulate_radio(playlists, 6_000, RADIO_SONGS, self.seed, listeners=True)
        terminal.say(Text("\n3. The same radio, for listeners who differ", style="bold"))
        terminal.say(f"Each of {len(simulated.log):,} simulated plays has a history and a region.\n")
        log = self._write_log(simulated, "listeners")
        options: dict[str, Any] = {
            "demos": self.folder / "radio-demos.csv",
            "method": "nce-reward",
            "test": 0.5,
        }
        item_only = self._learn(log, ignore=["history", "region"], **options)
        personal = self._learn(log, **options)
        personal.policy.save(self.folder / "listeners.policy", force=True)
        rows = [
            _value_row("from the current item", item_only, simulated),
            _value_row("with history and region", personal, simulated),
        ]
        terminal.say(text.table(_value_grid(rows)))
        terminal.say(f"\nWhat it plays after {SONG}:\n")
        terminal.say(text.table(_next_song_grid(personal.policy, simulated)))

    def _shop(self) -> None:
        """Run a loop from nothing beside a shop's usual banner, and show its lift beside the true one."""
        terminal.say(Text("\n4. A loop that starts with no log", style="bold"))
        terminal.say(
            f"A shop shows everybody its best single banner. Each day {SHOP_VISITORS:,} simulated visitors "
            "come, and the loop may fall 5% behind.\n"
        )
        shop = Shop(np.random.default_rng(self.seed))
        journal = self.folder / "banners.journal"
        for ending in ("", *SIDE_FILES):
            Path(f"{journal}{ending}").unlink(missing_ok=True)
        write_table([shop.truth], self.folder / "banners-truth.csv")
        first_day = time.time() - SHOP_DAYS * DAY
        rows = []
        gain = 0.0
        baseline = f"always:{USUAL_BANNER}"
        with Loop(journal, BANNERS, baseline, "1h", seed=self.seed) as loop, terminal.working("Serving"):
            for day in range(1, SHOP_DAYS + 1):
                morning = first_day + (day - 1) * DAY
                share = loop.status().share
                visitors = shop.visitors(SHOP_VISITORS)
                chosen = loop.sample(visitors, time=morning)
                clicks, true_lift = shop.respond(visitors, chosen["action"].to_pylist())
                loop.reward(chosen["id"].filter(clicks), 1, time=morning)
                loop.update(time=morning + DAY)
                gain += true_lift
                status = loop.status()
                if day % 3 == 0 or day == 1:
                    rows.append(_day_row(day, share, status, gain / day))
        header = ["day", "learner's share", "lift so far", "95% interval", "true lift"]
        verdict = summary.Sentence(f"{wording.verdict(status)}. {wording.lift_sentence(status)}")
        terminal.show_summary(Summary([Grid(header, "rrrrr", rows, len(rows) - 1), verdict]))

    def _write_log(self, simulated: Simulated, name: str) -> Path:
        """Write a simulation's log and truth, and return the log's path."""
        log = self.folder / f"{name}.csv"
        write_table([simulated.truth], self.folder / f"{name}-truth.csv")
        write_table([simulated.log], log)
        return log

    def _learn(self, log: Path, ignore: Sequence[str] = (), **options: Any) -> LearnResult:
        """Learn from a log's file, without the columns in `ignore`, and with these keywords of `learn`."""
        with terminal.working("Learning") as progress:
            return learn(
                read_log(log, ignore=ignore),
                seed=self.seed,
                threads=self.threads,
                progress=progress,
                **options,
            )

    def _save(self, result: LearnResult, name: str, *flags: str) -> None:
        """Write a policy and its report, which shows the command that would learn it with these flags."""
        words = ["learn", f"{name}.csv", *flags, "--seed", str(self.seed), "-o", f"{name}.policy"]
        result.policy.save(self.folder / f"{name}.policy", force=True)
        result.report(self.folder / f"{name}.html", command=self._command(words), force=True)

    def _command(self, words: list[str]) -> str:
        """Return a command line, with the files among its words put into the demo's folder."""
        placed = [
            str(self.folder / word) if word.endswith((".csv", ".policy", ".journal")) else word
            for word in words
        ]
        return shlex.join(["offpolicy", *placed])


def _evaluation_of(result: LearnResult) -> Evaluation:
    """Return a result's evaluation, which it has because the demo always holds out a test."""
    assert result.evaluation is not None
    return result.evaluation


def _value_row(name: str, result: LearnResult, simulated: Simulated) -> list[str]:
    """Return a learned policy's row of `_value_grid`."""
    evaluation = _evaluation_of(result)
    estimate = "" if evaluation.value is None else f"{evaluation.value:.3f}"
    interval = "{:.3f} to {:.3f}".format(*evaluation.interval) if evaluation.interval else evaluation.verdict
    true, _ = true_value(result.policy._saved.policy, simulated.truth)
    return [name, estimate, interval, f"{true:.3f}"]


def _day_row(day: int, share: float, status: LoopStatus, true_lift: float) -> list[str]:
    """Return a row of the shop's table."""
    interval = "{:+.3f} to {:+.3f}".format(*status.lift_interval) if status.lift_interval else ""
    return [str(day), f"{share:.0%}", f"{status.lift:+.3f}", interval, f"{true_lift:+.3f}"]


def _value_grid(rows: list[list[str]]) -> Grid:
    """Return a table of estimated and true values, in which the last row stands out."""
    return Grid(["policy", "value on test rows", "95% interval", "true value"], "lrrr", rows, len(rows) - 1)


def _next_song_grid(policy: Policy, simulated: Simulated) -> Grid:
    """Return a table of what the policy plays after `SONG`, for each history and each region."""
    row_of_song = simulated.truth["item"].to_pylist().index(SONG)
    eligible = simulated.truth["eligible"][row_of_song].as_py()
    contexts = []
    for history in HISTORIES:
        contexts += [
            {"item": SONG, "history": history, "region": region, "eligible": eligible} for region in REGIONS
        ]
    played = np.reshape(policy.top(contexts)["action"].to_pylist(), (len(HISTORIES), len(REGIONS))).tolist()
    rows = [
        [" ".join(history) or "nothing", *songs] for history, songs in zip(HISTORIES, played, strict=True)
    ]
    return Grid(["heard before", *REGIONS], "l" * (1 + len(REGIONS)), rows)
