"""A log made ready for estimates: with its design, its propensities, and a sample for the checks."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from offpolicy.data.notices import Notice
from offpolicy.data.workers import Progress, Threads, silent
from offpolicy.evaluation.diagnostics.covariate_shift import different_contexts
from offpolicy.evaluation.diagnostics.propensities import wrong_propensities
from offpolicy.evaluation.diagnostics.sample_ratio import sample_ratio_mismatch
from offpolicy.evaluation.diagnostics.slates import mistaken_kind
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.columns.roles import PROBABILITY_OF
from offpolicy.logs.design.design import Design
from offpolicy.logs.log import LogData, NeededColumns

SAMPLE_ROWS, SAMPLE_CELLS, LEAST_SAMPLE = 50_000, 4_000_000, 2_000
"""For the warnings and a verdict's reward model. More rows than these hardly improve either."""


@dataclass(frozen=True, eq=False)
class Study:
    """A log with its design, which is worked out once and given to everything that estimates."""

    log: LogData
    """Its rows come with their cells and units."""
    design: Design
    sample: Rows
    need: NeededColumns
    """The columns that the sample has."""
    seed: int
    audiences: list[Notice]
    """Why the loggers' rows are not pooled, if their contexts differ."""

    @staticmethod
    def of(log: LogData, needs: Iterable[NeededColumns], seed: int, judged_share: float = 1.0) -> "Study":
        """Draw the sample and work out the design. `needs` are those of the policies that will be judged."""
        need = NeededColumns.of_all(needs)
        # A policy reads a column as it did when it learned, whatever that looks like in this log.
        log = replace(log, kinds={name: need.features.get(name, kind) for name, kind in log.kinds.items()})
        if column := unexplored_column(log):
            log = log.with_roles({PROBABILITY_OF + column: column})
        need |= NeededColumns(lenient=log.kinds)
        sample = log.quick_sample(_sample_size(log), need, seed)
        design = Design.of(log, sample, judged_share)
        sample = design.placed(sample)
        if audiences := different_contexts(sample, log.kinds, design):
            design = replace(design, cells=design.cells.with_loggers_apart())
        return Study(design.applied_to(log), design, sample, need, seed, audiences)

    def with_propensities(self, threads: Threads, progress: Progress = silent) -> "Study":
        """Return the study with estimated propensities, if the log has none of its own."""
        if not self.log.roles.estimates_propensity:
            return self
        from offpolicy.models.fitting import propensity

        progress("Estimating propensities")
        return self.following(propensity.with_propensities(self.log, self.seed, threads))

    def following(self, log: LogData) -> "Study":
        """Return the study of this log with some more steps, which change its rows and drop none."""
        sample = self.sample
        for step in log.reader.steps[len(self.log.reader.steps) :]:
            sample = step.apply(sample)
        return replace(self, log=log, sample=sample)

    def part(self, log: LogData, need: NeededColumns) -> "Study":
        """Return the study of some of these rows. They keep the design of the whole log."""
        need |= self.need
        return replace(self, log=log, sample=log.quick_sample(_sample_size(log), need, self.seed), need=need)

    @cached_property
    def settled_sample(self) -> Rows:
        """Return the sample without the decisions that still wait for their rewards."""
        is_settled = self.design.is_settled(self.sample)
        return self.sample[is_settled] if is_settled.any() and not is_settled.all() else self.sample

    @cached_property
    def propensity_notices(self) -> list[Notice]:
        """Return the warnings that the logged propensities cannot be the true ones."""
        log, sample = self.log, self.sample
        if log.roles.estimates_propensity:
            return []
        wrong = mistaken_kind(log, sample) or wrong_propensities(sample, log.loggers, log.space)
        is_explained = wrong and not log.roles.states_propensity
        return [*([] if is_explained else sample_ratio_mismatch(log, self.design, sample)), *wrong]

    @property
    def has_sound_propensities(self) -> bool:
        """Say whether the propensities were logged, and nothing speaks against them."""
        return not self.log.roles.estimates_propensity and not self.propensity_notices

    @cached_property
    def notices(self) -> list[Notice]:
        """Return what every result on this log must say."""
        message = (
            "The propensities were estimated, so this holds only if the columns include all that the loggers "
            "acted on. Log the real propensities."
        )
        estimated = [Notice("estimated-propensities", message)] if self.log.roles.estimates_propensity else []
        return [
            *self.design.notices(self.log),
            *self.audiences,
            *self.propensity_notices,
            *self.log.notices,
            *estimated,
        ]


def _sample_size(log: LogData) -> int:
    return int(np.clip(SAMPLE_CELLS // (len(log.kinds) + 1), LEAST_SAMPLE, SAMPLE_ROWS))


def unexplored_column(log: LogData) -> str | None:
    """Return the column with each logger's probability without its exploration, as a journal has."""
    columns = {piece.source.unexplored for piece in log.pieces}
    return columns.pop() if len(columns) == 1 else None
