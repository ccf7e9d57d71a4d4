"""A policy's choices in the form of the table that was given."""

import sys
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offpolicy.data.arrays import Table
from offpolicy.data.ids import Vocabulary

WHOLE_NUMBER = r"^(0|-?[1-9][0-9]{0,17})$"


def one_for_each_row(picks: Table, known: Vocabulary, contexts: Any) -> Any:
    """Return each row's action, or its slate as a list: a Series for a pandas table, or else an array."""
    actions = picks["action"].combine_chunks()
    if pa.types.is_string(actions.type):
        names = pa.concat_arrays([known.names, actions.unique()])
        if pc.all(pc.match_substring_regex(names, WHOLE_NUMBER)).as_py():
            actions = actions.cast(pa.int64())
    chosen = actions.to_numpy(zero_copy_only=False)
    if "position" in picks.column_names:
        slates = np.split(chosen, np.flatnonzero(np.diff(picks["row"].to_numpy())) + 1)
        chosen = np.fromiter((slate.tolist() for slate in slates), object)
    pandas = sys.modules.get("pandas")
    if pandas is not None and isinstance(contexts, pandas.DataFrame):
        return pandas.Series(chosen, contexts.index, name="action")
    return chosen
