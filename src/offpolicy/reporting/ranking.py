"""Put a recommender's ranking figures into words and a table."""

from collections.abc import Mapping

from offpolicy.evaluation.analyses.ranking import RankedEvents, RankingQuality

NAMES = {"policy": "the policy", "neighbours": "items that come together", "popularity": "the most popular"}
"""What a reader is told that each model is."""
NO_VERDICT = "This says how well it foretells what people chose, not what showing it would earn."
ALIGNMENT = "lrrrr"


def _span(interval: tuple[float, float] | None, style: str) -> str:
    return "" if interval is None else f"{interval[0]:{style}} to {interval[1]:{style}}"


def header(level: float) -> list[str]:
    """Return the titles of the table's columns."""
    interval = f"{100 * level:g}% interval"
    return ["top 10 by", "hit rate", interval, "NDCG", interval]


def rows(ranking: Mapping[str, RankingQuality]) -> list[list[str]]:
    """Return a row of the table for each model."""
    return [
        [
            NAMES[name],
            f"{quality.hit_rate:.1%}",
            _span(quality.hit_rate_interval, ".1%"),
            f"{quality.ndcg:.3f}",
            _span(quality.ndcg_interval, ".3f"),
        ]
        for name, quality in ranking.items()
    ]


def headline(measured: RankedEvents) -> str:
    """Say how often the policy's list held the right item, beside plain counting."""
    ranking = measured.ranking
    hit_rate = ranking["policy"].hit_rate
    text = f"In {measured.events:,} later events, the item was in its top 10 {hit_rate:.0%} of the time"
    if "neighbours" in ranking:
        text += (
            f", against {ranking['neighbours'].hit_rate:.0%} by counting which items come together and "
            f"{ranking['popularity'].hit_rate:.0%} for the most popular"
        )
    return f"{text}. {NO_VERDICT}"
