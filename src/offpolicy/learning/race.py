"""Learning from a log with ordinary features: fit the candidates, pick one, and refit it on every row."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from offpolicy.data.arrays import Floats
from offpolicy.data.decisions import Decisions, Space
from offpolicy.data.notices import Notice, listed
from offpolicy.data.pool import LocalShards, Shards, Threads
from offpolicy.data.splits import FOLDS
from offpolicy.errors import require
from offpolicy.learning import behaviour, simple
from offpolicy.learning.job import Job
from offpolicy.learning.results import Candidate, Outcome
from offpolicy.learning.search import KEPT_WIDTH, Preparation, Search, alternatives, spread
from offpolicy.learning.selection import TEMPERATURES, Held, Panel, Trial
from offpolicy.learning.settings import LINEAR
from offpolicy.models import reward
from offpolicy.models.choice import Shard, forward, shards_of
from offpolicy.models.families import Family, TreeFamily
from offpolicy.models.imitation import imitate, tune_imitation
from offpolicy.models.linear import Linear
from offpolicy.models.scorer import Blend, Scorer
from offpolicy.policies.baselines import CERTAIN, Fixed
from offpolicy.policies.label_sets import LabelSets
from offpolicy.policies.scored import Scored

TUNING_CELLS = 8_000_000
"""Rows × offers on which one setting is fitted, or judged, while tuning."""
REFIT_CELLS = 60_000_000


class Race:
    def __init__(self, job: Job) -> None:
        self.job, self.settings, self.method = job, job.settings, job.settings.method
        self.space = Space.fit(job.log, job.rows, job.log.kinds)
        self.data = self.space.decisions(job.rows, job.fold)
        self.width, self.traits = self.space.width(self.data), self.space.traits
        self.search = Search(self.data, self.space, len(job.log.loggers))
        self.folds = job.folds()
        self.best_logger = simple.best_logger(self.data)
        self._prepared: dict[tuple[str, int], Any] = {}
        require(
            self.method != "trees" or not self.data.label_sets,
            "--method trees chooses one action, not a set of labels. Use auto, crm, wcrm or dr.",
        )

    # The reward model judges every candidate, and is one itself.

    def _families(self) -> list[Family]:
        data, space, rng = self.data, self.space, self.job.rng(1)
        if self.method == "trees":
            return reward.tree_families(data, space, rng)
        families = reward.suitable_families(data, space, rng)
        if self.method == "auto":
            return families
        tables_are_cheap = self.method == "dr" and self.job.is_whole and self.width <= KEPT_WIDTH
        return families[:1] + [one for one in families if isinstance(one, TreeFamily) and tables_are_cheap]

    @cached_property
    def fits(self) -> list[reward.Fitted]:
        return reward.cross_fit(self._families(), self.data, self.space, self.job.threads, self.job.progress)

    @cached_property
    def rewards(self) -> dict[str, reward.RewardModel]:
        trees = [fit for fit in self.fits if isinstance(fit.family, TreeFamily)]
        return {"blend": reward.blend(self.fits, self.data)} | (
            {"trees": reward.blend(trees, self.data)} if trees else {}
        )

    def _thinned(self, data: Decisions) -> Decisions:
        return data[:: max(len(data) * self.width // TUNING_CELLS, 1)]

    def _once(self, what: str, fold: int, make: Callable[[], Any]) -> Any:
        if (what, fold) not in self._prepared:
            self._prepared[what, fold] = make()
        return self._prepared[what, fold]

    def _train(self, fold: int) -> Decisions:
        """The rows outside a fold; the fold -1 leaves them all."""
        return self.data[self.data.fold != fold] if fold >= 0 else self.data

    @cached_property
    def held(self) -> dict[int, list[Shard]]:
        model = self.rewards["blend"]

        def prepare(fold: int) -> list[Shard]:
            return shards_of(
                self._thinned(self.data[self.data.fold == fold]), self.width, self.traits, model.without(fold)
            )

        return dict(zip(self.folds, self.job.threads.map(prepare, self.folds), strict=True))

    @cached_property
    def panel(self) -> Panel:
        def held(shards: list[Shard]) -> Held:
            data = Decisions.join([replace(shard.data, x=None, offers=None) for shard in shards])
            predicted = np.concatenate([np.asarray(shard.predicted) for shard in shards])
            return Held(
                data.reward,
                predicted,
                data.denominator,
                data.weight,
                data.logger * (data.mixture is None and self.job.pools_loggers),
                data.unit,
            )

        return Panel({fold: held(shards) for fold, shards in self.held.items()})

    # Candidates.

    @cached_property
    def clone_strength(self) -> float:
        return tune_imitation(self.data[self.data.logger == self.best_logger], self.space)[0]

    def _clone(self, fold: int) -> Floats:
        def make() -> Floats:
            train = self._train(fold)
            return imitate(train[train.logger == self.best_logger], self.space, self.clone_strength)

        return np.asarray(self._once("clone", fold, make))

    def _start(self, method: str, fold: int) -> Floats:
        """From zero, WCRM can lock on to a bad logger; `dr` does best from its reward model."""
        if self.settings.start == "zero":
            return np.zeros(self.search.form.size)
        if self.settings.start == "logger" or method != "dr":
            return self._clone(fold)
        linear = self.fits[0].by_fold[fold % FOLDS]
        assert isinstance(linear, Linear)
        return self.search.like(linear, self.data)

    def _tuning_shards(self, method: str, fold: int) -> Shards[Shard]:
        """One reward model serves: a cross-fitted one would carry the validation rows into the policy."""

        def make() -> list[Shard]:
            model = self.rewards["blend"].without(fold) if method == "dr" else None
            return shards_of(self._thinned(self._train(fold)), self.width, self.traits, model)

        return LocalShards(self._once(f"shards {method == 'dr'}", fold, make), Threads(1))

    def _greedy(self, model: Scorer) -> Scorer:
        """A reward model as a policy's scores, on a scale at which the temperatures mean the same for all."""
        return Blend([model], [10 / spread(model, self.data, self.traits)])

    def _scorer(self, trial: Trial, fold: int) -> Scorer:
        if trial.method == "constant":
            return Linear(simple.action_ranks(self._train(fold), len(self.space.actions))[:, None])
        if trial.method == "clone":
            return self.search.form.unpack(self._clone(fold))
        if trial.method in LINEAR:
            shards, start = self._tuning_shards(trial.method, fold), self._start(trial.method, fold)
            return self.search.fit(trial.method, trial.settings, shards, start)
        return self._greedy(self.rewards[trial.method].without(fold))

    def _judge(self, trial: Trial, folds: list[int]) -> Trial:
        for fold in folds:
            if fold in trial.values:
                continue
            self.job.progress(f"Trying {trial.method}")
            scorer, passes = self._scorer(trial, fold), []
            for shard in self.held[fold]:
                if trial.method == "blend" and isinstance(scorer, Blend):
                    scores = np.asarray(shard.rewards) * scorer.weights[0]  # scored already
                else:
                    scores = scorer.scores(shard.data.x, self.traits, shard.offers)
                each = (
                    forward(scores / temperature, shard, self.traits) for temperature in trial.temperatures
                )
                passes.append([(np.exp(one.log_probability), one.expected) for one in each])
            both: Floats = np.concatenate(passes, axis=2)
            self.panel.record(trial, fold, list(both[:, 0]), list(both[:, 1]))
        return trial

    def _trial(self, method: str, settings: dict[str, Any]) -> Trial:
        given = self.settings.temperature
        return Trial(
            method,
            settings,
            (given,) if given else TEMPERATURES[:1] if method == "constant" else TEMPERATURES,
        )

    def _defaults(self, method: str) -> dict[str, Any]:
        first = {name: values[0] for name, values in alternatives(method, self.data).items()}
        divergence = {"divergence": self.settings.divergence or "guarded"} if method == "wcrm" else {}
        return first | self.settings.given(*first, "start") | divergence

    def _tune(self, method: str, rival: Trial | None) -> list[Trial]:
        """One setting at a time. Returns every trial, the best first.

        A setting that leads on the first fold must then lead by a standard error on all of them.
        """
        folds, threads = self.folds[:1], self.job.threads if rival is None else Threads(1)
        trials = [best := self._judge(self._trial(method, self._defaults(method)), folds)]
        for name, values in alternatives(method, self.data).items():
            if self.settings.given(name) or (name != "l2" and rival and self.panel.lead(best, rival)[0] < 0):
                continue
            others = [self._trial(method, best.settings | {name: value}) for value in values[1:]]
            trials += threads.map(partial(self._judge, folds=folds), others)
            challenger = self.panel.leader(others)
            gain, error = self.panel.lead(challenger, best)
            if gain > error / 2 and not (rival and self.panel.lead(challenger, rival)[0] < 0):
                best = self.panel.choose(
                    list(threads.map(partial(self._judge, folds=self.folds), [best, challenger]))
                )
        if rival is None or not self.panel.is_hopeless(best, rival):
            self._judge(best, self.folds)
        return [best, *(trial for trial in trials if trial is not best)]

    def _race(self) -> tuple[Trial, list[Trial]]:
        """The winner, and every trial."""
        panel, threads = self.panel, self.job.threads
        if self.method == "trees":
            trial = self._judge(self._trial("trees", self.rewards["trees"].describe()), self.folds)
            return trial, [trial]
        if self.method != "auto":
            trials = self._tune(self.method, None)
            return trials[0], trials
        plain = [] if self.data.label_sets else [self._trial("constant", {})]
        plain.append(self._trial("clone", {"logger": self.job.log.loggers[self.best_logger]}))
        plain += [self._trial(name, model.describe()) for name, model in self.rewards.items()]
        first = panel.leader(list(threads.map(partial(self._judge, folds=self.folds[:1]), plain)))
        hopeful = [trial for trial in plain if trial.method == "blend" or not panel.is_hopeless(trial, first)]
        rival = panel.leader(list(threads.map(partial(self._judge, folds=self.folds), hopeful)))
        methods = ["dr", "wcrm" if len(self.job.log.loggers) > 1 else "crm"]
        tuned = list(threads.map(partial(self._tune, rival=rival), methods))
        return panel.choose(plain + [trials[0] for trials in tuned]), plain + [
            t for trials in tuned for t in trials
        ]

    # The refit.

    def _all_shards(self, method: str) -> Shards[Shard]:
        job, models = self.job, None
        if method == "dr":
            model = self.rewards["blend"] if job.is_whole else reward.blend(self.fits[:1], self.data)
            models = {fold: model.without(fold) for fold in range(FOLDS)}
        preparation = Preparation(self.space, models, job.log.whole.rows)
        if job.is_whole and not job.log.pool.remote:
            return LocalShards(preparation.shards(self.data), job.threads)
        return job.log.pool.keep(partial(preparation.read, job.log.reader, job.split), job.log.pieces)

    def _refit(self, trial: Trial) -> tuple[Scorer, dict[str, float], list[Notice]]:
        """The scorer, WCRM's weights, and a word on any sampling."""
        job, data, weights = self.job, self.data, {}
        job.progress(f"Fitting {trial.method} on all training rows")
        if trial.method in LINEAR:
            shards = self._all_shards(trial.method)
            scorer: Scorer = (
                model := self.search.fit(trial.method, trial.settings, shards, self._start(trial.method, -1))
            )
            if trial.method == "wcrm":
                found = self.search.logger_weights(trial.settings, shards, model)
                weights = dict(zip(job.log.loggers.tolist(), found.tolist(), strict=True))
        elif trial.method in self.rewards:
            rewards = self.rewards[trial.method]
            widest = max(part.family.view(data[:1]).x.shape[1] for part in rewards.parts)
            if not job.is_whole and (most := REFIT_CELLS // (min(widest, 500) + 20)) > len(data):
                rows = job.log.sample(most, job.log.everything, self.settings.seed)
                data = self.space.decisions(rows, job.split.fold(rows))
            scorer = self._greedy(rewards.refit(data, job.threads))
        else:
            scorer = self._scorer(trial, -1)
        fitted = "every training row" if trial.method in LINEAR else f"{len(data):,} rows"
        message = (
            f"Models were tuned on a sample of {len(self.data):,} rows; "
            f"the policy was then fitted on {fitted}."
        )
        return scorer, weights, [] if job.is_whole else [Notice("tuned-on-sample", message)]

    def run(self) -> Outcome:
        job, space, settings = self.job, self.space, self.settings
        fixed = (
            self.method in LINEAR
            and len(settings.given("l2", "clip", "variance_penalty", "temperature")) == 4
        )
        if fixed:
            winner = self._trial(self.method, self._defaults(self.method))
            candidates = [
                Candidate(
                    self.method, winner.settings | {"temperature": winner.temperature}, None, None, True
                )
            ]
        else:
            winner, trials = self._race()
            candidates = self.panel.candidates(trials, winner, job.log.roles.sign)
            self._prepared = {key: value for key, value in self._prepared.items() if key[0] == "clone"}
        scorer, weights, notices = self._refit(winner)
        schema = job.schema(space.encoder.kinds)
        if unused := [name for name in job.log.kinds if name not in schema.features]:
            message = (
                "Left out, because hardly any value comes twice, as in an id or a timestamp: "
                f"{listed(unused)}."
            )
            notices.append(Notice("unused-features", message))
        rule: Scored | LabelSets
        if self.data.label_sets:
            rule, single = LabelSets(schema, space, scorer, winner.temperature), None
        else:
            rule = Scored(
                schema, space, scorer, winner.temperature, job.log.pieces[0].source.describes_actions
            )
            ranks = simple.action_ranks(self.data, len(space.actions))
            single = (
                f"always:{space.actions[int(ranks.argmax())]}",
                Fixed(space.actions, CERTAIN * ranks.astype(float)),
            )
        return Outcome(
            rule,
            winner.method,
            winner.settings | {"temperature": winner.temperature},
            candidates,
            folds=len(winner.values),
            behaviour=behaviour.describe(rule, job.rows, job.rng(2)),
            logger_weights=weights,
            best_action=single,
            notices=notices,
            within_offers=self.data.offers is not None,
        )
