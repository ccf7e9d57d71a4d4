"""The design of a log, and the log whose rows know their place in it."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from offpolicy.data.arrays import Bools
from offpolicy.data.durations import DAY
from offpolicy.data.notices import Notice
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.cells import Cells
from offpolicy.logs.clock import Clock
from offpolicy.logs.design import periods, units
from offpolicy.logs.design.calendar import Calendar, daily_variance
from offpolicy.logs.design.settling import Settling, settling
from offpolicy.logs.design.units import Unit
from offpolicy.logs.design.versions import Lifetimes
from offpolicy.logs.log import LogData, NeededColumns, Step

LATE_REWARDS = "late-rewards"
PERIODS_DIFFER = "periods-differ"
LEAST_SETTLED_ROWS = 50


@dataclass(frozen=True, eq=False)
class Design:
    """What must be known of how a log came about, to judge a policy on it."""

    cells: Cells
    in_use: Bools
    """For each logger, whether it still runs. In an undated log all do."""
    recent_run: Bools
    """The short-lived versions that count as one baseline."""
    units: tuple[Unit, ...] = ()
    """Splits and cross-fitting keep to the first."""
    span: float = 0.0
    """The length of time that the log covers, or 0 if it has no time."""
    settling: Settling = field(default_factory=Settling)
    is_too_young: bool = False
    """Whether hardly any decision is settled. None is then left out, and no verdict is given."""
    shares_move: bool = False
    """Whether the loggers' shares change with time or, in an undated log, with the order of the rows."""
    daily_variance: float = 0.0

    @staticmethod
    def of(log: LogData, sample: Rows, judged_share: float) -> "Design":
        """Work out the design from a sample with every feature and, if the log has a time, from one pass.

        `judged_share` is that of the latest rows, if a verdict is to rest on them alone.
        """
        design = _undated(log, sample) if sample.time is None else _dated(log, sample, judged_share)
        known = [*filter(None, [units.group_unit(log, sample)]), *design.units]
        design = replace(design, units=tuple(known))
        found = units.column_unit(log, design.placed(sample), known, design.cells.clock)
        return replace(design, units=(*filter(None, [found]), *known))

    def sums_like(self, other: "Design") -> bool:
        """Say whether two undated designs put each row of one log into the same cell and buckets."""
        return (
            len(self.cells) == len(other.cells)
            and len(self.units) == len(other.units)
            and all(map(Unit.deals_like, self.units, other.units))
        )

    def placed(self, rows: Rows) -> Rows:
        """Give each row its cell and its units."""
        cell = self.cells.of(rows.time, rows.logger)
        keys = {unit.name: unit.of(rows, self.cells.clock) for unit in self.units}
        group = next(iter(keys.values()), rows.group)
        period = self.cells.period[cell] if self.span else np.broadcast_to(0, len(rows))
        person = next((keys[unit.name] for unit in self.units if not unit.length), None)
        contexts = replace(rows.contexts, person=person)
        return replace(rows, contexts=contexts, cell=cell, period=period, units=keys, group=group)

    def applied_to(self, log: LogData) -> LogData:
        """Return the log whose rows are `placed` as they are read."""
        columns = {name: kind for unit in self.units for name, kind in unit.columns.items()}
        log = log.then(Step(self.placed, NeededColumns(decision=False, lenient=columns)))
        return replace(
            log, reader=replace(log.reader, cells=self.cells if self.cells.stratum.any() else None)
        )

    def is_settled(self, rows: Rows) -> Bools:
        """Say for each placed row whether its reward has had time to come."""
        return np.asarray(self.cells.is_settled[rows.cell])

    @property
    def waits(self) -> bool:
        """Say whether some decisions are left out, because their rewards may still come."""
        return not self.cells.is_settled.all()

    def sentence(self, loggers: list[str]) -> str:
        """Say what was found, as in "28 days; 4,900 users; the last 6 days are still waiting for rewards"."""
        clock = self.cells.clock
        parts = [clock.length_in_words(self.span) if self.span else "no time column"]
        for unit in self.units:
            parts.append(f"{unit.count:,} {unit.name}" + ", each of which shares a draw" * unit.shares_draws)
        if not self.units:
            parts.append("a draw for each row")
        if len(loggers) > 1:
            parts.append(self._versions(loggers))
        if self.waits or self.is_too_young:
            parts.append(
                f"the last {clock.length_in_words(self.settling.window)} are still waiting for rewards"
            )
        return "; ".join(parts)

    def _versions(self, loggers: list[str]) -> str:
        if self.recent_run.any():
            return f"{len(loggers):,} versions, of which the latest {self.recent_run.sum():,} ran in turn"
        if not self.in_use.all():
            names = [name for name, runs in zip(loggers, self.in_use, strict=True) if runs]
            running = f"{names[0]} is" if len(names) == 1 else f"{len(names):,} are"
            return f"{len(loggers):,} versions, of which {running} in use"
        if not self.cells.pools_loggers:
            return f"{len(loggers):,} versions, each judged on its own rows"
        return f"{len(loggers):,} versions side by side" + ", in changing shares" * self.shares_move

    def notices(self, log: LogData) -> list[Notice]:
        """Warn of loggers whose order is unknown, and of decisions that are left out."""
        if self.shares_move and not self.span:
            message = (
                "The loggers' rows are not mixed, as if they ran one after another, so each lift comes from "
                "that logger's own rows, where a good season cannot pass for one. Log each decision's time, "
                "to show which ran side by side and which is in use."
            )
            return [Notice(PERIODS_DIFFER, message)]
        if not self.waits and not self.is_too_young:
            return []
        window = self.cells.clock.length_in_words(self.settling.window)
        cause = {
            "option": f"Rewards take up to {window} to come",
            "journal": f"This journal's rewards take up to {window} to come",
            "sag": f"The newest rewards sag, as if they took up to {window} to come",
        }[self.settling.evidence]
        if self.is_too_young:
            effect = "and hardly any decision is that old. Wait for them"
        else:
            waiting = log.without_mixture().total(
                partial(_count_waiting, self), NeededColumns(decision=False)
            )
            effect = f"so the {waiting or 0:,} younger decisions count in no verdict. Judge those later"
        advice = "" if self.settling.evidence == "option" else ", or say with --window how long rewards take"
        return [Notice(LATE_REWARDS, f"{cause}, {effect}{advice}.")]


def _count_waiting(design: Design, rows: Rows) -> int:
    is_waiting = ~design.is_settled(rows)
    return int(is_waiting.sum() if rows.count is None else rows.count[is_waiting].sum())


def _undated(log: LogData, sample: Rows) -> Design:
    """The order of the rows never makes periods. It can only show that the loggers may have run apart."""
    loggers = len(log.loggers)
    cells = Cells.undated(np.array([tally.weight for tally in log.tallies.values()]))
    are_apart = loggers > 1 and periods.shares_move(periods.loggers_by_position(sample, loggers, log.length))
    return Design(
        cells.with_loggers_apart() if are_apart else cells,
        np.ones(loggers, bool),
        np.zeros(loggers, bool),
        shares_move=are_apart,
    )


def _dated(log: LogData, sample: Rows, judged_share: float) -> Design:
    assert sample.time is not None
    clock = Clock.of(sample.time)
    calendar = Calendar.of(log, sample, clock)
    lifetimes = Lifetimes.of(calendar.tables.logger_rows)
    unit = units.time_unit(calendar, clock, lifetimes, not log.roles.estimates_propensity)

    own_clock = [piece.source for piece in log.pieces if piece.source.clock == log.roles.columns["time"]]
    delays = [found for source in own_clock if (found := source.delays())]
    settled = settling(calendar, clock, log.roles.window, delays, judged_share)
    settled_rows = calendar.rows[calendar.starts <= settled.until].sum()
    is_too_young = settled_rows < min(LEAST_SETTLED_ROWS, calendar.rows.sum() / 2)
    until = np.inf if is_too_young else settled.until

    span = calendar.span
    if clock.is_dated and span >= 2 * DAY:  # as a person counts them
        span = DAY * float(calendar.starts[-1] // DAY - calendar.starts[0] // DAY + 1)
    return Design(
        periods.dated_cells(calendar, clock, lifetimes, until, unit.length if unit else 0.0),
        lifetimes.in_use,
        lifetimes.recent_run,
        (unit,) if unit else (),
        span,
        settled,
        bool(is_too_young),
        len(log.loggers) > 1 and periods.shares_move(calendar.tables.logger_rows),
        daily_variance(calendar, until) if clock.is_dated else 0.0,
    )
