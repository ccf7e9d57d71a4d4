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

from offpolicy.data.sources.base import Batch, Source
from offpolicy.data.sources.wrappers import Wrapper
from offpolicy.data.workers import Workers
from offpolicy.errors import InputError
from offpolicy.logs.checks.survey import Survey, Tally, survey, survey_batch, surveyed_columns
from offpolicy.logs.columns.roles import Roles
from offpolicy.logs.loading import reading
from offpolicy.logs.log import LONG_LOG, LogData, Piece, Reader, spread_out

NEED_A_SURVEY = {"time", "count", "position"}
"""The roles with which a log must be surveyed before it is used."""


class FirstBatch(Wrapper):
    """The first batch of a source."""

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        """Yield that batch."""
        return islice(self.source.batches(columns), 1)


class Surveying(Wrapper):
    """A piece of a log that surveys its batches as they are read."""

    def __init__(self, source: Source, file_logger: str, reader: Reader, earlier: Survey) -> None:
        """`reader` has the ids that the preview knows, and `earlier` is as in `survey`."""
        super().__init__(source)
        self.file_logger = file_logger
        self.reader = reader
        self.earlier = earlier
        self.first: Survey | None = None
        """The survey of the first batch, if the preview was made from it."""
        self.found: Survey | None = None
        """The survey of the whole piece, once it has been read to its end."""
        self.was_foreseen = True
        """Whether the preview knew every id in it. If not, some batches were held back."""

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        """Yield each batch once it has been checked."""
        roles, total = self.reader.roles, Survey()
        names = list(dict.fromkeys([*surveyed_columns(self.source, roles, ()), *columns]))
        part = self.source, self.file_logger
        for number, batch in enumerate(self.source.batches(names)):
            known = self.first if number == 0 and self.first and self.first.rows == len(batch) else None
            found = known or survey_batch(part, batch, roles, (), total, self.earlier)
            total.absorb(found)
            self.was_foreseen = self.was_foreseen and self._knows_ids(found)
            if self.was_foreseen:
                yield batch
        self.found = total
        self.earlier.absorb(Survey(repeats=total.repeats))

    def _knows_ids(self, found: Survey) -> bool:
        pairs = [(self.reader.actions, ids) for ids in found.actions]
        pairs += [(self.reader.items, ids) for ids in found.items]
        knows_loggers = all(self.reader.loggers.code(name) >= 0 for name in found.loggers)
        return knows_loggers and all(
            known.translate(ids, np.arange(len(ids))).min(initial=0) >= 0 for known, ids in pairs
        )


@dataclass(frozen=True)
class Preview:
    """A log whose tallies are only estimates, and whose rows have yet to be checked."""

    log: LogData
    sources: Sequence[Source]
    pieces: Sequence[Surveying]

    @staticmethod
    def of(sources: Sequence[Source], roles: Roles, workers: Workers) -> "Preview | None":
        """Return the preview of a log, or None if the log is short or must be surveyed first."""
        parts = reading.parts_of(sources, roles)
        lengths = [source.count_rows() or 0 for source, _ in parts]
        needs_survey = NEED_A_SURVEY & set(roles.columns) or roles.logger_propensities or roles.skip_bad_rows
        if needs_survey or workers.remote or len(parts) < 2 or not all(lengths) or sum(lengths) <= LONG_LOG:
            return None
        firsts = [(FirstBatch(source), logger) for source, logger in spread_out(parts)]
        try:
            surveys = [survey(first, roles, (), Survey()) for first in firsts]
            log = reading.assembled(sources, roles, firsts, surveys, workers, skim=True)
        except InputError:  # the whole log decides whether it is refused, and for which row
            return None
        earlier = Survey(repeats=surveys[0].repeats)
        pieces = [Surveying(source, logger, log.reader, earlier) for source, logger in parts]
        for piece, found in zip(spread_out(pieces), surveys, strict=True):
            piece.first = found
        starts = np.cumsum([0, *lengths]).tolist()
        placed = [
            Piece(piece, piece.file_logger, start, np.zeros(0, int))
            for piece, start in zip(pieces, starts, strict=False)
        ]
        tallies = _scaled(log, sum(lengths))
        return Preview(replace(log, pieces=placed, length=sum(lengths), tallies=tallies), sources, pieces)

    @property
    def was_foreseen(self) -> bool:
        """Whether a pass over the preview has been given every row."""
        return all(piece.found is not None and piece.was_foreseen for piece in self.pieces)

    def completed(self) -> LogData:
        """Return the checked log. Only the pieces that have not been read to their end are read now."""
        roles = self.log.roles
        parts = [(piece.source, piece.file_logger) for piece in self.pieces]
        surveys = (
            piece.found or survey(part, roles, (), piece.earlier)
            for piece, part in zip(self.pieces, parts, strict=True)
        )
        return reading.assembled(self.sources, roles, parts, surveys, self.log.workers, skim=True)


def _scaled(log: LogData, rows: int) -> dict[str, Tally]:
    """Scale the tallies of some first rows up to so many rows."""
    factor = rows / log.whole.rows
    ends = np.round(factor * np.cumsum([0, *(tally.rows for tally in log.tallies.values())]))
    return {
        name: Tally(int(count), factor * tally.weight, factor * tally.reward, factor * tally.propensity)
        for (name, tally), count in zip(log.tallies.items(), np.diff(ends), strict=True)
    }
