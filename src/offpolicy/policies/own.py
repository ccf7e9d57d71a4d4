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
"""The lock around every call of the user's code, which nothing says is safe across threads."""
SUM_TOLERANCE = 1e-3
"""How far from 1 a row of probabilities may sum. It is enough for half precision."""


class ModelError(InputError):
    """The user's model failed."""


@dataclass(frozen=True, eq=False)
class OwnScorer(Scorer):
    """Calls the user's model on a DataFrame of contexts, and checks its answer.

    Attributes:
        name: What messages call the model.
        call: Takes a DataFrame, and returns an action for each row or a table of rows × actions.
        known: The actions that it was said to have. There may be none.
        is_listed: Whether those are all of them, in the order of the columns of any table that it returns.
        gives_probabilities: Whether such a table holds probabilities, and not scores of which the best wins.
        columns: The columns of the DataFrame that it gets, or None for all.
        categories: Whether it wants text as pandas categories.
    """

    name: str
    call: Callable[[Any], Any]
    known: Vocabulary
    is_listed: bool
    gives_probabilities: bool = False
    columns: tuple[str, ...] | None = None
    categories: bool = False

    @property
    def actions(self) -> Vocabulary:
        """The actions that the model was said to have."""
        return self.known

    def prepare(self, contexts: Contexts) -> Scoring:
        """Call the model on each block if its actions are listed, and otherwise now, to learn them."""
        if self.is_listed:
            return Scoring(self.known, lambda rows, eligible: self._log_odds(contexts[rows], eligible))
        chosen = self._as_ids(self._answer(contexts), contexts)
        actions = self.known.extended(chosen.vocabulary)
        codes = chosen.into(actions).codes

        def score(rows: Ints, eligible: Ints | None) -> Floats:
            return _certain(codes[rows], np.arange(len(actions)) if eligible is None else eligible)

        if len(self.known):
            return Scoring(actions, score)
        # With no list of actions there is nothing to explore, so a row need not score the others' choices.
        only_its_choice = Sets(np.arange(len(codes) + 1), codes, actions)
        return Scoring(actions, score, default_eligible=lambda: only_its_choice)

    def amounts(self, contexts: Contexts) -> Floats:
        """Return the model's answer for each row as a number, or NaN where it is none."""
        return parse.numbers(self._as_ids(self._answer(contexts), contexts).texts())[0]

    def _log_odds(self, contexts: Contexts, eligible: Ints | None) -> Floats:
        """Call a model whose actions are listed, and score the eligible codes, or every action for None."""
        answer = self._answer(contexts)
        codes = np.arange(len(self.known)) if eligible is None else eligible
        if np.ndim(answer) == 1 and not self.gives_probabilities:
            return _certain(self._known_codes(answer, contexts), codes)
        table = self._as_table(answer, contexts)
        if eligible is not None:
            table = np.where(eligible >= 0, np.take_along_axis(table, eligible, 1), -np.inf)
        if self.gives_probabilities:
            with np.errstate(divide="ignore"):
                return np.asarray(np.log(table.clip(min=0)))
        is_best = (table == table.max(axis=1, keepdims=True)) & (codes >= 0)
        first_listed_best = np.where(is_best, codes, len(self.known)).min(axis=1)
        return _certain(first_listed_best, codes)

    def _known_codes(self, answer: Any, contexts: Contexts) -> Ints:
        """Return the code of the action that the model named for each row, which must be a listed one."""
        chosen = self._as_ids(answer, contexts)
        codes = chosen.into(self.known).codes
        is_unknown = codes < 0
        if is_unknown.any():
            name = chosen.texts()[int(is_unknown.argmax())].as_py()
            problem = f'returned "{name}", which is not among its actions ({listed(self.known.tolist())})'
            self.fail(contexts, is_unknown, problem)
        return codes

    def _frame(self, contexts: Contexts) -> Any:
        """Return the DataFrame for the model. It is a copy, which the model may change."""
        assert contexts.frame is not None
        table = contexts.frame.table
        if self.columns is not None:
            table = table[list(self.columns)]
        table = table.reset_index(drop=True).copy()
        if self.categories:
            table = table.astype({name: "category" for name in table if table[name].dtype.kind == "O"})
        return table

    def _answer(self, contexts: Contexts) -> Any:
        """Call the model, and return its answer as an array or a pandas object of an acceptable shape."""
        try:
            with ONE_AT_A_TIME:
                answer = self.call(self._frame(contexts))
        except (Exception, SystemExit) as error:
            where = _which_rows(self._failing_part(contexts))
            raise ModelError(
                f"{self.name} raised {type(error).__name__} {where}: {str(error)[:300]}"
            ) from error
        answer = _in_row_order(answer)
        if np.shape(answer) == (len(contexts), 1) and len(self.known) != 1:
            answer = np.asarray(answer)[:, 0]
        self._check_shape(np.shape(answer), contexts)
        return answer

    def _check_shape(self, shape: tuple[int, ...], contexts: Contexts) -> None:
        """Refuse an answer that is neither an action for each row nor a table of the listed actions."""
        accepted: list[tuple[int, ...]] = []
        if not self.gives_probabilities:
            accepted.append((len(contexts),))
        if self.is_listed:
            accepted.append((len(contexts), len(self.known)))
        if shape in accepted:
            return
        message = (
            f"{self.name} returned the shape {shape} {_which_rows(contexts)}, "
            f"where {' or '.join(map(str, accepted))} was expected."
        )
        if not self.is_listed:
            message += " For a table of scores, name its columns: as_policy(model, actions=[...])."
        raise ModelError(message)

    def _failing_part(self, contexts: Contexts) -> Contexts:
        """Narrow down the rows on which the model raises, by halving for as long as one half fails alone."""
        while len(contexts) > 1:
            middle = len(contexts) // 2
            if self._raises(contexts[:middle]):
                contexts = contexts[:middle]
            elif self._raises(contexts[middle:]):
                contexts = contexts[middle:]
            else:
                break
        return contexts

    def _raises(self, contexts: Contexts) -> bool:
        """Say whether the model raises an exception on these rows."""
        try:
            with ONE_AT_A_TIME:
                self.call(self._frame(contexts))
        except (Exception, SystemExit):
            return True
        return False

    def _as_ids(self, answer: Any, contexts: Contexts) -> Ids:
        """Read an answer as one action for each row."""
        try:
            chosen = parse.ids(column_of(answer))
        except pa.ArrowException:
            raise ModelError(
                f"{self.name} returned values that are no ids {_which_rows(contexts)}."
            ) from None
        self.fail(contexts, chosen.codes < 0, "returned NaN or nothing, instead of an action")
        return chosen

    def _as_table(self, answer: Any, contexts: Contexts) -> Floats:
        """Read an answer as rows × listed actions. A DataFrame whose columns name them may have any order."""
        if hasattr(answer, "columns"):
            order = Vocabulary([str(name) for name in answer.columns]).find(self.known.names)
            if (order >= 0).all() and answer.columns.dtype.kind != "i":
                answer = answer.iloc[:, order]
        try:
            table = np.asarray(answer, float)
        except (TypeError, ValueError):
            where = _which_rows(contexts)
            raise ModelError(f"{self.name} returned scores that are not numbers {where}.") from None
        self.fail(contexts, np.asarray(np.isnan(table).any(axis=1)), "returned NaN")
        if self.gives_probabilities:
            self.fail(contexts, table.min(axis=1) < 0, "returned a negative probability")
            sums = table.sum(axis=1)
            is_off = ~(np.abs(sums - 1) <= SUM_TOLERANCE)
            self.fail(
                contexts, is_off, f"returned probabilities that sum to {sums[is_off.argmax()]:.4g}, not 1"
            )
        return table

    def fail(self, contexts: Contexts, wrong: Bools, problem: str) -> None:
        """Raise a `ModelError` that names the first row marked `wrong`, if there is one."""
        if wrong.any():
            raise ModelError(f"{self.name} {problem}, for row {contexts.number[wrong.argmax()] + 1:,}.")


def _in_row_order(answer: Any) -> Any:
    """Return an answer as an array or a pandas object, the latter sorted if it kept the rows' index.

    The model may have sorted or grouped the rows.
    """
    if not hasattr(answer, "iloc"):
        return answer if isinstance(answer, np.ndarray) else np.asarray(answer, object)
    index = answer.index
    is_row_numbers = index.dtype.kind == "i" and np.array_equal(np.sort(index), range(len(answer)))
    return answer.sort_index() if is_row_numbers else answer


def _certain(chosen: Ints, codes: Ints) -> Floats:
    """Return the log-odds of `codes` under which each row takes its `chosen` code for certain."""
    return np.where(codes == chosen[:, None], 0.0, -np.inf)


def _which_rows(contexts: Contexts) -> str:
    """Name some rows for a message, counting from 1."""
    first = contexts.number.min() + 1
    if len(contexts) == 1:
        return f"for row {first:,}"
    return f"for {len(contexts):,} rows from {first:,} to {contexts.number.max() + 1:,}"
