"""Time zones as exports write them: an offset, a name such as Europe/Oslo, or an abbreviation."""

import re
from functools import cache

OFFSET = re.compile(r"(?:UTC|GMT)? ?(?P<sign>[-+])(?P<hours>\d\d?):?(?P<minutes>\d\d)?( ?[(\[]?[A-Z].*)?")
"""An offset such as +01:00 or GMT-5, perhaps followed by the zone's name."""
HOURS_AHEAD = {
    "": 0,
    "Z": 0,
    "UTC": 0,
    "GMT": 0,
    "WET": 0,
    "WEST": 1,
    "CET": 1,
    "CEST": 2,
    "EET": 2,
    "EEST": 3,
    "MSK": 3,
    "HKT": 8,
    "SGT": 8,
    "JST": 9,
    "KST": 9,
    "AEST": 10,
    "AEDT": 11,
    "NZST": 12,
    "NZDT": 13,
    "EDT": -4,
    "EST": -5,
    "CDT": -5,
    "MDT": -6,
    "MST": -7,
    "PDT": -7,
    "PST": -8,
}
"""The abbreviations that are taken to mean one offset. BST, IST and CST each commonly mean several."""


def seconds_ahead(zone: str) -> int | None:
    """Return how far a zone with a fixed offset is ahead of UTC, or None for any other text."""
    zone = zone.upper().removeprefix("(").removesuffix(")")
    if offset := OFFSET.fullmatch(zone):
        seconds = 3600 * int(offset["hours"]) + 60 * int(offset["minutes"] or 0)
        return seconds if offset["sign"] == "+" else -seconds
    return 3600 * HOURS_AHEAD[zone] if zone in HOURS_AHEAD else None


@cache
def _places() -> set[str]:
    """Return the names of the zones that are places, from the system's time zone database."""
    import zoneinfo

    return {name for name in zoneinfo.available_timezones() if "/" in name}


def is_place(zone: str) -> bool:
    """Say whether the text names a zone by its place, as Europe/Oslo does."""
    return zone in _places()


def is_known(zone: str) -> bool:
    """Say whether the text names just one zone."""
    return seconds_ahead(zone) is not None or is_place(zone)
