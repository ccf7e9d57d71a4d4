"""The design of a log, and the log whose rows know their place in it."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from offpolicy.data.arrays import Bools
from offpolicy.data.cells.kinds import Kind
from offpolicy.data.durations import DAY
from offpolicy.data.notices import Notice
from offpolicy.data.sources.base import Delays
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.cells import Cells
from offpolicy.logs.clock import Clock
from offpolicy.logs.design import periods, switchbacks, units
from offpolicy.logs.design.calendar import Calendar, daily_variance
from offpolicy.logs.design.settling import Settling, find_settling
from offpolicy.logs.design.units import Unit
from offpolicy.logs.design.versions import Lifetimes
from offpolicy.logs.log import LogData, NeededColumns, Step

LATE_REWARDS = "late-rewards"
"""The code of the warning that young decisions are left out."""
PERIODS_DIFFER = "periods-differ"
"""The code of the warning that the loggers of an undated log may have run one after another."""
LEAST_SETTLED_ROWS = 50
"""A log with fewer settled rows than this, and under half of its rows settled, is too young to judge."""


@dataclass(frozen=True, eq=False)
class Design:
    """What must be known of how a log came about, to judge a policy on it."""

    cells: Cells
    """The pairs of a period and a logger, with their strata and blocks."""
    in_use: Bools
    """Whether each logger still runs. In an undated log all do."""
    recent_run: Bools
    """Whether each logger is one of the short-lived versions that together count as one baseline."""
    units: tuple[Unit, ...] = ()
    """The kinds of unit whose rows are not independent. Splits and cross-fitting keep to the first."""
    span: float = 0.0
    """The length of time that the log covers, or 0 if it has no time."""
    settling: Settling = field(default_factory=Settling)
    """The time that rewards take to come."""
    is_too_young: bool = False
    """Whether hardly any decision is settled. None is then left out, and no verdict is given."""
    shares_move: bool = False
    """Whether the loggers' shares change with time or, in an undated log, with the order of the rows."""
    daily_variance: float = 0.0
    """The variance of a lift between days, beyond noise, as `calendar.daily_variance` estimates it."""

    @staticmethod
    def of(log: LogData, sample: Rows, judged_share: float) -> "Design":
        """Work out the design from a sample with every feature and, if the log has a time, from one pass.

        `judged_share` is the share of the latest rows, if a verdict is to rest on them alone, and else 1.
        """
        if sample.time is None:
            design = _undated_design(log, sample)
        else:
            design = _dated_design(log, sample, judged_share)
        if group := units.group_unit(log, sample):
            design = replace(design, units=(group, *design.units))
        if feature := units.column_unit(log, design.placed(sample), list(design.units), design.cells.clock):
            design = replace(design, units=(feature, *design.units))
        return design

    def has_same_cells_and_buckets(self, other: "Design") -> bool:
        """Say whether two undated designs put each row of one log into the same cell and buckets."""
        return (
            len(self.cells) == len(other.cells)
            and len(self.units) == len(other.units)
            and all(map(Unit.has_same_buckets, self.units, other.units))
        )

    def placed(self, rows: Rows) -> Rows:
        """Return the rows with their cells, periods and units. The first kind of unit becomes their group."""
        cell = self.cells.of(rows.time, rows.logger)
        period = self.cells.period[cell] if self.span else np.broadcast_to(0, len(rows))
        unit_keys = {unit.name: unit.of(rows, self.cells.clock) for unit in self.units}
        group = next(iter(unit_keys.values()), rows.group)
        person = next((unit_keys[unit.name] for unit in self.units if not unit.length), None)
        contexts = replace(rows.contexts, person=person)
        return replace(rows, contexts=contexts, cell=cell, period=period, units=unit_keys, group=group)

    def applied_to(self, log: LogData) -> LogData:
        """Return the log whose rows are `placed` as they are read."""
        unit_columns: dict[str, Kind] = {}
        for unit in self.units:
            unit_columns.update(unit.columns)
        log = log.then(Step(self.placed, NeededColumns(decision=False, lenient=unit_columns)))
        has_strata = self.cells.stratum.any()
        return replace(log, reader=replace(log.reader, cells=self.cells if has_strata else None))

    def is_settled(self, rows: Rows) -> Bools:
        """Say for each placed row whether its reward has had time to come."""
        return np.asarray(self.cells.is_settled[rows.cell])

    @property
    def waits(self) -> bool:
        """Whether some decisions are left out, because their rewards may still come."""
        return not self.cells.is_settled.all()

    def sentence(self, loggers: list[str]) -> str:
        """Say what was found, as in "28 days; 4,900 users; the last 6 days are still waiting for rewards"."""
        clock = self.cells.clock
        parts = [clock.length_in_words(self.span) if self.span else "no time column"]
        for unit in self.units:
            counted = f"{unit.count:,} {unit.name}"
            parts.append(f"{counted}, each of which shares a draw" if unit.shares_draws else counted)
        if not self.units:
            parts.append("a draw for each row")
        if len(loggers) > 1:
            parts.append(self._versions_in_words(loggers))
        if self.waits or self.is_too_young:
            window = clock.length_in_words(self.settling.window)
            parts.append(f"the last {window} are still waiting for rewards")
        return "; ".join(parts)

    def _versions_in_words(self, loggers: list[str]) -> str:
        """Say how the loggers, which have these names, ran in relation to one another."""
        versions = f"{len(loggers):,} versions"
        if self.recent_run.any():
            return f"{versions}, of which the latest {self.recent_run.sum():,} ran in turn"
        if not self.in_use.all():
            names = [name for name, runs in zip(loggers, self.in_use, strict=True) if runs]
            running = f"{names[0]} is" if len(names) == 1 else f"{len(names):,} are"
            return f"{versions}, of which {running} in use"
        if not self.cells.pools_loggers:
            return f"{versions}, each judged on its own rows"
        if self.shares_move:
            return f"{versions} side by side, in changing shares"
        return f"{versions} side by side"

    def notices(self, log: LogData) -> list[Notice]:
        """Warn of loggers whose order is unknown, and of decisions that are left out."""
        if self.shares_move and not self.span:
            message = (
                "The loggers' rows are not mixed, as if they ran one after another, so each lift comes from "
                "that logger's own rows, where a time effect cannot pass for one. Log each decision's time, "
                "to show which ran side by side and which is in use."
            )
            return [Notice(PERIODS_DIFFER, message)]
        if self.waits or self.is_too_young:
            return [self._late_rewards_notice(log)]
        return []

    def _late_rewards_notice(self, log: LogData) -> Notice:
        """Say how long rewards take, and what follows. Counting the waiting decisions takes one pass."""
        window = self.cells.clock.length_in_words(self.settling.window)
        cause = {
            "option": f"Rewards take up to {window} to come",
            "journal": f"This journal's rewards take up to {window} to come",
            "sag": f"The newest rewards sag, as if they took up to {window} to come",
        }[self.settling.evidence]
        if self.is_too_young:
            effect = "and hardly any decision is that old. Wait for them"
        else:
            count_waiting = partial(_count_waiting, self)
            waiting = log.without_mixture().total(count_waiting, NeededColumns(decision=False)) or 0
            effect = f"so the {waiting:,} younger decisions count in no verdict. Judge those later"
        advice = "" if self.settling.evidence == "option" else ", or say with --window how long rewards take"
        return Notice(LATE_REWARDS, f"{cause}, {effect}{advice}.")


def _count_waiting(design: Design, rows: Rows) -> int:
    """Count the decisions in some placed rows whose rewards may still come."""
    is_waiting = ~design.is_settled(rows)
    return int(is_waiting.sum() if rows.count is None else rows.count[is_waiting].sum())


def _undated_design(log: LogData, sample: Rows) -> Design:
    """Return the design, without its units, of a log that has no time.

    The order of the rows never makes periods. It can only show that the loggers may have run apart.
    """
    loggers = len(log.loggers)
    cells = Cells.undated(np.array([tally.weight for tally in log.tallies.values()]))
    ran_apart = loggers > 1 and periods.shares_move(periods.loggers_by_position(sample, loggers, log.length))
    return Design(
        cells=cells.with_loggers_apart() if ran_apart else cells,
        in_use=np.ones(loggers, bool),
        recent_run=np.zeros(loggers, bool),
        shares_move=ran_apart,
    )


def _dated_design(log: LogData, sample: Rows, judged_share: float) -> Design:
    """Return the design of a log that has a time. Its only unit so far is a stretch of time, if any is."""
    assert sample.time is not None
    clock = Clock.of(sample.time)
    calendar = Calendar.of(log, sample, clock)
    lifetimes = Lifetimes.of(calendar.sums.logger_rows)
    unit = switchbacks.time_unit(calendar, clock, lifetimes, not log.roles.estimates_propensity)

    settling = find_settling(calendar, clock, log.roles.window, _journal_delays(log), judged_share)
    settled_rows = calendar.rows[calendar.starts <= settling.until].sum()
    is_too_young = bool(settled_rows < min(LEAST_SETTLED_ROWS, calendar.rows.sum() / 2))
    settled_until = np.inf if is_too_young else settling.until

    span = calendar.span
    if clock.is_dated and span >= 2 * DAY:  # whole days, as a person counts them
        span = DAY * float(calendar.starts[-1] // DAY - calendar.starts[0] // DAY + 1)
    return Design(
        cells=periods.dated_cells(calendar, clock, lifetimes, settled_until, unit.length if unit else 0.0),
        in_use=lifetimes.in_use,
        recent_run=lifetimes.recent_run,
        units=(unit,) if unit else (),
        span=span,
        settling=settling,
        is_too_young=is_too_young,
        shares_move=len(log.loggers) > 1 and periods.shares_move(calendar.sums.logger_rows),
        daily_variance=daily_variance(calendar, settled_until) if clock.is_dated else 0.0,
    )


def _journal_delays(log: LogData) -> list[Delays]:
    """Return the rewards' delays in each piece that records them, if the log's time is the piece's own."""
    delays = []
    for piece in log.pieces:
        if piece.source.clock != log.roles.columns["time"]:
            continue
        if piece_delays := piece.source.delays():
            delays.append(piece_delays)
    return delays
