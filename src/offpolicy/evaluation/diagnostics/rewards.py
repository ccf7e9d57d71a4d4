"""Check that a log's rewards vary in enough rows to tell policies apart."""

from offpolicy.data.notices import Notice
from offpolicy.evaluation.sums import Sums


def few_rewards(sums: Sums, min_rows: int) -> list[Notice]:
    """Warn if fewer than `min_rows` rows have an unusual reward, such as a click."""
    if sums.unusual_rows >= min_rows:
        return []
    message = (
        f"Only {sums.unusual_rows} rows differ from the most common reward, so only a very large lift could "
        "be detected. Log more rows, or use a more frequent outcome."
    )
    return [Notice("few-rewards", message)]
