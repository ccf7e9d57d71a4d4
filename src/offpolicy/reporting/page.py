"""The HTML report, and the compact form that notebooks show."""

from collections.abc import Sequence
from importlib.metadata import version

from jinja2 import Environment, PackageLoader, StrictUndefined

from offpolicy.data.notices import Notice
from offpolicy.evaluation.leaderboard import Board
from offpolicy.evaluation.results import Judgement
from offpolicy.learning.results import Account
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
MOST_WARNINGS = 50


def compact(shown: Summary) -> str:
    return TEMPLATES.get_template("compact.html").render(summary=shown)


def report(
    found: Judgement | None, account: Account | None, policy: StochasticPolicy | None, command: str
) -> str:
    from offpolicy.reporting import sections

    warnings = account.warnings if account else found.warnings if found else []
    parts = [
        *(sections.of_judgement(found) if found else ()),
        *(sections.of_account(account) if account else ()),
        *(sections.of_embedding(policy) if policy else ()),
    ]
    seed = account._seed if account else found._details.seed if found else 0
    return _page(sections.opening(found, account), warnings, parts, command, seed)


def board_report(board: Board, command: str) -> str:
    from offpolicy.reporting import sections

    seed = next(iter(board.policies.values()))._judgement._details.seed
    return _page(
        sections.board_opening(board), board_warnings(board), list(sections.of_board(board)), command, seed
    )


def _page(
    opening: Sequence[object], warnings: list[Notice], sections: Sequence[object], command: str, seed: int
) -> str:
    return TEMPLATES.get_template("report.html").render(
        opening=opening,
        warnings=warnings[:MOST_WARNINGS],
        more_warnings=len(warnings[MOST_WARNINGS:]),
        sections=sections,
        command=wording.shortened(command, 5_000),
        seed=seed,
        version=version("offpolicy"),
    )
