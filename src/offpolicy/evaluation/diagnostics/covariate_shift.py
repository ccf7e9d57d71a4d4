"""Check for covariate shift: whether loggers that ran at the same time saw different kinds of contexts."""

import numpy as np

from offpolicy.data.arrays import Bools, Floats
from offpolicy.data.cells.kinds import Kinds
from offpolicy.data.hashing import mix
from offpolicy.data.notices import Notice, listed
from offpolicy.evaluation.diagnostics.columns import (
    COLUMN_Z,
    MIN_GROUP_ROWS,
    feature_matrix,
    flagged_features,
    one_row_per_key,
)
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.design.design import Design

CONTEXTS_DIFFER = "contexts-differ"
"""The code of the warning."""
TESTED_LOGGERS = 20
"""This many of the most common loggers are tested. Rarer ones cost time, and have too few rows to tell."""
MIN_EFFECT_SIZE = 0.2
"""The smallest gap in a feature's mean that counts, in standard deviations: Cohen's small effect."""


def covariate_shift(rows: Rows, kinds: Kinds, design: Design) -> list[Notice]:
    """Warn of features whose mean differs between the loggers of a stratum, in a sample of rows."""
    if not design.cells.pools_loggers or not (kinds or rows.contexts.item):
        return []
    # A unit's rows have similar contexts, so each unit counts only once for each logger.
    unit_and_logger = (mix(keys) ^ mix(rows.logger, 1) for keys in (rows.unit, *rows.units.values()))
    rows = rows[one_row_per_key(rows, unit_and_logger)]
    common_loggers = np.argsort(-np.bincount(rows.logger))[:TESTED_LOGGERS]
    rows, features, column_features = feature_matrix(rows, kinds)
    stratum = design.cells.stratum[rows.cell]

    flagged = np.zeros(len(column_features), bool)
    for code in common_loggers:
        # Regress each column on whether a row is this logger's, with an intercept for each stratum.
        is_logger = rows.logger == code
        stratum_share = np.bincount(stratum, is_logger) / np.bincount(stratum).clip(min=1)
        indicator = is_logger - stratum_share[stratum]
        information = indicator @ indicator
        if information < MIN_GROUP_ROWS / 2:
            continue
        gap = np.abs(indicator @ features) / information
        min_gap = max(MIN_EFFECT_SIZE, COLUMN_Z / np.sqrt(information)) * features.std(axis=0, dtype=float)
        flagged |= (gap > min_gap + 1e-6) & ~_describes_action(features, is_logger, rows)
    if not flagged.any():
        return []
    message = (
        f"The loggers saw different contexts ({listed(flagged_features(flagged, column_features))}). So each "
        "lift comes from that logger's own rows, where easier traffic cannot be mistaken for a better policy."
    )
    return [Notice(CONTEXTS_DIFFER, message)]


def _describes_action(features: Floats, is_logger: Bools, rows: Rows) -> Bools:
    """Mark the columns that describe the chosen action, and so differ between loggers on the same traffic.

    Their gap, unlike a context's, closes once a logger's rows are reweighted to the mixture of all loggers.
    """
    if rows.mixture is None:
        return np.zeros(features.shape[1], bool)
    logger_features = features[is_logger]
    overall_mean = features.mean(axis=0, dtype=float)
    plain_mean = logger_features.mean(axis=0, dtype=float)
    reweighted_mean = np.average(logger_features, axis=0, weights=(rows.mixture / rows.propensity)[is_logger])
    return np.asarray(np.abs(reweighted_mean - overall_mean) < np.abs(plain_mean - overall_mean) / 2)
