"""Check that contexts still look like those that a policy learned from, and say how they do not."""

import numpy as np
import scipy

from offpolicy.data.arrays import Column, Floats
from offpolicy.data.cells import parse
from offpolicy.data.ids import Sets, Vocabulary
from offpolicy.data.notices import listed
from offpolicy.logs.batches.rows import Contexts
from offpolicy.models.encoding import paired
from offpolicy.models.encoding.dates import PART
from offpolicy.models.encoding.levels import Levels
from offpolicy.models.encoding.rows import Encoding

SAMPLE_ROWS = 2_000
"""About how many rows of a batch are looked at."""
MANY_ROWS = 100
"""The fewest rows from which a column is called wholly empty, or wholly shrunk."""
SIGNIFICANCE = 1e-2
"""The probability of so many new values, had nothing changed, below which they are reported."""
FAR = 6.0
"""The number of standard deviations from the old mean beyond which a median is reported."""
SHRUNK = 0.05
"""The share of the old mean that every value must be under to be reported, as when cents become dollars."""


class _Change:
    """How a feature has changed.

    Attributes:
        description: The rest of a sentence whose subject is the feature.
        is_emptied: Whether the change is that its cells are empty.
    """

    def __init__(self, description: str, is_emptied: bool = False) -> None:
        self.description = description
        self.is_emptied = is_emptied


EMPTIED = _Change("is mostly empty, which it was not when the policy learned.", is_emptied=True)
"""The change of a feature that used to be filled."""


def unknown_eligible(eligible: Sets | None, known: Vocabulary, are_scored: bool) -> dict[str, str]:
    """Return a message, under the key "eligible actions", if some eligible actions are unknown to the policy.

    With `are_scored` the policy can score an unknown action, so only a row with nothing else is reported.
    """
    if eligible is None:
        return {}
    is_unknown = eligible.into(known).codes < 0
    if not is_unknown.any():
        return {}
    unknown_counts = np.bincount(eligible.owners(), is_unknown, len(eligible.sizes))
    some_row_is_guessed = ((unknown_counts == eligible.sizes) & (eligible.sizes > 0)).any()
    if some_row_is_guessed:
        effect = "Some rows offer nothing else, so the choice there is a guess"
    elif are_scored:
        return {}
    else:
        effect = "It chooses among the others"
    names = eligible.vocabulary.names.take(np.unique(eligible.codes[is_unknown])).to_pylist()
    examples = listed(known.names[:4].to_pylist(), 3)
    return {
        "eligible actions": f"The policy does not know the eligible {listed(names, 3)}. {effect}. "
        f"Write eligible actions as a|b|c, spelled as it knows them: {examples}."
    }


def changed_features(encoding: Encoding, contexts: Contexts) -> dict[str, str]:
    """Return a message for each column that is unlike what the encoding was fitted on.

    Of a date, only its age and its being empty count, since the date itself is bound to move on.
    """
    stride = max(len(contexts) // SAMPLE_ROWS, 1)
    messages = {}
    for name, change in _changes(encoding, contexts[::stride]).items():
        if change is None:
            continue
        column, _, date_part = name.partition(PART)
        if change.is_emptied or not date_part:
            subject = f'"{column}"'
        elif date_part == "age":
            subject = f'The age of "{column}", in days,'
        else:
            continue
        messages[column] = (
            f"{subject} {change.description} Check that it still means what it did, or learn again."
        )
    return messages


def _changes(encoding: Encoding, contexts: Contexts) -> dict[str, _Change | None]:
    """Compare each number, part of a date, category and per-action feature with what it was in training."""
    encoder = encoding.encoder
    features = encoder.with_date_parts(encoding.features(contexts))
    changes = {}
    for index, name in enumerate(encoder.numbers):
        had_gaps = index in encoder.gaps
        changes[name] = _change_in_number(
            features[name], encoder.centre[index], encoder.scale[index], had_gaps
        )
    for levels in encoder.levels:
        if PART not in levels.name:
            changes[levels.name] = _change_in_levels(levels, features[levels.name])
    pairs = encoding.pair_encoder
    for index, name in enumerate(pairs.names):
        _, _, values = paired.entries(features[name], encoding.actions)
        if not len(values):
            values = np.full(len(contexts), np.nan)
        changes[name] = _change_in_number(
            values, pairs.centre[index], pairs.scale[index], index in pairs.gaps
        )
    return changes


def _change_in_number(values: Floats, centre: float, scale: float, had_gaps: bool) -> _Change | None:
    """Compare a number with its old mean and standard deviation, and with whether it was ever empty."""
    known = values[~np.isnan(values)]
    is_all_gone = not len(known) and len(values) >= MANY_ROWS
    if is_all_gone or (not had_gaps and 2 * len(known) < len(values)):
        return EMPTIED
    if not len(known):
        return None
    median = float(np.median(known))
    has_shrunk = len(known) >= MANY_ROWS and 0 < np.abs(known).max() < SHRUNK * abs(centre)
    has_moved = len(known) > 2 and abs(median - centre) > FAR * scale
    if has_shrunk or has_moved:
        return _Change(f"is typically {median:.4g}, and was {centre:.4g} when the policy learned.")
    return None


def _change_in_levels(levels: Levels, column: Column) -> _Change | None:
    """Look for a vector of another length, or for significantly fewer known levels than in training."""
    is_category = levels.kind == "category"
    sizes = np.ones(len(column), int) if is_category else parse.sizes_of(column)
    if levels.kind == "vector":
        lengths = np.unique(sizes[sizes > 0])
        is_named_by_position = len(lengths) == 1 and column.flatten().field("name")[0].as_py() == "0"
        if is_named_by_position and lengths[0] != len(levels.names):
            return _Change(f"has {lengths[0]} numbers, and had {len(levels.names)} when the policy learned.")
    entry_count = int(sizes.sum())
    if not entry_count:
        return EMPTIED if len(column) >= MANY_ROWS else None
    known_rows, _, _ = levels.encode(column)
    if not _are_too_few(len(known_rows), entry_count, levels.coverage):
        return None
    if column.null_count == len(column):
        return EMPTIED
    names = column.drop_null() if is_category else column.flatten().field("name")
    new = names.filter(levels.find(names) < 0).unique().to_pylist()
    return _Change(f"mostly holds values that the policy never saw, such as {listed(new[:3])}.")


def _are_too_few(known: int, total: int, coverage: float) -> bool:
    """Say whether under half of the expected share of entries is known, and a binomial test agrees."""
    could_all_be_new = (1 - coverage) ** total > SIGNIFICANCE  # settles most small cases without SciPy
    if known >= total * coverage / 2 or could_all_be_new:
        return False
    return not scipy.special.bdtr(known, total, coverage) > SIGNIFICANCE
