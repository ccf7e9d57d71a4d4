"""A model of the user's own as a scorer. Whatever it does wrong is an error that names it and the row."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from offpolicy.data.arrays import Bools, Floats, Ints
from offpolicy.data.cells import parse
from offpolicy.data.ids import Ids, Sets, Vocabulary
from offpolicy.data.notices import listed
from offpolicy.data.sources.tables import column_of
from offpolicy.errors import InputError
from offpolicy.logs.batches.rows import Contexts
from offpolicy.policies.scorer import Scorer, Scoring

ONE_AT_A_TIME = threading.RLock()
"""Nothing says that the user's code is safe across threads."""
SUM_TOLERANCE = 1e-3
"""Enough for probabilities in half precision."""


class ModelError(InputError):
    """The user's model failed."""


@dataclass(frozen=True, eq=False)
class OwnScorer(Scorer):
    name: str
    call: Callable[[Any], Any]
    known: Vocabulary
    """The actions that it was said to have; it may be empty."""
    is_listed: bool
    """Whether those are all of them, in the order of the columns of any table that it returns."""
    gives_probabilities: bool = False
    columns: tuple[str, ...] | None = None
    """Those of the frame that it gets; None for all."""
    categories: bool = False
    """Whether it wants text as pandas categories."""

    @property
    def actions(self) -> Vocabulary:
        return self.known

    def prepare(self, contexts: Contexts) -> Scoring:
        if self.is_listed:
            return Scoring(self.known, lambda rows, eligible: self._log_odds(contexts[rows], eligible))
        chosen = self._chosen(self._answer(contexts), contexts)
        actions = self.known.extended(chosen.vocabulary)
        codes = chosen.into(actions).codes

        def score(rows: Ints, eligible: Ints | None) -> Floats:
            return _only(codes[rows], np.arange(len(actions)) if eligible is None else eligible)

        # With no list of actions there is nothing to explore, so a row need not score the others' choices.
        alone = Sets(np.arange(len(codes) + 1), codes, actions)
        return Scoring(actions, score, None if len(self.known) else lambda: alone)

    def amounts(self, contexts: Contexts) -> Floats:
        return parse.numbers(self._chosen(self._answer(contexts), contexts).texts())[0]

    def _log_odds(self, contexts: Contexts, eligible: Ints | None) -> Floats:
        answer, codes = self._answer(contexts), np.arange(len(self.known)) if eligible is None else eligible
        if np.ndim(answer) == 1 and not self.gives_probabilities:
            chosen = self._chosen(answer, contexts)
            if (unknown := chosen.into(self.known).codes < 0).any():
                name = chosen.texts()[int(unknown.argmax())].as_py()
                self.fail(
                    contexts,
                    unknown,
                    f'returned "{name}", which is not among its actions ({listed(self.known.tolist())})',
                )
            return _only(chosen.into(self.known).codes, codes)
        table = self._table(answer, contexts)
        offered = (
            table
            if eligible is None
            else np.where(eligible >= 0, np.take_along_axis(table, eligible, 1), -np.inf)
        )
        if self.gives_probabilities:
            with np.errstate(divide="ignore"):
                return np.asarray(np.log(offered.clip(min=0)))
        best = (offered == offered.max(axis=1, keepdims=True)) & (codes >= 0)
        return _only(np.where(best, codes, len(self.known)).min(axis=1), codes)

    def _frame(self, contexts: Contexts) -> Any:
        """A copy, which the model may change."""
        assert contexts.frame is not None
        table = contexts.frame.table
        table = (table if self.columns is None else table[list(self.columns)]).reset_index(drop=True).copy()
        if self.categories:
            table = table.astype({name: "category" for name in table if table[name].dtype.kind == "O"})
        return table

    def _answer(self, contexts: Contexts) -> Any:
        try:
            with ONE_AT_A_TIME:
                answer = self.call(self._frame(contexts))
        except (Exception, SystemExit) as error:
            raise ModelError(
                f"{self.name} raised {type(error).__name__} {self._culprit(contexts)}: {str(error)[:300]}"
            ) from error
        if hasattr(answer, "iloc"):
            is_ours = answer.index.dtype.kind == "i" and np.array_equal(
                np.sort(answer.index), range(len(answer))
            )
            answer = answer.sort_index() if is_ours else answer  # the rows may have been sorted or grouped
        elif not isinstance(answer, np.ndarray):
            answer = np.asarray(answer, object)
        if np.shape(answer) == (len(contexts), 1) and len(self.known) != 1:
            answer = np.asarray(answer)[:, 0]
        shapes: list[tuple[int, ...]] = [] if self.gives_probabilities else [(len(contexts),)]
        shapes += [(len(contexts), len(self.known))] if self.is_listed else []
        if np.shape(answer) not in shapes:
            advice = (
                ""
                if self.is_listed
                else " For a table of scores, name its columns: as_policy(model, actions=[...])."
            )
            raise ModelError(
                f"{self.name} returned the shape {np.shape(answer)} {_rows(contexts)}, "
                f"where {' or '.join(map(str, shapes))} was expected.{advice}"
            )
        return answer

    def _culprit(self, contexts: Contexts) -> str:
        """Found by halving, for as long as one half fails alone."""
        while len(contexts) > 1:
            halves = contexts[: len(contexts) // 2], contexts[len(contexts) // 2 :]
            if (failing := next((half for half in halves if self._raises(half)), None)) is None:
                break
            contexts = failing
        return _rows(contexts)

    def _raises(self, contexts: Contexts) -> bool:
        try:
            with ONE_AT_A_TIME:
                self.call(self._frame(contexts))
        except (Exception, SystemExit):
            return True
        return False

    def _chosen(self, answer: Any, contexts: Contexts) -> Ids:
        try:
            chosen = parse.ids(column_of(answer))
        except pa.ArrowException:
            raise ModelError(f"{self.name} returned values that are no ids {_rows(contexts)}.") from None
        self.fail(contexts, chosen.codes < 0, "returned NaN or nothing, instead of an action")
        return chosen

    def _table(self, answer: Any, contexts: Contexts) -> Floats:
        if hasattr(answer, "columns"):
            order = Vocabulary([str(name) for name in answer.columns]).find(self.known.names)
            answer = (
                answer.iloc[:, order] if (order >= 0).all() and answer.columns.dtype.kind != "i" else answer
            )
        try:
            table = np.asarray(answer, float)
        except (TypeError, ValueError):
            raise ModelError(f"{self.name} returned scores that are not numbers {_rows(contexts)}.") from None
        self.fail(contexts, np.asarray(np.isnan(table).any(axis=1)), "returned NaN")
        if self.gives_probabilities:
            self.fail(contexts, table.min(axis=1) < 0, "returned a negative probability")
            wrong = ~(np.abs(table.sum(axis=1) - 1) <= SUM_TOLERANCE)
            self.fail(
                contexts,
                wrong,
                f"returned probabilities that sum to {table[wrong.argmax()].sum():.4g}, not 1",
            )
        return table

    def fail(self, contexts: Contexts, wrong: Bools, problem: str) -> None:
        if wrong.any():
            raise ModelError(f"{self.name} {problem}, for row {contexts.number[wrong.argmax()] + 1:,}.")


def _only(chosen: Ints, codes: Ints) -> Floats:
    return np.where(codes == chosen[:, None], 0.0, -np.inf)


def _rows(contexts: Contexts) -> str:
    first, last = contexts.number.min() + 1, contexts.number.max() + 1
    return (
        f"for row {first:,}"
        if len(contexts) == 1
        else f"for {len(contexts):,} rows from {first:,} to {last:,}"
    )
