"""Keep a spreadsheet from running text as a formula, and recognise what a failed formula leaves behind."""

import numpy as np
import pyarrow.compute as pc

from offpolicy.data.arrays import Bools, Column

FORMULA = r"'*[=+\-@\t\r]"
"""The start of text that a spreadsheet runs as a formula, after any apostrophes."""
ERROR = (
    r"^(#(DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!|SPILL!|CALC!|ERROR!|WERT!|BEZUG!|ZAHL!|VALEUR!|¡\w+!)"
    r"|#{6,}|Err:\d{3})$"
)
"""A spreadsheet's result for a formula that failed. `#N/A` is not one: it means "missing"."""
LOST_DIGITS = r"^\d[.,]\d+[eE]\+(1[1-9]|[2-9]\d)$"
"""A long id that a spreadsheet took for a number and rounded, as in 1.23457E+17."""


def guard(texts: Column) -> Column:
    """Put an apostrophe before text that a spreadsheet would run. Plain numbers need none."""
    is_number = pc.match_substring_regex(texts, r"^-[\d.]+(e[-+]?\d+)?$")
    return pc.if_else(is_number, texts, pc.replace_substring_regex(texts, f"^({FORMULA})", r"'\1"))


def unguard(texts: Column) -> Column:
    """Take off the apostrophes that `guard` put on."""
    if not pc.any(pc.starts_with(texts, "'")).as_py():
        return texts
    return pc.replace_substring_regex(texts, f"^'({FORMULA})", r"\1")


def matches(texts: Column, pattern: str) -> Bools:
    """Say which cells match a pattern. An empty cell does not."""
    is_match = pc.match_substring_regex(texts, pattern).fill_null(False)
    return np.asarray(is_match.to_numpy(zero_copy_only=False))
