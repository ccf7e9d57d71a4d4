"""One update of a loop: settle decisions, learn from them, and move the traffic.

It reads only what is new, and holds no lock while it works. It then writes all of its results in one
transaction, so a crash at any moment leaves the journal as it was before the update, or after it.
"""

import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from offpolicy.data.arrays import Table
from offpolicy.data.sources.journal_format import UPDATED
from offpolicy.errors import require
from offpolicy.logs.log import LogData
from offpolicy.online.model.ensemble import Ensemble
from offpolicy.online.model.examples import Descriptions
from offpolicy.online.model.learner import Learner
from offpolicy.online.settled import Lot, Period, SettledDecisions, late_arrivals
from offpolicy.online.state import LEARNER, LoopState, Serving, packed, unpacked
from offpolicy.online.traffic import Exposure, Traffic, allowed_traffic
from offpolicy.online.training import Trainer, descriptions_of
from offpolicy.policies.file import DAMAGED_ARCHIVE, DAMAGED_RECORD

LOCK_TIMEOUT = 60.0
"""How many seconds an update waits for the journal's lock."""
DESCRIPTIONS = "descriptions"
"""The name of the encoded action features in the table `state`."""
RECENT_PERIODS = 3
"""The number of latest periods, of which the busiest stands for the next."""
NEVER = -1e300
"""A time before every decision's."""


class Update:
    """An update in the making.

    Args:
        state: The loop's part of the journal.
        now: The time of the update, in seconds since 1970. None is the present.
        seed: Fixes the draws of the new version. None gives fresh ones.
    """

    def __init__(self, state: LoopState, now: float | None, seed: int | None) -> None:
        self.state = state
        self.store = state.store
        with self.store.transaction():  # so that every reward which was timed before now has been written
            self.now = time.time() if now is None else now
            self.last_decision = self.store.last_decision()
            self.settings = state.settings
            self.progress = state.progress
        has_baseline = self.settings.baseline is not None
        self.settled = SettledDecisions(self.store, state.window, self.now - state.window, has_baseline)
        self.rng = np.random.default_rng(None if seed is None else [seed, self.progress.revision, 1])
        self.tallies: dict[tuple[int, int, str], list[float]] = defaultdict(lambda: [0, 0.0, 0, 0.0])
        """What to add to the table `tallies`: decisions, shares, settled decisions and rewards."""
        self.results: dict[str, bytes] = {}
        """What to write to the table `state`."""
        self.fault: str | None = None
        self.has_news = False

    def start_from(self, log: LogData, action_features: Table | None) -> None:
        """Make a version from a log, and settle nothing. Its time is then of no account."""
        trainer = Trainer(None, self._descriptions(action_features), self.settings, has_start=False)
        trainer.start_from(log)
        self.has_news = True
        model = self._new_model(trainer)
        require(model, f"The loop could not learn from the log in --start. {self.fault}")
        self.progress = replace(self.progress, has_start=True)
        with self.store.transaction():
            self._write_results(self.state.serving, model)

    def run(self, action_features: Table | None) -> None:
        """Carry the update out. It changes nothing if another one was written meanwhile.

        Args:
            action_features: The features of the actions. None keeps those that the journal has.
        """
        descriptions = self._descriptions(action_features)
        trainer = Trainer(self._learner(), descriptions, self.settings, self.progress.has_start)
        periods = self._awaited_periods() + self._new_period()
        due = [period for period in periods if period.earliest <= self.settled.until]
        for period in due:
            for lot in self.settled.newly_settled(period):
                self._account(period, lot)
                self._learn(trainer, lot)
        model = self._new_model(trainer)
        late, last_arrivals = late_arrivals(self.store, self.settled.window, self.progress.last_arrivals)
        self.progress = replace(
            self.progress,
            last_decision=self.last_decision,
            last_arrivals=last_arrivals,
            late=self.progress.late + late,
            has_start=trainer.has_start if model else self.progress.has_start,
            fault=self.fault if self.has_news else self.progress.fault,
        )
        self._write(periods, model)

    # Reading.

    def _learner(self) -> Learner | None:
        """Read the learner. One that is damaged is as none, and is made again from the latest decisions."""
        with suppress(*DAMAGED_ARCHIVE, *DAMAGED_RECORD):
            return Learner.restore(unpacked(self.store.state(LEARNER) or b""))
        return None

    def _descriptions(self, action_features: Table | None) -> Descriptions | None:
        content = self.store.state(DESCRIPTIONS)
        if action_features is not None:
            given = packed(vars(descriptions_of(action_features)))
            if given != content:
                self.results[DESCRIPTIONS] = content = given
                self.has_news = True
        return Descriptions(**unpacked(content)) if content else None

    def _awaited_periods(self) -> list[Period]:
        query = (
            f"SELECT {', '.join(Period._fields)} FROM periods WHERE settled_until < latest ORDER BY number"
        )
        return [Period(*row) for row in self.store.connection.execute(query)]

    def _new_period(self) -> list[Period]:
        """Count the decisions since the last update, and return their period if there are any."""
        first = self.progress.last_decision + 1
        if first > self.last_decision:
            return []
        number = int(self.store.first_value("SELECT coalesce(max(number), 0) + 1 FROM periods"))
        query = """SELECT logger, action, count(*), total(share), min(time), max(time),
                total(number > :start AND share IS NOT NULL), total(share * (number > :start))
            FROM decisions WHERE number BETWEEN :first AND :last GROUP BY logger, action"""
        values = {"first": first, "last": self.last_decision, "start": self.progress.ledger_start}
        rows = self.store.connection.execute(query, values).fetchall()
        for logger, action, decisions, share, *_ in rows:
            self.tallies[number, logger, action][:2] = decisions, share
        *_, earliest, latest, in_ledger, shares_in_ledger = zip(*rows, strict=True)
        self._await(int(sum(in_ledger)), sum(shares_in_ledger))
        return [Period(number, first, self.last_decision, min(earliest), max(latest), NEVER)]

    # Settling and learning.

    def _await(self, decisions: int, share: float) -> None:
        old = self.progress
        self.progress = replace(old, awaited=old.awaited + decisions, awaited_share=old.awaited_share + share)

    def _account(self, period: Period, lot: Lot) -> None:
        """Add some settled decisions to the tallies and the ledger."""
        examples = lot.examples
        for logger, action, reward in zip(
            lot.loggers, examples.actions, examples.rewards.tolist(), strict=True
        ):
            tally = self.tallies[period.number, logger, action]
            tally[2] += 1
            tally[3] += reward
        rows = (lot.numbers > self.progress.ledger_start) & ~np.isnan(lot.shares)
        columns = examples.rewards, lot.propensities, examples.baseline, lot.shares
        ledger = self.progress.ledger.plus(*(column[rows] for column in columns))
        self.progress = replace(self.progress, ledger=ledger)
        self._await(-int(rows.sum()), -float(lot.shares[rows].sum()))

    def _learn(self, trainer: Trainer, lot: Lot) -> None:
        """Learn from some decisions. A failure must not stop the accounts, on which the risk depends."""
        self.has_news = True
        if self.fault is None:
            try:
                trainer.learn(lot.examples, partial(self.settled.latest, int(lot.numbers[-1])))
            except DAMAGED_RECORD as error:
                self.fault = f"{type(error).__name__}: {error}"

    def _new_model(self, trainer: Trainer) -> bytes | None:
        """Return the model of a new version, once it has been read back and has decided; or None."""
        if not self.has_news or self.fault or trainer.learner is None:
            return None
        try:
            model = packed(trainer.learner.ensemble(trainer.descriptions, self.rng).record())
            Ensemble.restore(unpacked(model))
            self.results[LEARNER] = packed(trainer.learner.record())
        except DAMAGED_RECORD as error:
            self.fault = f"{type(error).__name__}: {error}"
            return None
        return model

    # Writing.

    def _traffic(self) -> Traffic:
        """Return the learner's share from now on. The periods must have been written."""
        if self.settings.baseline is None:
            return Traffic.steady(1.0)
        query = "SELECT max(last - first + 1) FROM (SELECT * FROM periods ORDER BY number DESC LIMIT ?)"
        coming = self.store.first_value(query, RECENT_PERIODS) or 0
        exposure = Exposure(self.progress.awaited, self.progress.awaited_share, coming, self.last_decision)
        return allowed_traffic(self.progress.ledger, self.settings.risk, exposure)

    def _write(self, periods: list[Period], model: bytes | None) -> None:
        execute = self.store.connection.execute
        with self.store.transaction():
            if self.state.progress.revision != self.progress.revision:
                return
            for period in periods:
                if period.earliest <= self.settled.until or period.settled_until == NEVER:
                    execute(
                        """INSERT INTO periods VALUES (?, ?, ?, ?, ?, ?, NULL, NULL, NULL)
                        ON CONFLICT DO UPDATE SET settled_until = excluded.settled_until""",
                        period._replace(settled_until=max(period.settled_until, self.settled.until)),
                    )
            ledger = self.progress.ledger
            execute(
                """UPDATE periods SET lift = ?, low = ?, high = ?
                WHERE number = (SELECT max(number) FROM periods)""",
                (ledger.lift, *(ledger.lift_interval or (None, None))),
            )
            self.store.connection.executemany(
                """INSERT INTO tallies VALUES (?, ?, ?, ?, ?, ?, ?)
                ON CONFLICT DO UPDATE
                SET settled = settled + excluded.settled, reward = reward + excluded.reward""",
                [(*key, *tally) for key, tally in self.tallies.items()],
            )
            self.store.set_state(UPDATED, self.now)
            self._write_results(replace(self.state.serving, traffic=self._traffic()), model)

    def _write_results(self, serving: Serving, model: bytes | None) -> None:
        for name, content in self.results.items():
            self.store.set_state(name, content)
        if model is not None:
            serving = replace(serving, latest=self.state.add_version(model))
        self.state.save(replace(self.progress, revision=self.progress.revision + 1), serving)
