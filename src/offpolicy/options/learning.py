"""The options of `learn`: what to fit and how to test it, and the learners' settings."""

from dataclasses import dataclass
from typing import Annotated, Literal

from offpolicy.options.declare import Option, Panel, Range, check_options

Support = Literal["logged", "all"]
Divergence = Literal["guarded", "self-normalized", "unclipped", "empirical"]
SearchStart = Literal["zero", "logger"]
NceLoss = Literal["ranking", "binary"]
TableSharing = Literal["shared", "separate"]

METHOD_HELP = (
    "What to fit. auto tries every method that suits the log, and keeps the best on validation rows. "
    "crm is a linear policy, by counterfactual risk minimisation. "
    "wcrm is the same with a weight for each logger. "
    "dr is a linear policy on a doubly robust objective. "
    "trees takes the best action under boosted trees. "
    "rules is a small decision tree that a person can read. "
    "The others are embeddings, for a log with an item column: "
    "nce-likelihood is fitted to the likelihood of actions and rewards, "
    "nce-value to a bound on the policy's value, "
    "and nce-reward takes the best item under a reward model. "
    "For demos alone, auto is nce-blend, an embedding that is blended with counts."
)
"""The help of `--method`. The names that it accepts come from the registry of learners."""


@dataclass(frozen=True)
class LearningOptions:
    """What `learn` fits, and how it holds rows out to test that."""

    method: Annotated[str, Option(METHOD_HELP, "M")] = "auto"
    test: Annotated[
        float | None,
        Option(
            "The share of the rows that is held out for the verdict. With 0, every row is learned from and "
            "there is no verdict. Default: 0.2, or a third for slates.",
            "SHARE",
            within=Range(
                0,
                1,
                excludes_high=True,
                refusal="is a share of the rows, at least 0 and under 1, not {value}.",
            ),
        ),
    ] = None
    progressive: Annotated[
        bool,
        Option(
            "Use progressive validation, for a scarce log: judge each fifth of the rows but the first by a "
            "policy learned from the fifths before it, and then learn from them all. The verdict is on the "
            "procedure, and the work is about four times as much.",
            panel=Panel.EVALUATION,
        ),
    ] = False
    support: Annotated[
        Support,
        Option(
            "The items that an embedding may propose after an item: logged for those that the log showed "
            "after it, or all.",
            "logged|all",
            Panel.SEQUENCES,
        ),
    ] = "logged"

    def __post_init__(self) -> None:
        check_options(self)


@dataclass(frozen=True)
class GivenSettings:
    """The learners' settings as the user gave them. None leaves one to tuning or to its default."""

    l2: Annotated[
        float | None,
        Option(
            "The penalty on squared weights, beside a mean loss, for linear policies and embeddings. "
            "Default: tuned.",
            "X",
            Panel.LINEAR,
            within=Range(0, 1e6),
        ),
    ] = None
    clip: Annotated[
        float | None,
        Option(
            "The largest importance weight in the objective of crm, wcrm and dr. Default: tuned.",
            "X",
            Panel.LINEAR,
            within=Range(1e-6),
        ),
    ] = None
    variance_penalty: Annotated[
        float | None,
        Option(
            "The number of standard errors that crm, wcrm and dr subtract from the estimated value. "
            "Default: tuned.",
            "X",
            Panel.LINEAR,
            within=Range(0, 1e6),
        ),
    ] = None
    divergence: Annotated[
        Divergence | None,
        Option(
            "How wcrm estimates each logger's divergence from the policy, which sets its weight: empirical, "
            "self-normalized, unclipped (self-normalized with an unclipped mean weight, as in the paper), or "
            "guarded (the larger of the first two). Default: guarded.",
            "D",
            Panel.LINEAR,
        ),
    ] = None
    start: Annotated[
        SearchStart | None,
        Option(
            "Where the search of crm, wcrm and dr begins: zero for all weights 0, or logger for an imitation "
            "of the best logger. Default: the logger; for dr, its linear reward model.",
            "zero|logger",
            Panel.LINEAR,
        ),
    ] = None
    temperature: Annotated[
        float | None,
        Option(
            "The temperature of the policy's softmax. 1 is the policy as it was fitted, and 0.01 is all but "
            "greedy. Default: tuned.",
            "X",
            Panel.LINEAR,
            within=Range(1e-6, 1e6),
        ),
    ] = None
    depth: Annotated[
        int | None,
        Option(
            "The depth of the tree for the method rules: the most questions asked of a row. Default: 3.",
            "N",
            Panel.LINEAR,
            within=Range(1, 6),
        ),
    ] = None
    dim: Annotated[
        int | None,
        Option(
            "The length of an item's vector. Default: 32, which tuning may change; 64 for nce-blend.",
            "N",
            Panel.EMBEDDING,
            within=Range(1, 4096),
        ),
    ] = None
    negatives: Annotated[
        int | None,
        Option(
            "The number of noise items for each pair. Default: 30, which tuning may change.",
            "N",
            Panel.EMBEDDING,
            within=Range(1, 10_000),
        ),
    ] = None
    alpha: Annotated[
        float | None,
        Option(
            "The weight of the log's objective against that of the demos. 1 is the log alone, and 0 the "
            "demos alone. Default: tuned.",
            "X",
            Panel.EMBEDDING,
            within=Range(0, 1),
        ),
    ] = None
    tie: Annotated[
        float | None,
        Option(
            "The penalty on the distance between an item's vector for the demos and its vector for the log. "
            "Default: tuned.",
            "X",
            Panel.EMBEDDING,
            within=Range(0, 1e6),
        ),
    ] = None
    epochs: Annotated[
        int | None,
        Option(
            "The exact number of passes over the pairs. Default: stop early, by the fit to held-out pairs.",
            "N",
            Panel.EMBEDDING,
            within=Range(1, 1e6),
        ),
    ] = None
    nce_loss: Annotated[
        NceLoss | None,
        Option(
            "The loss of noise-contrastive estimation: ranking, a softmax over the true item and its noise "
            "items, or binary, the paper's logistic loss. Default: ranking.",
            "L",
            Panel.EMBEDDING,
        ),
    ] = None
    tables: Annotated[
        TableSharing | None,
        Option(
            "Whether an item has separate vectors as a context and as an action, or one that is shared, as "
            "in the paper. Default: separate.",
            "T",
            Panel.EMBEDDING,
        ),
    ] = None
    memory: Annotated[
        int | None,
        Option(
            "The number of earlier items that an embedding looks at. Default: tuned; for nce-likelihood and "
            "nce-value, 10 if the log has a history, and otherwise 0.",
            "N",
            Panel.SEQUENCES,
            within=Range(0, 100),
        ),
    ] = None

    def __post_init__(self) -> None:
        check_options(self)
