"""Refuse input that can only be seen to be ambiguous once all of it has been read."""

from collections.abc import Collection, Mapping, Sequence

from offpolicy.data.cells import parse
from offpolicy.data.ids import Vocabulary
from offpolicy.data.inspection.profiles import Profile
from offpolicy.data.notices import Notice, listed
from offpolicy.data.sources.base import Source
from offpolicy.errors import InputError, require

LARGE_CATALOGUE = 100
"""The number of ids beyond which some may differ only in letter case by coincidence."""
COINCIDENT_SHARE = 0.05
"""The share of such a catalogue's ids that may do so."""


def check_letter_case(ids: Vocabulary, where: str) -> list[Notice]:
    """Refuse ids that differ only in letter case, or warn of a few such in a large catalogue.

    `where` opens the message, and names the file and the column.
    """
    twins = parse.case_twins(ids.names)
    if not len(twins):
        return []
    first, second = twins[:2].to_pylist()
    difference = "letter case" if first.lower() == second.lower() else "a final dot"
    fact = f"{where}: {listed([first, second])} differ only in {difference}."
    advice = "If they are the same, spell them alike. If not, pass --case-sensitive."
    may_be_coincidence = len(ids) > LARGE_CATALOGUE and len(twins) <= COINCIDENT_SHARE * len(ids)
    require(may_be_coincidence, f"{fact}\n{advice}")
    return [Notice("case-twins", f"{fact} {len(twins):,} such ids count as different. {advice}")]


def refuse_currencies(currencies: Collection[str], where: str, advice: str) -> None:
    """Refuse a column of amounts that is written in several currencies."""
    require(
        len(currencies) <= 1,
        f"{where}: it holds amounts in {listed(sorted(currencies))}, and not in one currency.\n{advice}",
    )


def refuse_unclear_features(profiles: Mapping[str, Profile], sources: Sequence[Source]) -> None:
    """Refuse measurements that would silently become a category, from which nothing could be learned."""
    for name, profile in profiles.items():
        where = f'{sources[0].name}, column "{name}"'
        otherwise = f"If it is a category, pass `--categorical {name}`."
        if profile.is_varied:
            refuse_currencies(profile.currencies, where, f"Convert them to one. {otherwise}")
            require(not profile.order.doubt, f"{where}: {profile.order.doubt} {otherwise}")
        if profile.is_spoiled and profile.first_word:
            file, place, word = profile.first_word
            source = next(source for source in sources if source.name == file)
            raise InputError(
                f'{source.where(place)}, column "{name}": "{word}" is a word among {profile.nearly}.\n'
                f"Empty such cells if they mean that the value is missing. {otherwise}"
            )
