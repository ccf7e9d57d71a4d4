"""Numbers as people and spreadsheets write them: with separators, a currency, a per cent sign, or as yes."""

from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offpolicy.data.arrays import Bools, Column, Floats

Mark = Literal[".", ","] | None
"""The decimal mark; None where nothing settles it."""

NO_NUMBER = ["na", "n/a", "#n/a", "nan", "nat", "null", "none", "-", "?", "\\n"]
"""Spellings of "missing" in a column of numbers. In a column of ids they are ids."""
TRUTH = {"true": "1", "false": "0", "yes": "1", "no": "0"}
SHORT_TRUTH = ({"t": "1", "f": "0"}, {"y": "1", "n": "0"})
"""These count only in a column that holds nothing else."""
CURRENCY = r"(?:[a-z]{1,2}\$|\p{Sc}|usd|eur|gbp|chf|jpy|cad|aud|inr|sek|nok|dkk|kr\.?|zł)"
SPACE = r"[ \x{a0}\x{202f}]"
POINT = r"\d*\.\d+(e[-+]?\d+)?|[1-9]\d{0,2}(,\d{3})+(\.\d+)?|[1-9]\d?(,\d\d)+,\d{3}(\.\d+)?"
COMMA = r"\d*,\d+(e[-+]?\d+)?|[1-9]\d{0,2}(\.\d{3})+(,\d+)?"
"""What reads with each decimal mark. `1.234` and `1,234` read with both."""


def _like(cells: Column, pattern: str) -> Bools:
    found = pc.match_substring_regex(cells, f"^[-+]?({pattern})$")
    return np.asarray(found.fill_null(False).to_numpy(zero_copy_only=False))


def are_amounts(cells: Column) -> Bools:
    """Say which cells hold a currency, and otherwise only what numbers are written with."""
    digits = rf"(?:[-+\d.,'’()]|{SPACE})*"
    return _like(cells, f"(?i){digits}{CURRENCY}{digits}")


def currencies(cells: Column) -> frozenset[str]:
    """Return the signs and codes, in lower case, of the cells that are amounts of money."""
    cells = cells.filter(pc.match_substring_regex(cells, r"\d[^-+\d.,]|[^-+\d.,] ?[-+(\d]|^-[^\d.]"))
    if not len(cells):  # the full pattern takes longer to compile than a small file takes to read
        return frozenset()
    priced = pc.utf8_lower(cells.filter(are_amounts(cells)))
    priced = priced.filter(pc.match_substring_regex(priced, r"\d|-"))
    signs = pc.extract_regex(priced, f"(?P<sign>{CURRENCY})").drop_null().field("sign")
    return frozenset(signs.unique().to_pylist())


def _bare(cells: Column) -> Column:
    """In lower case, with a plain sign and no currency. Amounts in several currencies keep theirs."""
    cells = pc.replace_substring(pc.utf8_lower(pc.utf8_normalize(cells, "NFKC")), "\N{MINUS SIGN}", "-")
    if len(currencies(cells)) == 1:
        cells = pc.replace_substring_regex(cells, f"^{CURRENCY}{SPACE}*-$|^-{SPACE}*{CURRENCY}$", "0")
        cells = pc.replace_substring_regex(cells, f"^([-+(]?){CURRENCY}{SPACE}*", r"\1")
        cells = pc.replace_substring_regex(cells, rf"{SPACE}*{CURRENCY}(\)?)$", r"\1")
    cells = pc.replace_substring_regex(cells, r"^\((\d[^()]*)\)$", r"-\1")
    return pc.replace_substring_regex(cells, rf"(?:{SPACE}|['’])(\d{{3}})", r"\1")


def _without_percent(cells: Column) -> Column:
    return pc.replace_substring_regex(cells, rf"(\d){SPACE}?%$", r"\1")


def marks_shown(cells: Column) -> set[Mark]:
    """Those that some cell can be read with, and not with the other."""
    cells = _without_percent(_bare(cells))
    return _shown(_like(cells, POINT), _like(cells, COMMA))


def _shown(point: Bools, comma: Bools) -> set[Mark]:
    only: dict[Mark, Bools] = {".": point & ~comma, ",": comma & ~point}
    return {mark for mark, cells in only.items() if cells.any()}


def reads_two_ways(cells: Column) -> Bools:
    cells = _without_percent(_bare(cells))
    return np.asarray(_like(cells, POINT) & _like(cells, COMMA))


def _truth(cells: Column) -> Column:
    said = cells.filter(pc.invert(pc.is_in(cells, pa.array(NO_NUMBER))))
    words = dict(TRUTH)
    for letters in SHORT_TRUTH:
        if pc.all(pc.is_in(said, pa.array(list(letters)))).as_py():
            words |= letters
    return pc.coalesce(pa.array(list(words.values())).take(pc.index_in(cells, pa.array(list(words)))), cells)


def read(cells: Column, usual: Mark) -> tuple[Floats, Bools]:
    """The value of each distinct cell of one column, and which are no number.

    `1.234` follows the column's other cells or, where they do not settle it, the file's `usual` mark.
    """
    written = _truth(_bare(cells))
    cells = _without_percent(written)
    point, comma = _like(cells, POINT), _like(cells, COMMA)
    shown = _shown(point, comma)
    mark = usual if not shown else shown.pop() if len(shown) == 1 else None
    doubtful = point & comma & (mark is None)
    with_comma = pc.replace_substring(pc.replace_substring(cells, ".", ""), ",", ".")
    with_point = pc.if_else(point, pc.replace_substring(cells, ",", ""), cells)
    plain = pc.if_else(comma & (~point | (mark == ",")), with_comma, with_point)
    readable = _like(plain, r"(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity") & ~doubtful
    values = np.asarray(pc.if_else(readable, plain, None).cast(pa.float64()).to_numpy(zero_copy_only=False))
    missing = np.asarray(pc.is_in(cells, pa.array(NO_NUMBER)).to_numpy(zero_copy_only=False))
    return np.where(_like(written, ".*%"), values / 100, values), ~(readable | missing)
