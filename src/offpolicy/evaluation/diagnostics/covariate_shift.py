"""Whether loggers that ran at the same time saw the same kind of contexts."""

import numpy as np

from offpolicy.data.arrays import Bools, Floats
from offpolicy.data.cells.parse import Kinds
from offpolicy.data.hashing import mix
from offpolicy.data.notices import Notice, listed
from offpolicy.evaluation.diagnostics.columns import LEAST_SIDE, SURE, encoded, named, one_of_each
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.design.design import Design

CONTEXTS_DIFFER = "contexts-differ"
COMPARED_LOGGERS = 20
"""The commonest. The cost grows with them, and rarer ones have too few rows to show anything."""
NOTABLE_GAP = 0.2
"""In standard deviations: a small effect, by Cohen's convention."""


def different_contexts(rows: Rows, kinds: Kinds, design: Design) -> list[Notice]:
    """Warn of features whose mean differs between the loggers of a stratum."""
    if not design.cells.pools_loggers or not (kinds or rows.contexts.item):
        return []
    rows = rows[
        one_of_each(rows, (mix(keys) ^ mix(rows.logger, 1) for keys in (rows.unit, *rows.units.values())))
    ]
    sizes = np.bincount(rows.logger)
    rows, x, sources = encoded(rows, kinds)
    stratum, flagged = design.cells.stratum[rows.cell], np.zeros(len(sources), bool)
    for code in np.argsort(-sizes)[:COMPARED_LOGGERS]:
        own = rows.logger == code
        contrast = own - (np.bincount(stratum, own) / np.bincount(stratum).clip(min=1))[stratum]
        if (size := contrast @ contrast) >= LEAST_SIDE / 2:
            least = max(NOTABLE_GAP, SURE / np.sqrt(size)) * x.std(axis=0, dtype=float)
            flagged |= (np.abs(contrast @ x) / size > least + 1e-6) & ~_due_to_actions(x, own, rows)
    message = (
        f"The loggers saw different contexts ({listed(named(flagged, sources))}), so each lift comes from "
        "that logger's own rows, where an easier audience cannot pass for one."
    )
    return [Notice(CONTEXTS_DIFFER, message)] if flagged.any() else []


def _due_to_actions(x: Floats, own: Bools, rows: Rows) -> Bools:
    """Mark the columns that describe the chosen action, and so differ between loggers on the same traffic.

    Their gap, unlike a context's, closes once a logger's rows are reweighted to the mixture of all loggers.
    """
    if rows.mixture is None:
        return np.zeros(x.shape[1], bool)
    ours, usual = x[own], x.mean(axis=0, dtype=float)
    reweighted = np.average(ours, axis=0, weights=(rows.mixture / rows.propensity)[own])
    return np.asarray(np.abs(reweighted - usual) < np.abs(ours.mean(axis=0, dtype=float) - usual) / 2)
