"""Whether contexts still look like those that a policy learned from."""

import numpy as np
import scipy

from offpolicy.data.arrays import Column, Floats
from offpolicy.data.cells import parse
from offpolicy.data.ids import Sets, Vocabulary
from offpolicy.data.notices import listed
from offpolicy.logs.batches.rows import Contexts
from offpolicy.models.encoding.dates import PART
from offpolicy.models.encoding.features import Levels
from offpolicy.models.encoding.paired import entries
from offpolicy.models.encoding.rows import Encoding

Findings = dict[str, str]
"""A sentence for each column."""
SAMPLE_ROWS = 2_000
MANY_ROWS = 100
CHANCE = 1e-2
"""Of so many new values, had nothing changed."""
FAR = 6.0
"""Standard deviations from the old mean."""
SHRUNK = 0.05
"""Of the old mean, as when cents become dollars."""
EMPTY = "is mostly empty, which it was not when the policy learned."


def unknown_offers(eligible: Sets | None, known: Vocabulary, are_scored: bool) -> Findings:
    """With `are_scored`, an unknown action is ordinary, and only a row of nothing else is found."""
    if eligible is None or not (unknown := eligible.into(known).codes < 0).any():
        return {}
    guessed = (np.bincount(eligible.owners(), unknown, len(eligible.sizes)) == eligible.sizes) & (
        eligible.sizes > 0
    )
    if are_scored and not guessed.any():
        return {}
    names = eligible.vocabulary.names.take(np.unique(eligible.codes[unknown])).to_pylist()
    effect = (
        "Some rows offer nothing else, so the choice there is a guess"
        if guessed.any()
        else "It chooses among the others"
    )
    return {
        "offers": f"The policy does not know the eligible {listed(names, 3)}. {effect}. "
        f"Write offers as a|b|c, spelled as it knows them: {listed(known.names[:4].to_pylist(), 3)}."
    }


def changed_features(encoding: Encoding, contexts: Contexts) -> Findings:
    contexts, encoder = contexts[:: max(len(contexts) // SAMPLE_ROWS, 1)], encoding.encoder
    features, problems = encoder.with_parts(encoding.features(contexts)), {}
    for k, name in enumerate(encoder.numbers):
        problems[name] = _of_numbers(features[name], encoder.centre[k], encoder.scale[k], k in encoder.gaps)
    for levels in encoder.levels:
        if PART not in levels.name:
            problems[levels.name] = _of_levels(levels, features[levels.name])
    paired = encoding.pair_encoder
    for k, name in enumerate(paired.names):
        values = entries(features[name], encoding.actions)[2]
        values = values if len(values) else np.full(len(contexts), np.nan)
        problems[name] = _of_numbers(values, paired.centre[k], paired.scale[k], k in paired.gaps)
    found: Findings = {}
    for name, problem in problems.items():
        column, _, part = name.partition(PART)
        if problem and (part in ("", "age") or problem == EMPTY):
            subject = f'The age of "{column}", in days,' if part and problem != EMPTY else f'"{column}"'
            found[column] = f"{subject} {problem} Check that it still means what it did, or learn again."
    return found


def _of_numbers(values: Floats, centre: float, scale: float, had_gaps: bool) -> str | None:
    known = values[~np.isnan(values)]
    all_gone = not len(known) and len(values) >= MANY_ROWS
    if all_gone or (not had_gaps and 2 * len(known) < len(values)):
        return EMPTY
    if not len(known):
        return None
    middle = float(np.median(known))
    shrunk = len(known) >= MANY_ROWS and 0 < np.abs(known).max() < SHRUNK * abs(centre)
    if shrunk or (abs(middle - centre) > FAR * scale and len(known) > 2):
        return f"is typically {middle:.4g}, and was {centre:.4g} when the policy learned."
    return None


def _of_levels(levels: Levels, column: Column) -> str | None:
    is_category = levels.kind == "category"
    sizes = np.ones(len(column), int) if is_category else parse.sizes_of(column)
    if levels.kind == "vector" and len(lengths := np.unique(sizes[sizes > 0])) == 1:
        by_position = column.flatten().field("name")[0].as_py() == "0"
        if by_position and lengths[0] != len(levels.names):
            return f"has {lengths[0]} numbers, and had {len(levels.names)} when the policy learned."
    if not (total := int(sizes.sum())):
        return EMPTY if len(column) >= MANY_ROWS else None
    known = len(levels.encode(column)[0])
    is_usual = known >= total * levels.coverage / 2 or (1 - levels.coverage) ** total > CHANCE
    if is_usual or scipy.special.bdtr(known, total, levels.coverage) > CHANCE:
        return None
    if column.null_count == len(column):
        return EMPTY
    names = column.drop_null() if is_category else column.flatten().field("name")
    new = names.filter(levels.find(names) < 0).unique().to_pylist()
    return f"mostly holds values that the policy never saw, such as {listed(new[:3])}."
