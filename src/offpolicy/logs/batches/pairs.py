"""Features of a context and an action together, such as an upstream ranker's score."""

import numpy as np
import pyarrow.compute as pc

from offpolicy.data.arrays import Column, Ints
from offpolicy.data.cells import parse
from offpolicy.data.ids import Vocabulary


def find_actions(actions: Vocabulary, names: Column) -> Ints:
    """Each name's code, or -1. As in any header, `Free_Shipping` may stand for `free shipping`."""
    named = parse.ids(names)
    codes = actions.find(named.vocabulary.names)
    if (unknown := codes < 0).any() and len(np.unique(codes[~unknown])) < len(actions):
        folded = Vocabulary(_as_header(actions.names)).find(_as_header(named.vocabulary.names))
        codes = np.where(unknown & ~np.isin(folded, codes), folded, codes)
    return np.asarray(np.append(codes, -1)[named.codes])


def _as_header(names: Column) -> Column:
    return pc.replace_substring_regex(parse.fold(names), r"[\s_]+", "_")
