"""A policy's choices in the form that fits the contexts: pandas for a pandas table, or else NumPy."""

import sys
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offpolicy.data.arrays import Column, Floats, Table
from offpolicy.data.ids import Vocabulary
from offpolicy.data.notices import listed
from offpolicy.errors import require
from offpolicy.policies.policy import StochasticPolicy

WHOLE_NUMBER = r"^(0|-?[1-9][0-9]{0,17})$"
"""An id that is a 64-bit integer in its usual spelling. "007" is none, since it would lose its zeros."""


def is_pandas(value: Any, class_name: str) -> bool:
    """Say whether a value is a pandas "DataFrame" or "Series", without importing pandas."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, getattr(pandas, class_name))


def action_of_each_row(chosen: Table, policy: StochasticPolicy, contexts: Any) -> Any:
    """Return each row's action, or its slate as a list: a Series for a pandas table, or else an array.

    Args:
        chosen: A table as `Predictor.tables` gives it, with one action or one slate for each row.
        policy: The policy that chose.
        contexts: The contexts, as the user passed them.
    """
    ids = chosen["action"].combine_chunks()
    # A set of labels stays text even if it holds one number, and an amount is a number already.
    if policy.space.is_enumerable and not policy.space.is_continuous:
        ids = _as_logged(ids, policy.actions)
    actions = ids.to_numpy(zero_copy_only=False, writable=True)
    if "position" in chosen.column_names:
        slate_starts = np.flatnonzero(np.diff(chosen["row"].to_numpy())) + 1
        actions = np.fromiter((slate.tolist() for slate in np.split(actions, slate_starts)), object)
    if is_pandas(contexts, "DataFrame"):
        return sys.modules["pandas"].Series(actions, index=contexts.index, name="action")
    return actions


def labelled_matrix(matrix: Floats, actions: Vocabulary, known: Vocabulary, contexts: Any) -> Any:
    """Return a matrix of probabilities as a DataFrame for a pandas table, or else as the array that it is.

    Args:
        matrix: The probabilities, with shape (rows, actions).
        actions: The action of each column.
        known: The actions that `Policy.actions` lists, by which the user tells an array's columns.
        contexts: The contexts, as the user passed them.
    """
    if is_pandas(contexts, "DataFrame"):
        pandas = sys.modules["pandas"]
        columns = pandas.Index(_as_logged(actions.names, actions).to_pylist(), name="action")
        return pandas.DataFrame(matrix, index=contexts.index, columns=columns, copy=False)
    columns = actions.find(known.names)
    is_known = np.isin(np.arange(len(actions)), columns)
    unknown = actions.names.filter(~is_known).to_pylist()
    require(
        not unknown,
        f"The columns of predict_proba's array are policy.actions, which lack {listed(unknown)}. Pass a "
        "pandas table, whose result names its columns, or use probabilities(contexts).",
    )
    is_in_order = np.array_equal(columns, np.arange(len(actions)))
    return matrix if is_in_order else np.where(columns >= 0, matrix[:, columns], 0.0)


def _as_logged(ids: Column, known: Vocabulary) -> Column:
    """Return ids as integers if they and all the known ids are whole numbers, and otherwise as they are.

    The known ids count too, so that the type does not depend on which actions happen to be chosen.
    """
    all_ids = pa.concat_arrays([known.names, ids.unique()])
    are_whole = pc.all(pc.match_substring_regex(all_ids, WHOLE_NUMBER)).as_py()
    return ids.cast(pa.int64()) if are_whole else ids
