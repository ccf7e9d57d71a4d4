"""What `evaluate` does with demos: measure how well a policy ranks the items that people chose next."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from offpolicy.api.embeddings import scorer_of
from offpolicy.api.policy import Policy, load
from offpolicy.api.reading import as_demos
from offpolicy.api.shown import Shown, TableLayout
from offpolicy.data.arrays import Bools
from offpolicy.data.notices import Notice
from offpolicy.data.seeds import Stream
from offpolicy.data.sources.listing import are_paths
from offpolicy.errors import require
from offpolicy.evaluation.analyses import ranking
from offpolicy.logs.batches.interactions import Interactions
from offpolicy.options.declare import as_arguments, flag_of
from offpolicy.options.docstrings import inherits_attributes
from offpolicy.options.judging import EvaluationOptions
from offpolicy.policies.embedding import EmbeddingScorer
from offpolicy.reporting import summary

MORE_QUESTIONS = 4
"""An evaluation asks about this many times as many events as `learn` can afford to."""
MOSTLY_UNKNOWN = 0.5
"""The share of the answers that the policy must not know for a warning."""


@inherits_attributes
@dataclass(frozen=True, repr=False)
class Ranking(Shown, ranking.RankedEvents):
    """The result of `evaluate` on demos: a policy's hit rate and NDCG at 10, beside plain counting."""

    _tables: ClassVar = {
        "ranking": TableLayout(("hit_rate", "hit_rate_interval", "ndcg", "ndcg_interval"), "model")
    }

    def _summary(self) -> summary.Summary:
        return summary.Summary(summary.ranking_parts(self), self.warnings)

    def to_pandas(self) -> Any:
        """Return the figures as a table.

        Returns:
            A pandas DataFrame indexed by the models' names. An interval is two columns, such as `ndcg_low`
            and `ndcg_high`.
        """
        return self._frame("ranking")


def evaluate_on_demos(
    demos: Any, policy: Any, options: EvaluationOptions, seed: int, for_logs: Mapping[str, Any]
) -> Ranking:
    """Measure a policy's ranking of the events that come after those it learned from.

    Args:
        demos: Anything that `read_demos` takes, or `Demos`.
        policy: An embedding policy, or its file.
        options: The options of `evaluate`. Any but the level is refused, as it is about a verdict.
        seed: The seed of the sample of events.
        for_logs: The other arguments of `evaluate` by name, which are refused unless they are None.
    """
    level = options.level
    usual = as_arguments(EvaluationOptions(level=level))
    changed = {
        name: value for name, value in as_arguments(options).items() if value not in (usual[name], [], ())
    }
    for name, value in (changed | dict(for_logs)).items():
        what = "A log" if name == "log" else flag_of(name)
        require(value is None, f"{what} does not go with --demos, which have no rewards and get no verdict.")
    require(
        isinstance(policy, Policy) or are_paths(policy), "With --demos, name a policy file with --policy."
    )
    stored = (policy if isinstance(policy, Policy) else load(policy))._saved
    scorer = scorer_of(stored.policy, "--demos")
    interactions = as_demos(demos)._interactions

    is_asked = interactions.place >= 0
    if scorer.training is not None:
        is_asked = scorer.training.sketch.later_events(interactions)
        require(is_asked.any(), "The policy learned from these very demos. Evaluate it on later ones.")
    most = MORE_QUESTIONS * ranking.affordable_questions(len(scorer.items))
    rng = Stream.RANKED_EVENTS.generator(abs(seed))
    questions = ranking.Questions.of(interactions, is_asked, scorer.items, most, rng)
    require(len(questions), "These demos have no new event with another before it, so nothing can be ranked.")

    notices = _notices(scorer, interactions, is_asked)
    unknown_share = float((questions.answers < 0).mean())
    if unknown_share > MOSTLY_UNKNOWN:
        message = (
            f"The policy has never met the item of {unknown_share:.0%} of these events, which count as "
            "misses. Check that the ids are spelled alike, or learn again."
        )
        notices.append(Notice("unknown-items", message))
    return Ranking(ranking.measure(stored.policy, questions, level), len(questions), level, notices)


def _notices(scorer: EmbeddingScorer, interactions: Interactions, is_asked: Bools) -> list[Notice]:
    """Warn if the events were learned from, or if the policy kept nothing by which to tell."""
    if scorer.training is None:
        message = (
            "This policy keeps no counts of its demos. So it is not compared with counting, and you must "
            "make sure yourself that it did not learn from these events."
        )
        return [Notice("no-counts", message)]
    if scorer.training.sketch.recognises(interactions, is_asked):
        message = "The policy learned from most of these events, so its figures flatter it. Use later ones."
        return [Notice("learned-from-these-demos", message)]
    return []
