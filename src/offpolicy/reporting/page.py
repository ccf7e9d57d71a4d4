"""The HTML report, and the compact form that notebooks show."""

from collections.abc import Sequence
from datetime import date
from importlib.metadata import version
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from offpolicy.data.notices import Notice
from offpolicy.evaluation.analyses.leaderboard import RankedPolicies
from offpolicy.evaluation.results import Judgement, LogDescription
from offpolicy.learning.results import LearnSummary
from offpolicy.learning.rules import explaining
from offpolicy.policies.policy import StochasticPolicy
from offpolicy.reporting import wording
from offpolicy.reporting.standings import board_warnings
from offpolicy.reporting.summary import Summary

TEMPLATES = Environment(
    loader=PackageLoader("offpolicy.reporting"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
MOST_WARNINGS, MOST_NAMES = 50, 200


def compact(shown: Summary) -> str:
    return TEMPLATES.get_template("compact.html").render(summary=shown)


def report(
    found: Judgement | None, account: LearnSummary | None, policy: StochasticPolicy | None, command: str
) -> str:
    from offpolicy.reporting import embeddings, sections

    about = found._details.about if found else account._about if account else LogDescription()
    choices = found._details.choices if found else account._choices if account else None
    level, item = found.level if found else 0.95, about.roles.get("item")
    told = (
        None
        if choices is None
        else explaining.of_sample(choices, level, item, found._details.segmenting if found else None)
    )
    return _page(
        found._details.target if found else "the new policy",
        about,
        sections.opening(found, account),
        [*sections.who_gets_what(found, account, told), *(embeddings.of_embedding(policy) if policy else ())],
        account.warnings if account else found.warnings if found else [],
        [
            *(sections.of_judgement(found) if found else ()),
            *(sections.of_account(account) if account else ()),
        ],
        command,
        account._seed if account else found._details.seed if found else 0,
    )


def board_report(board: RankedPolicies, command: str) -> str:
    from offpolicy.reporting import sections

    details = next(iter(board.policies.values()))._judgement._details
    subject = (
        f"{len(board.policies)} policies"
        if board.best is None
        else f"{board.best}, the best of {len(board.policies)}"
    )
    opening, shown = sections.board_opening(board), list(sections.of_board(board))
    return _page(subject, details.about, opening, shown, board_warnings(board), [], command, details.seed)


def _some(names: Sequence[str]) -> str:
    more = f", and {len(names) - MOST_NAMES:,} more" if len(names) > MOST_NAMES else ""
    return ", ".join(wording.shortened(name, 200) for name in names[:MOST_NAMES]) + more


def _page(
    subject: str,
    about: LogDescription,
    opening: Sequence[object],
    for_everyone: Sequence[object],
    warnings: list[Notice],
    for_analysts: Sequence[object],
    command: str,
    seed: int,
) -> str:
    source = (
        f", on {Path(about.files[0]).name}"
        if len(about.files) == 1
        else f", on {len(about.files):,} files"
        if about.files
        else ""
    )
    facts = {
        "Files": _some(about.files),
        "Design": about.design,
        "Roles": _some([f"{role.partition(':')[0]} = {column}" for role, column in about.roles.items()]),
        "Features": _some([f"{name} ({kind})" for name, kind in about.features.items()]),
        "Seed": str(seed),
        "Version": f"offpolicy {version('offpolicy')}",
    }
    return TEMPLATES.get_template("report.html").render(
        title=f"Launch review: {wording.shortened(subject, 70)}{wording.shortened(source, 70)}",
        date=date.today().isoformat(),
        opening=opening,
        for_everyone=for_everyone,
        warnings=[notice.for_sharing() for notice in warnings[:MOST_WARNINGS]],
        more_warnings=len(warnings[MOST_WARNINGS:]),
        for_analysts=for_analysts,
        command=wording.shortened(command, 5_000),
        facts={name: text for name, text in facts.items() if text},
    )
