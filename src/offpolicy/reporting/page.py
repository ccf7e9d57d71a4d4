"""Render the HTML report, and the compact form that notebooks show."""

from collections.abc import Sequence
from datetime import date
from importlib.metadata import version
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from offpolicy.data.notices import Notice
from offpolicy.evaluation.analyses.leaderboard import RankedPolicies
from offpolicy.evaluation.results import EvaluationResult, LogDescription
from offpolicy.evaluation.targets import PolicyTarget
from offpolicy.learning.results import LearnSummary
from offpolicy.policies.policy import StochasticPolicy
from offpolicy.reporting import wording
from offpolicy.reporting.standings import board_warnings, lead_evaluation
from offpolicy.reporting.summary import Summary, untested

TEMPLATES = Environment(
    loader=PackageLoader("offpolicy.reporting"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
MOST_WARNINGS = 50
MOST_NAMES = 200
"""The most files, roles or features that the foot of the page lists."""


def compact(shown: Summary) -> str:
    """Render a summary as a piece of HTML, for a notebook."""
    return TEMPLATES.get_template("compact.html").render(summary=shown)


def report(
    evaluation: EvaluationResult | None,
    learned: LearnSummary | None,
    policy: StochasticPolicy | None,
    command: str,
) -> str:
    """Render the report of `evaluate` or `learn` as one page.

    Args:
        evaluation: The policy's evaluation, or None if it was learned with no test.
        learned: How the policy was learned, or None for a report of `evaluate`.
        policy: The learned policy, or None for the evaluation's own. An embedding gets sections of its own.
        command: The command or call that makes this page again.
    """
    from offpolicy.reporting import analysts_part, embeddings, sections, who_gets_what

    if evaluation is not None:
        details = evaluation._details
        subject, about, seed, warnings = (
            wording.subject_of(evaluation),
            details.about,
            details.seed,
            evaluation.warnings,
        )
    else:
        assert learned is not None
        subject, about = "the new policy", learned._about
    if learned is not None:
        seed, warnings = learned._seed, learned.warnings

    if evaluation is not None:
        opening = sections.opening(evaluation)
        for_everyone = [who_gets_what.of_evaluation(evaluation), *sections.review_sections(evaluation)]
        for_analysts = list(analysts_part.evaluation_sections(evaluation))
    else:
        assert learned is not None
        opening = [*untested(learned)]
        for_everyone = list(who_gets_what.of_untested(learned._choices))
        for_analysts = []
    policy = policy or _evaluated_policy(evaluation)
    if policy is not None:
        for_everyone += embeddings.embedding_sections(policy, about)
    if learned is not None:
        for_analysts += analysts_part.learning_sections(learned)
    return _render(
        subject=subject,
        about=about,
        opening=opening,
        for_everyone=for_everyone,
        warnings=warnings,
        for_analysts=for_analysts,
        command=command,
        seed=seed,
    )


def _evaluated_policy(evaluation: EvaluationResult | None) -> StochasticPolicy | None:
    """Return the policy of an evaluation, if it is at hand and is one that this library runs."""
    breakdown = evaluation._details.breakdown if evaluation else None
    return breakdown.target.policy if breakdown and isinstance(breakdown.target, PolicyTarget) else None


def board_report(board: RankedPolicies, command: str) -> str:
    """Render the report of `compare` as one page."""
    from offpolicy.reporting import analysts_part, sections

    lead = lead_evaluation(board)
    details = lead._details
    count = len(board.policies)
    return _render(
        subject="1 policy" if count == 1 else f"{count} policies",
        about=details.about,
        opening=sections.board_opening(board),
        for_everyone=list(sections.board_sections(board)),
        warnings=board_warnings(board),
        for_analysts=list(analysts_part.evaluation_sections(lead)),
        command=command,
        seed=details.seed,
    )


def _listed(names: Sequence[str]) -> str:
    more = f", and {len(names) - MOST_NAMES:,} more" if len(names) > MOST_NAMES else ""
    return ", ".join(wording.shortened(name, 200) for name in names[:MOST_NAMES]) + more


def _title(subject: str, files: Sequence[str]) -> str:
    source = ""
    if len(files) == 1:
        source = f", on {Path(files[0]).name}"
    elif files:
        source = f", on {len(files):,} files"
    return f"Launch review: {wording.shortened(subject, 70)}{wording.shortened(source, 70)}"


def _render(
    *,
    subject: str,
    about: LogDescription,
    opening: Sequence[object],
    for_everyone: Sequence[object],
    warnings: list[Notice],
    for_analysts: Sequence[object],
    command: str,
    seed: int,
) -> str:
    """Fill the report's template. Warnings are shown without any cell that could be a person's own."""
    facts = {
        "Files": _listed(about.files),
        "Design": about.design,
        "Roles": _listed([f"{role.partition(':')[0]} = {column}" for role, column in about.roles.items()]),
        "Features": _listed([f"{name} ({kind})" for name, kind in about.features.items()]),
        "Seed": str(seed),
        "Version": f"offpolicy {version('offpolicy')}",
    }
    return TEMPLATES.get_template("report.html").render(
        title=_title(subject, about.files),
        date=date.today().isoformat(),
        opening=opening,
        for_everyone=for_everyone,
        warnings=[notice.for_sharing() for notice in warnings[:MOST_WARNINGS]],
        more_warnings=len(warnings[MOST_WARNINGS:]),
        for_analysts=for_analysts,
        command=wording.shortened(command, 5_000),
        facts={name: text for name, text in facts.items() if text},
    )
