"""Numbers as people and spreadsheets write them: with separators, a currency, a per cent sign, or as yes."""

from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offpolicy.data.arrays import Bools, Column, Floats
from offpolicy.data.cells.formulas import matches

Mark = Literal[".", ","] | None
"""The decimal mark; None where nothing settles it."""

NO_NUMBER = ["na", "n/a", "#n/a", "nan", "nat", "null", "none", "-", "?", "\\n"]
"""The spellings of "missing" in a column of numbers. In a column of ids they are ids."""
TRUTH = {"true": "1", "false": "0", "yes": "1", "no": "0"}
"""The words for yes and no, with the numbers that they stand for."""
SHORT_TRUTH = ({"t": "1", "f": "0"}, {"y": "1", "n": "0"})
"""The pairs of letters for yes and no. A pair counts only in a column that holds nothing else."""
CURRENCY = r"(?:[a-z]{1,2}\$|\p{Sc}|usd|eur|gbp|chf|jpy|cad|aud|inr|sek|nok|dkk|kr\.?|zł)"
"""A currency's sign or code, in lower case."""
SPACE = r"[ \x{a0}\x{202f}]"
"""A space, which may be a no-break one."""
POINT = r"\d*\.\d+(e[-+]?\d+)?|[1-9]\d{0,2}(,\d{3})+(\.\d+)?|[1-9]\d?(,\d\d)+,\d{3}(\.\d+)?"
"""A number whose decimal mark is a point, as in 1,234.5 or the Indian 1,23,456."""
COMMA = r"\d*,\d+(e[-+]?\d+)?|[1-9]\d{0,2}(\.\d{3})+(,\d+)?"
"""A number whose decimal mark is a comma, as in 1.234,5. `1.234` and `1,234` match `POINT` as well."""


def _is_spelled(cells: Column, pattern: str) -> Bools:
    """Say which cells consist of this pattern, after an optional sign."""
    return matches(cells, f"^[-+]?({pattern})$")


def are_amounts(cells: Column) -> Bools:
    """Say which cells hold a currency, and otherwise only what numbers are written with."""
    digits = rf"(?:[-+\d.,'’()]|{SPACE})*"
    return _is_spelled(cells, f"(?i){digits}{CURRENCY}{digits}")


def currencies(cells: Column) -> frozenset[str]:
    """Return the signs and codes, in lower case, of the cells that are amounts of money."""
    # First keep only the cells that have something other than a digit or a mark beside their number.
    cells = cells.filter(pc.match_substring_regex(cells, r"\d[^-+\d.,]|[^-+\d.,] ?[-+(\d]|^-[^\d.]"))
    if not len(cells):  # the full pattern takes longer to compile than a small file takes to read
        return frozenset()
    priced = pc.utf8_lower(cells.filter(are_amounts(cells)))
    priced = priced.filter(pc.match_substring_regex(priced, r"\d|-"))
    signs = pc.extract_regex(priced, f"(?P<sign>{CURRENCY})").drop_null().field("sign")
    return frozenset(signs.unique().to_pylist())


def _normalised(cells: Column) -> Column:
    """Reduce cells to lower case, a plain sign, and no spaces or apostrophes between thousands.

    An accountant's (5) becomes -5, and "$ -" becomes 0. The currency is removed only if the cells have just
    one, so that amounts in several are never read as comparable numbers.
    """
    cells = pc.replace_substring(pc.utf8_lower(pc.utf8_normalize(cells, "NFKC")), "\N{MINUS SIGN}", "-")
    if len(currencies(cells)) == 1:
        cells = pc.replace_substring_regex(cells, f"^{CURRENCY}{SPACE}*-$|^-{SPACE}*{CURRENCY}$", "0")
        cells = pc.replace_substring_regex(cells, f"^([-+(]?){CURRENCY}{SPACE}*", r"\1")
        cells = pc.replace_substring_regex(cells, rf"{SPACE}*{CURRENCY}(\)?)$", r"\1")
    cells = pc.replace_substring_regex(cells, r"^\((\d[^()]*)\)$", r"-\1")
    return pc.replace_substring_regex(cells, rf"(?:{SPACE}|['’])(\d{{3}})", r"\1")


def _without_percent(cells: Column) -> Column:
    """Remove the per cent sign from each number that ends in one."""
    return pc.replace_substring_regex(cells, rf"(\d){SPACE}?%$", r"\1")


def marks_shown(cells: Column) -> set[Mark]:
    """Return the decimal marks that the cells show: those with which alone some cell can be read."""
    cells = _without_percent(_normalised(cells))
    return _shown(_is_spelled(cells, POINT), _is_spelled(cells, COMMA))


def _shown(fits_point: Bools, fits_comma: Bools) -> set[Mark]:
    """Return the decimal marks that some cell needs, given which cells can be read with each."""
    marks: set[Mark] = set()
    if (fits_point & ~fits_comma).any():
        marks.add(".")
    if (fits_comma & ~fits_point).any():
        marks.add(",")
    return marks


def _column_mark(fits_point: Bools, fits_comma: Bools, usual: Mark) -> Mark:
    """Return the decimal mark that a column shows: `usual` if it shows none, and None if it shows both."""
    marks = _shown(fits_point, fits_comma)
    if not marks:
        return usual
    return marks.pop() if len(marks) == 1 else None


def reads_two_ways(cells: Column) -> Bools:
    """Say which cells, such as 1.234, could have either a decimal mark or a thousands separator."""
    cells = _without_percent(_normalised(cells))
    return np.asarray(_is_spelled(cells, POINT) & _is_spelled(cells, COMMA))


def _yes_and_no_as_digits(cells: Column) -> Column:
    """Replace the words for yes and no by "1" and "0", and leave other cells alone."""
    filled = cells.filter(pc.invert(pc.is_in(cells, pa.array(NO_NUMBER))))
    digit_of = dict(TRUTH)
    for letters in SHORT_TRUTH:
        if pc.all(pc.is_in(filled, pa.array(list(letters)))).as_py():
            digit_of |= letters
    places = pc.index_in(cells, pa.array(list(digit_of)))
    return pc.coalesce(pa.array(list(digit_of.values())).take(places), cells)


def read(cells: Column, usual: Mark) -> tuple[Floats, Bools]:
    """Read the distinct cells of one column as numbers.

    Args:
        cells: The cells, as trimmed text.
        usual: The file's decimal mark. `1.234` follows it, unless the column's other cells show a mark.

    Returns:
        The values, with NaN for a cell that is missing or is no number; and which cells are no number.
    """
    written = _yes_and_no_as_digits(_normalised(cells))
    cells = _without_percent(written)
    fits_point = _is_spelled(cells, POINT)
    fits_comma = _is_spelled(cells, COMMA)
    mark = _column_mark(fits_point, fits_comma, usual)
    is_ambiguous = fits_point & fits_comma & (mark is None)

    if_comma = pc.replace_substring(pc.replace_substring(cells, ".", ""), ",", ".")
    if_point = pc.if_else(fits_point, pc.replace_substring(cells, ",", ""), cells)
    uses_comma = fits_comma & (~fits_point | (mark == ","))
    plain = pc.if_else(uses_comma, if_comma, if_point)

    is_number = _is_spelled(plain, r"(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity") & ~is_ambiguous
    values = np.asarray(pc.if_else(is_number, plain, None).cast(pa.float64()).to_numpy(zero_copy_only=False))
    values = np.where(_is_spelled(written, ".*%"), values / 100, values)
    is_missing = np.asarray(pc.is_in(cells, pa.array(NO_NUMBER)).to_numpy(zero_copy_only=False))
    return values, ~(is_number | is_missing)
