"""Features of a context and an action together, such as an upstream ranker's score."""

import numpy as np
import pyarrow.compute as pc

from offpolicy.data.arrays import Column, Ints
from offpolicy.data.cells import parse
from offpolicy.data.ids import Vocabulary


def find_actions(actions: Vocabulary, names: Column) -> Ints:
    """Return the code of the action that each name stands for, or -1.

    The names may come from headers, so `Free_Shipping` stands for `free shipping` unless another name is
    spelled exactly so.
    """
    named = parse.ids(names)
    codes = actions.find(named.vocabulary.names)
    is_unknown = codes < 0
    if is_unknown.any() and len(np.unique(codes[~is_unknown])) < len(actions):
        loose_codes = Vocabulary(_as_header(actions.names)).find(_as_header(named.vocabulary.names))
        codes = np.where(is_unknown & ~np.isin(loose_codes, codes), loose_codes, codes)
    return np.asarray(np.append(codes, -1)[named.codes])


def _as_header(names: Column) -> Column:
    """Fold the letter case of some names, and write each run of spaces or underscores as one underscore."""
    return pc.replace_substring_regex(parse.fold(names), r"[\s_]+", "_")
