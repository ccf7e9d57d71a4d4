"""A loop's status as one page, which loads nothing from anywhere."""

import secrets
from functools import cache

import jinja2

from offpolicy.data.durations import in_words
from offpolicy.online import wording
from offpolicy.online.status import LoopFacts
from offpolicy.serving.charts import charts_of

SHOWN_VERSIONS = 12
"""The number of latest versions in the table."""
SHOWN_ACTIONS = 30
"""The number of most taken actions in the table."""


@cache
def _template() -> jinja2.Template:
    loader = jinja2.PackageLoader("offpolicy.serving")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {
        "amount": wording.amount,
        "count": "{:,}".format,
        "percent": "{:.1%}".format,
        "duration": in_words,
        "moment": lambda iso: f"{iso[:10]} {iso[11:19]}",
    }
    return environment.get_template("status.html")


def render(status: LoopFacts, title: str) -> tuple[str, dict[str, str]]:
    """Return the page, and the headers that keep it from running other scripts or being framed."""
    nonce = secrets.token_urlsafe(16)
    low, high = status.lift_interval or (0, 0)
    html = _template().render(
        status=status,
        title=title,
        nonce=nonce,
        wording=wording,
        tone="good" if low > 0 else "bad" if high < 0 else "open",
        charts=charts_of(status),
        versions=list(status.versions.items())[-SHOWN_VERSIONS:][::-1],
        actions=list(status.actions.items())[:SHOWN_ACTIONS],
    )
    policy = (
        f"default-src 'none'; script-src 'nonce-{nonce}'; style-src 'unsafe-inline'; "
        "connect-src 'self'; img-src data:; frame-ancestors 'none'"
    )
    return html, {"Content-Security-Policy": policy, "Cache-Control": "no-store"}
