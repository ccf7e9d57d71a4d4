"""Check a long log in the same pass that sums it, in place of a pass of its own.

A preview is a log that has been set up from the first rows of a few of its pieces. Its pieces survey each
batch as it is read, and afterwards it turns into the very log that `reading.read` would have given.

This is for logs whose design needs no pass of its own. One with a time column always needs such a pass,
because its periods must be known before anything is summed.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from offpolicy.data.ids import Vocabulary
from offpolicy.data.sources.base import Batch, Source
from offpolicy.data.sources.wrappers import Wrapper
from offpolicy.data.workers import Workers
from offpolicy.errors import InputError
from offpolicy.logs.checks.survey import Survey, Tally
from offpolicy.logs.checks.surveying import Part, survey_batch, survey_part, surveyed_columns
from offpolicy.logs.columns.roles import Roles
from offpolicy.logs.loading import reading
from offpolicy.logs.log import LONG_LOG, LogData, Piece, Reader, spread_out

SURVEYED_ROLES = {"time", "count", "position"}
"""The roles with which a log must be surveyed before it is used."""


class FirstBatch(Wrapper):
    """A source cut short after its first batch."""

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        """Yield the first batch of these columns."""
        return islice(self.source.batches(columns), 1)


class SurveyingSource(Wrapper):
    """A piece of a log that surveys its batches as they are read.

    Attributes:
        file_logger: The name of the piece's logger, if no column gives one.
        reader: The preview's reader, with the ids that its first rows showed.
        earlier: The survey that all pieces share, as in `survey_part`.
        first_survey: The survey of the first batch, if the preview was made from it.
        whole_survey: The survey of the whole piece, once it has been read to its end.
        was_foreseen: Whether the preview knew every id in the piece. If not, some batches were held back.
    """

    def __init__(self, source: Source, file_logger: str, reader: Reader, earlier: Survey) -> None:
        super().__init__(source)
        self.file_logger = file_logger
        self.reader = reader
        self.earlier = earlier
        self.first_survey: Survey | None = None
        self.whole_survey: Survey | None = None
        self.was_foreseen = True

    @property
    def part(self) -> Part:
        """The wrapped source, with the name of its logger."""
        return self.source, self.file_logger

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        """Yield each batch once it has been checked, until one has an id that the preview does not know."""
        roles = self.reader.roles
        names = list(dict.fromkeys([*surveyed_columns(self.source, roles, ()), *columns]))
        total = Survey()
        for number, batch in enumerate(self.source.batches(names)):
            if number == 0 and self.first_survey and self.first_survey.rows == len(batch):
                survey = self.first_survey
            else:
                survey = survey_batch(self.part, batch, roles, (), total, self.earlier)
            total.absorb(survey)
            self.was_foreseen = self.was_foreseen and self._knows_ids(survey)
            if self.was_foreseen:
                yield batch
        self.whole_survey = total
        self.earlier.absorb(Survey(duplicates=total.duplicates))

    def _knows_ids(self, survey: Survey) -> bool:
        """Say whether the preview's reader knows every logger, action and item of a batch's survey."""
        return (
            all(self.reader.loggers.code(name) >= 0 for name in survey.loggers)
            and all(_contains(self.reader.actions, actions) for actions in survey.actions)
            and all(_contains(self.reader.items, items) for items in survey.items)
        )


def _contains(known: Vocabulary, ids: Vocabulary) -> bool:
    return bool(known.translate(ids, np.arange(len(ids))).min(initial=0) >= 0)


@dataclass(frozen=True)
class Preview:
    """A log whose tallies are only estimates, and whose rows have yet to be checked."""

    log: LogData
    """The provisional log. A pass over it surveys the pieces."""
    sources: Sequence[Source]
    """The files that it is read from."""
    pieces: Sequence[SurveyingSource]
    """The source of each of its pieces."""

    @staticmethod
    def of(sources: Sequence[Source], roles: Roles, workers: Workers) -> "Preview | None":
        """Return the preview of a log, or None if the log is short or must be surveyed first."""
        parts = reading.parts_of(sources, roles)
        lengths = [source.count_rows() or 0 for source, _ in parts]
        is_long = len(parts) > 1 and all(lengths) and sum(lengths) > LONG_LOG
        needs_survey = SURVEYED_ROLES & set(roles.columns) or roles.logger_propensities or roles.skip_bad_rows
        if not is_long or needs_survey or workers.remote:
            return None
        first_batches = [(FirstBatch(source), logger) for source, logger in spread_out(parts)]
        try:
            surveys = [survey_part(part, roles, (), Survey()) for part in first_batches]
            log = reading.assemble(sources, roles, first_batches, surveys, workers, skim=True)
        except InputError:  # the whole log decides whether it is refused, and for which row
            return None
        earlier = Survey(duplicates=surveys[0].duplicates)
        surveying = [SurveyingSource(source, logger, log.reader, earlier) for source, logger in parts]
        for source, survey in zip(spread_out(surveying), surveys, strict=True):
            source.first_survey = survey
        starts = np.cumsum([0, *lengths[:-1]]).tolist()
        pieces = [
            Piece(source, source.file_logger, start, dropped=np.zeros(0, int))
            for source, start in zip(surveying, starts, strict=True)
        ]
        log = replace(log, pieces=pieces, length=sum(lengths), tallies=_scaled_tallies(log, sum(lengths)))
        return Preview(log, sources, surveying)

    @property
    def was_foreseen(self) -> bool:
        """Whether a pass over the preview has been given every row."""
        return all(piece.whole_survey is not None and piece.was_foreseen for piece in self.pieces)

    def completed(self) -> LogData:
        """Return the checked log. Only the pieces that have not been read to their end are read now."""
        roles = self.log.roles
        parts = [piece.part for piece in self.pieces]
        surveys = (
            piece.whole_survey or survey_part(piece.part, roles, (), piece.earlier) for piece in self.pieces
        )
        return reading.assemble(self.sources, roles, parts, surveys, self.log.workers, skim=True)


def _scaled_tallies(log: LogData, rows: int) -> dict[str, Tally]:
    """Scale the tallies of some first rows up to so many rows, rounding so that the counts add up."""
    factor = rows / log.whole.rows
    cumulative_rows = np.round(factor * np.cumsum([0, *(tally.rows for tally in log.tallies.values())]))
    scaled = {}
    for (name, tally), count in zip(log.tallies.items(), np.diff(cumulative_rows), strict=True):
        scaled[name] = Tally(
            rows=int(count),
            weight=factor * tally.weight,
            reward=factor * tally.reward,
            propensity=factor * tally.propensity,
        )
    return scaled
