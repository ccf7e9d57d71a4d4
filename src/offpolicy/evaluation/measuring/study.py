"""A log made ready for estimation: with its design, its propensities, and the checks of its data."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from offpolicy.data.cells.kinds import Kinds
from offpolicy.data.notices import Notice
from offpolicy.data.workers import Progress, Threads, silent
from offpolicy.evaluation.diagnostics import leaks
from offpolicy.evaluation.diagnostics.covariate_shift import covariate_shift
from offpolicy.evaluation.diagnostics.propensities import wrong_propensities
from offpolicy.evaluation.diagnostics.sample_ratio import sample_ratio_mismatch
from offpolicy.evaluation.diagnostics.slates import wrong_propensity_kind
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.columns.roles import PROBABILITY_OF
from offpolicy.logs.design.design import Design
from offpolicy.logs.log import LogData, NeededColumns

SAMPLE_ROWS = 50_000
"""The most rows in the sample for the checks and the reward model. More would hardly improve either."""
SAMPLE_VALUES = 4_000_000
"""A wide log's sample is cut so that its rows times its features stay below this."""
MIN_SAMPLE_ROWS = 2_000
"""The sample is never cut to fewer rows than this."""


@dataclass(frozen=True, eq=False)
class Study:
    """A log with its design, which is worked out once and given to everything that estimates.

    `notices` and `leak_notices` are the checks of the data that `check`, `evaluate` and `learn` share.

    Attributes:
        log: The log. Its rows come with their cells and units.
        design: Its periods, units and settled rows.
        sample: A sample of its rows, for the checks and the reward model.
        need: The columns that the sample has.
        seed: The seed of the sample, and of any estimated propensities.
        shift_notices: The warning of covariate shift, if that keeps the loggers' rows from being pooled.
    """

    log: LogData
    design: Design
    sample: Rows
    need: NeededColumns
    seed: int
    shift_notices: list[Notice]

    @staticmethod
    def of(log: LogData, needs: Iterable[NeededColumns], seed: int, judged_share: float = 1.0) -> "Study":
        """Draw a sample of a log, and work out the log's design.

        Args:
            log: The log.
            needs: The columns that each policy to be evaluated reads.
            seed: The seed of the sample.
            judged_share: The share of the rows, from the latest, that a verdict will rest on.
        """
        need = NeededColumns.of_all(needs)
        # A policy reads a column as the kind that it had in training, whatever it looks like in this log.
        log = replace(log, kinds={name: need.features.get(name, kind) for name, kind in log.kinds.items()})
        if column := unexplored_column(log):
            log = log.with_roles({PROBABILITY_OF + column: column})
        need |= NeededColumns(lenient=log.kinds)
        sample = log.quick_sample(_sample_size(log), need, seed)
        design = Design.of(log, sample, judged_share)
        sample = design.placed(sample)
        shift_notices = covariate_shift(sample, log.kinds, design)
        if shift_notices:
            design = replace(design, cells=design.cells.with_loggers_apart())
        return Study(
            log=design.applied_to(log),
            design=design,
            sample=sample,
            need=need,
            seed=seed,
            shift_notices=shift_notices,
        )

    def with_propensities(self, threads: Threads, progress: Progress = silent) -> "Study":
        """Return the study with estimated propensities, if the log has none of its own."""
        if not self.log.roles.estimates_propensity:
            return self
        from offpolicy.models.fitting import propensity  # slow to import, and `check` must start quickly

        progress("Estimating propensities")
        return self.with_transformed_log(propensity.with_propensities(self.log, self.seed, threads))

    def with_transformed_log(self, log: LogData) -> "Study":
        """Return the study of `log`, which is this log with more steps that change rows and drop none.

        The added steps are applied to the sample too, so that it need not be drawn again.
        """
        sample = self.sample
        for step in log.reader.steps[len(self.log.reader.steps) :]:
            sample = step.apply(sample)
        return replace(self, log=log, sample=sample)

    def part(self, log: LogData, need: NeededColumns) -> "Study":
        """Return the study of `log`, which is a subset of these rows, such as the test rows.

        It keeps the design of the whole log, and has a new sample that also holds the columns in `need`.
        """
        need |= self.need
        return replace(self, log=log, sample=log.quick_sample(_sample_size(log), need, self.seed), need=need)

    @cached_property
    def settled_sample(self) -> Rows:
        """The sample without the decisions that still wait for their rewards, or all of it if all do."""
        is_settled = self.design.is_settled(self.sample)
        return self.sample[is_settled] if is_settled.any() and not is_settled.all() else self.sample

    @property
    def mean_reward(self) -> float:
        """The mean reward of all the rows, which the sums use as their reward offset."""
        return self.log.whole.reward / self.log.whole.weight

    @cached_property
    def notices(self) -> list[Notice]:
        """The warnings that every result on this log must carry, whatever the policy."""
        notices = [
            *self.design.notices(self.log),
            *self.shift_notices,
            *self._propensity_notices,
            *self.log.notices,
        ]
        if self.log.roles.estimates_propensity:
            message = (
                "The propensities were estimated, so this holds only if the columns include all that the "
                "loggers acted on. Log the real propensities."
            )
            notices.append(Notice("estimated-propensities", message))
        return notices

    def leak_notices(self, features: Kinds, sample: Rows | None = None) -> list[Notice]:
        """Warn of those `features` that seem to have been recorded after the action.

        `sample` is given if the features are to be read otherwise than in the study's own sample.
        """
        rows = self.sample if sample is None else sample
        return leaks.leak_notices(rows, features, self.design, self.has_sound_propensities)

    @property
    def has_sound_propensities(self) -> bool:
        """Whether the propensities were logged, and no check speaks against them."""
        return not self.log.roles.estimates_propensity and not self._propensity_notices

    @cached_property
    def _propensity_notices(self) -> list[Notice]:
        """The warnings that the logged propensities cannot be the true ones."""
        log = self.log
        if log.roles.estimates_propensity:
            return []
        wrong = wrong_propensity_kind(log, self.sample)
        wrong = wrong or wrong_propensities(self.sample, log.loggers, log.space)
        if wrong and not log.roles.states_propensity:  # a wrong column would explain any mismatch too
            return wrong
        return [*sample_ratio_mismatch(log, self.design, self.sample), *wrong]


def _sample_size(log: LogData) -> int:
    return int(np.clip(SAMPLE_VALUES // (len(log.kinds) + 1), MIN_SAMPLE_ROWS, SAMPLE_ROWS))


def unexplored_column(log: LogData) -> str | None:
    """Return the column with the logged action's probability had its logger not explored, if there is one.

    A server's journal has such a column.
    """
    columns = {piece.source.unexplored for piece in log.pieces}
    return columns.pop() if len(columns) == 1 else None
