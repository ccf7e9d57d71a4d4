"""Learning from a log whose context is an item, with or without demos."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from offpolicy.data.arrays import Bools, Floats
from offpolicy.data.demos import DemoData
from offpolicy.data.ids import Ids, Sets
from offpolicy.data.notices import Notice, listed
from offpolicy.data.pool import Threads
from offpolicy.data.rows import Contexts
from offpolicy.errors import require
from offpolicy.learning import behaviour
from offpolicy.learning.job import Job
from offpolicy.learning.nce.demos_only import SHAPING, DemoFit, shown, usual_l2
from offpolicy.learning.nce.reward import Outcomes, Penalties, RewardFit, RewardTables, View, view_of_offers
from offpolicy.learning.nce.trainer import Config, Exposure, Pairs, Trained, Trainer, held_out_fit, train
from offpolicy.learning.results import Candidate, Outcome, Point, Transfer
from offpolicy.learning.selection import TEMPERATURES, Held, Panel, Trial, rounded
from offpolicy.learning.settings import NCE
from offpolicy.models.families import Scale
from offpolicy.models.scorer import softmax
from offpolicy.policies.embedding import Embedding, Tables

JUDGED_CELLS = 3_000_000
"""Rows × offers of each fold on which candidates are compared."""
BIAS_PENALTIES = (0.3, 1.0, 4.0, 16.0)
TIES = (16.0, 8.0, 4.0, 2.0, 1.0, 0.5)
"""Both on the summed loss."""
REWARD_ALPHA = 0.5
STEPS = (("tie", 8), ("tie", 1 / 8), ("alpha", 3), ("alpha", 1 / 3), ("l2", 4), ("l2", 1 / 4), ("dim", 1 / 2))
"""The factors by which the paper's objectives move a setting, each at most `MOST_STEPS` times."""
MOST_STEPS = 3


class ItemRace:
    def __init__(self, job: Job, demos: DemoData | None) -> None:
        self.job, self.settings, rows = job, job.settings, job.rows
        self.demos = None if self.settings.alpha == 1 else demos
        require(
            demos or self.settings.alpha != 0, "--alpha 0 learns from the demos alone, so it needs --demos."
        )
        assert rows.contexts.item is not None and isinstance(rows.action, Ids)
        self.items = job.log.actions.extended(job.log.reader.items)
        self.items = self.items.extended(self.demos.items) if self.demos else self.items
        self.size, self.fold, self.folds = len(self.items), job.fold, job.folds()
        self.item, self.action = rows.contexts.item.into(self.items).codes, rows.action.codes
        self.denominator = rows.propensity if rows.mixture is None else rows.mixture
        self.scale = Scale.of_rewards(rows.reward, np.array(rows.weight))
        self.trained: dict[Trial, Trained] = {}
        self.reward_models: dict[bool, tuple[Penalties, dict[int, RewardTables], float]] = {}

    def _train(self, fold: int) -> Bools:
        return np.asarray(self.fold != fold)

    # The demos.

    @cached_property
    def demo_fit(self) -> DemoFit:
        assert self.demos is not None
        demos, job = self.demos, self.job
        item, action = (self.items.translate(demos.items, codes) for codes in (demos.context, demos.action))
        return DemoFit(demos, Pairs(item, action), self.size, self.settings.seed, job.threads, job.progress)

    @cached_property
    def embedded(self) -> Trained:
        config = Config(l2=usual_l2(len(self.demo_fit.pairs)), **self.settings.given(*SHAPING))
        return self.demo_fit.fit(config, validate=config.epochs is None)

    @cached_property
    def demo_view(self) -> View:
        (tables,), pairs = self.embedded.tables, self.demo_fit.pairs
        counts = np.bincount(np.concatenate([pairs.item, pairs.action]), minlength=self.size)
        return View.of(tables.context + tables.action, counts)

    # nce-reward, which also judges the other candidates.

    @cached_property
    def offer_views(self) -> list[View]:
        offers = self.job.rows.contexts.eligible
        view = offers and view_of_offers(self.item, offers, self.size, self.job.rng(3))
        return [view] if view else []

    def _reward_fit(self, with_demos: bool, fold: int) -> RewardFit:
        rows, kept = self.job.rows, self._train(fold)
        seen = Outcomes.of(
            self.item[kept],
            self.action[kept],
            self.scale.target(rows.reward[kept]),
            rows.weight[kept],
            self.size,
        )
        return RewardFit(
            seen, [*([self.demo_view] if with_demos else []), *self.offer_views], self.size, self.scale.binary
        )

    def _fit_reward(self, fit: RewardFit, with_demos: bool, penalties: Penalties) -> RewardTables:
        return RewardTables(
            *fit.fit(penalties, self.settings.dim or 32, with_demos, self.job.rng(4)), self.scale
        )

    def _per_row(self, with_demos: bool) -> float:
        """From a penalty on the summed loss to one beside α times the mean loss, as in eq. 16."""
        return (REWARD_ALPHA if with_demos else 1) / len(self.item)

    def _given_penalties(self, with_demos: bool) -> tuple[list[float], list[float]]:
        l2, tie = (getattr(self.settings, name) for name in ("l2", "tie"))
        if self.settings.method not in ("auto", "nce-reward"):
            l2 = tie = None
        unit = self._per_row(with_demos)
        return [l2 / unit] if l2 is not None else [*BIAS_PENALTIES], [tie / unit] if tie is not None else [
            *TIES
        ]

    def _tune_reward(self, with_demos: bool) -> tuple[Penalties, dict[int, RewardTables], float]:
        """By held-out loss, which tells models apart far sooner than their policies' values do."""
        rows, fits = self.job.rows, {fold: self._reward_fit(with_demos, fold) for fold in self.folds}
        self.job.progress(f"Fitting the reward {'with' if with_demos else 'without'} demos")

        def attempt(penalties: Penalties) -> tuple[Penalties, dict[int, RewardTables], float]:
            models, loss = (
                {fold: self._fit_reward(fit, with_demos, penalties) for fold, fit in fits.items()},
                0.0,
            )
            for fold, model in models.items():
                held = ~self._train(fold)
                predicted = model.rewards(self.item[held], self.action[held, None])[:, 0]
                loss += rows.weight[held] @ self.scale.losses(predicted, rows.reward[held])
            return penalties, models, loss

        biases, ties = self._given_penalties(with_demos)
        best = min((attempt(Penalties(bias)) for bias in biases), key=lambda found: found[2])
        if len(ties) == 1:
            return attempt(replace(best[0], tie=ties[0]))
        for tie in ties:
            found = attempt(replace(best[0], tie=tie))
            if found[2] > best[2] * 1.001:
                break
            best = found if found[2] < best[2] * 0.9995 else best
        return best

    def _reward_trial(self, with_demos: bool, penalties: Penalties) -> Trial:
        unit, tie = self._per_row(with_demos), penalties.tie
        alpha = REWARD_ALPHA if with_demos else 1.0
        return self._trial(
            "nce-reward",
            {"alpha": alpha, "l2": rounded(penalties.bias * unit), "tie": tie and rounded(tie * unit)},
        )

    # The paper's two objectives.

    def _log_pairs(self, method: str) -> Pairs:
        rows = self.job.rows
        if method == "nce-likelihood":
            liked = np.where(rows.reward > np.average(rows.reward, weights=rows.weight), 1.0, -1.0)
            return Pairs(
                self.item, self.action, liked, np.array(rows.weight) if np.ptp(rows.weight) else None
            )
        shifted = (rows.reward - rows.reward.min()) / (np.ptp(rows.reward) or 1)
        most = max(100, 3 / float(np.median(self.denominator)))
        offers, inverse = rows.contexts.eligible, rows.weight * np.minimum(1 / self.denominator, most)
        if offers is None:
            exposure = Exposure.of(self.item, self.action, inverse, self.size)
        else:
            owners = offers.owners()
            exposure = Exposure.of(self.item[owners], offers.codes, rows.weight[owners], self.size)
        return Pairs(self.item, self.action, None, shifted * inverse + 1e-12, exposure)

    def _config(self, with_demos: bool) -> Config:
        rows = len(self.item)
        if not with_demos:
            return Config(l2=rounded(4 / rows)).changed(self.settings.given(*SHAPING, "l2"))
        pairs = len(self.demo_fit.pairs)
        alpha = rounded(np.clip(rows / (rows + pairs), 0.005, 0.5))
        defaults = Config(alpha=alpha, l2=usual_l2(pairs), tie=rounded(60 / pairs))
        return defaults.changed(self.settings.given(*SHAPING, "l2", "alpha", "tie"))

    def _fit_nce(self, method: str, config: Config, fold: int) -> Trained:
        rng, pairs, kept = self.job.rng(5), self._log_pairs(method), self._train(fold)
        domains = [
            *([self.demo_fit.pairs] if config.alpha < 1 else []),
            *([pairs[kept]] if config.alpha > 0 else []),
        ]
        if config.alpha == 0:
            return self.demo_fit.fit(config, validate=config.epochs is None)
        score = None if kept.all() else held_out_fit(pairs[~kept], self.size, rng)
        trainer = Trainer(self.size, domains, config, rng, self.job.threads.count)
        found = train(
            trainer, score, lambda step: self.job.progress(f"Fitting {method}, α = {config.alpha:g}: {step}")
        )
        if pairs.exposure is None:
            return found
        return replace(found, tables=[*found.tables[:-1], pairs.exposure.removed_from(found.tables[-1])])

    def _nce_trial(self, method: str, config: Config) -> Trial:
        trained = self._fit_nce(method, config, self.folds[0])
        trial = self._trial(method, shown(replace(config, epochs=trained.epochs)))
        self._judge(trial, self.folds[0], trained.tables[-1])
        self.trained[trial] = replace(trained, tables=[])
        return trial

    def _improves(self, trial: Trial, best: Trial) -> bool:
        """By validation fit. That also rewards knowing what was on offer, so for objective 2, which is
        after value, a clear difference in value comes first."""
        gain, error = self.panel.lead(trial, best)
        if trial.method == "nce-value" and abs(gain) > error:
            return gain > 0
        return self.trained[trial].fit > self.trained[best].fit + 1e-3

    def _tune_nce(self, method: str, with_demos: bool) -> list[Trial]:
        """Move each setting while that pays; `auto` tries the defaults only. The best comes first."""
        config = self._config(with_demos)
        tried = {config: (best := self._nce_trial(method, config))}
        tunes = self.settings.method != "auto" and config.alpha > 0
        first = config
        for name, factor in STEPS if tunes else ():
            moved = getattr(config, name) != getattr(first, name)
            if moved or self.settings.given(name) or (name in ("tie", "alpha") and not with_demos):
                continue
            for _ in range(MOST_STEPS):
                value = getattr(config, name) * factor
                other = config.changed({name: int(value) if name == "dim" else rounded(value)})
                if with_demos and other.alpha >= 1:
                    break
                tried[other] = self._nce_trial(method, other)
                if not self._improves(tried[other], best):
                    break
                best, config = tried[other], other
        return [best, *(trial for trial in tried.values() if trial is not best)]

    # Validation.

    def _support(self, kept: Bools) -> Sets:
        """The pairs that these rows offered or, without offers, tried."""
        offers = self.job.rows.contexts.eligible
        if offers is None:
            return Sets.from_pairs(self.size + 1, self.item[kept], self.action[kept], self.items)
        offers = offers[kept]
        return Sets.from_pairs(self.size + 1, self.item[kept][offers.owners()], offers.codes, self.items)

    def _rule(self, tables: Tables, temperature: float, support: Sets | None) -> Embedding:
        return Embedding(self.job.schema({}), self.items, tables, temperature, support)

    @cached_property
    def judged(self) -> dict[int, tuple[Any, Sets | None]]:
        """Each fold's rows and support. A catalogue too large to score in full is judged on logged pairs."""
        found = {}
        offers, everything = (
            self.job.rows.contexts.eligible,
            self.job.rows.contexts.eligible is not None
            or (self.settings.support == "all" and self.size <= 5_000),
        )
        for fold in self.folds:
            held, support = (
                np.flatnonzero(self.fold == fold),
                None if everything else self._support(self._train(fold)),
            )
            widths = np.zeros(len(held), int) if support is None else support.sizes[self.item[held]]
            widths = offers.sizes[held] if offers else np.where(widths > 0, widths, self.size)
            order = np.argsort(widths > 5_000, kind="stable")
            found[fold] = (
                np.sort(held[order[: max(np.searchsorted(np.cumsum(widths[order]), JUDGED_CELLS), 1)]]),
                support,
            )
        return found

    @cached_property
    def judge(self) -> dict[int, RewardTables]:
        return min(self.reward_models.values(), key=lambda found: found[2])[1]

    @cached_property
    def panel(self) -> Panel:
        rows, held = self.job.rows, {}
        for fold, (at, _) in self.judged.items():
            predicted = self.judge[fold].rewards(self.item[at], self.action[at, None])[:, 0]
            logger = rows.logger[at] * (rows.mixture is None and self.job.pools_loggers)
            held[fold] = Held(
                rows.reward[at], predicted, self.denominator[at], rows.weight[at], logger, rows.unit[at]
            )
        return Panel(held)

    def _trial(self, method: str, settings: dict[str, Any]) -> Trial:
        return Trial(
            method, settings, (self.settings.temperature,) if self.settings.temperature else TEMPERATURES
        )

    def _judge(self, trial: Trial, fold: int, tables: Tables) -> None:
        (at, support), offers = self.judged[fold], self.job.rows.contexts.eligible
        items, taken = self.item[at], self.action[at]
        contexts = Contexts(at, item=Ids(items, self.items), eligible=offers and offers[at])
        chances, expected = np.zeros((2, len(trial.temperatures), len(at)))
        for run in self._rule(tables, 1.0, support).choices(contexts):
            for part in run:
                rewards = self.judge[fold].rewards(items[part.rows], part.codes)
                hit = (np.arange(self.size) if part.codes is None else part.codes) == taken[part.rows, None]
                for k, temperature in enumerate(trial.temperatures):
                    shares = softmax(part.scores.astype(float) / temperature)
                    chances[k, part.rows], expected[k, part.rows] = (
                        (shares * hit).sum(axis=1),
                        (shares * rewards).sum(axis=1),
                    )
        self.panel.record(trial, fold, list(chances), list(expected))

    def _race(self) -> tuple[Trial, list[Trial]]:
        method, alpha = self.settings.method, self.settings.alpha
        sides = (
            [False] if not self.demos else [True] if alpha is not None and method != "auto" else [False, True]
        )
        if True in sides:
            _ = self.demo_view
        _ = self.offer_views
        self.reward_models = dict(zip(sides, self.job.threads.map(self._tune_reward, sides), strict=True))
        _ = self.panel
        finalists, trials = [], []
        if method in ("auto", "nce-reward") and alpha != 0:
            for side in sorted(sides, key=lambda side: self.reward_models[side][2]):
                penalties, models, _ = self.reward_models[side]
                finalists.append(trial := self._reward_trial(side, penalties))
                for fold, model in models.items():
                    self._judge(trial, fold, model.tables)
            trials += finalists
        if method != "nce-reward" or alpha == 0:
            methods = NCE[:1] if alpha == 0 else NCE[:2] if method == "auto" else [method]
            runs = [
                (name, side) for name in methods for side in (sides[::-1] if method != "auto" else sides[-1:])
            ]
            threads = self.job.threads if self.size < 50_000 else Threads(1)
            for tuned in threads.map(lambda run: self._tune_nce(*run), runs):
                finalists.append(tuned[0])
                trials += tuned
        return self._choose(finalists), trials

    def _choose(self, finalists: list[Trial]) -> Trial:
        """The first, unless another beats it clearly: the paper's objectives are tried on one fold only."""
        margins = [
            gain - 2 * error for gain, error in (self.panel.lead(trial, finalists[0]) for trial in finalists)
        ]
        return finalists[int(np.argmax(margins))]

    def _transfer(self, winner: Trial, trials: list[Trial]) -> Transfer | None:
        """Within the winner's method, each side's first trial is its best."""
        firsts = {
            trial.settings["alpha"] < 1: trial for trial in reversed(trials) if trial.method == winner.method
        }
        if len(firsts) < 2:
            firsts = {trial.settings["alpha"] < 1: trial for trial in reversed(trials)}
        if len(firsts) < 2:
            return None
        best, sign = self.panel.leader(trials), self.job.log.roles.sign
        values = (sign * self.panel.value(firsts[side], best) for side in (True, False))
        return Transfer(
            next(values),
            next(values),
            *self.panel.lead(firsts[True], firsts[False]),
            winner.settings["alpha"] < 1,
        )

    def _refit(self, trial: Trial) -> tuple[Tables, dict[str, Floats], list[Point]]:
        with_demos = trial.settings["alpha"] < 1
        if trial.method == "nce-reward":
            tables = self._fit_reward(
                self._reward_fit(with_demos, -1), with_demos, self.reward_models[with_demos][0]
            ).tables
            vectors = {"demos": self.embedded.tables[0].context} if with_demos else {}
            return tables, vectors | {"log": tables.action}, self.embedded.curve if with_demos else []
        each = self._fit_nce(trial.method, Config(**trial.settings), -1).tables
        names = [*(["demos"] if with_demos else []), *(["log"] if trial.settings["alpha"] > 0 else [])]
        curve = self.trained[trial].curve if trial in self.trained else []
        return each[-1], {name: tables.context for name, tables in zip(names, each, strict=True)}, curve

    def run(self) -> Outcome:
        job, settings, transfer = self.job, self.settings, None
        needed = ("l2", "epochs", "temperature", *(("alpha", "tie") if self.demos else ()))
        if settings.method in NCE[:2] and len(settings.given(*needed)) == len(needed):
            winner = self._trial(settings.method, shown(self._config(self.demos is not None)))
            candidates = [
                Candidate(
                    winner.method, winner.settings | {"temperature": winner.temperature}, None, None, True
                )
            ]
        else:
            winner, trials = self._race()
            candidates, transfer = (
                self.panel.candidates(trials, winner, job.log.roles.sign),
                self._transfer(winner, trials),
            )
        tables, vectors, curve = self._refit(winner)
        support = self._support(self._train(-1)) if settings.support == "logged" else None
        mean = float(np.average(job.rows.reward, weights=job.rows.weight))
        rule = replace(self._rule(tables, winner.temperature, support), vectors=vectors, mean_reward=mean)
        return Outcome(
            rule,
            winner.method,
            winner.settings | {"temperature": winner.temperature},
            candidates,
            folds=len(winner.values),
            behaviour=behaviour.describe(rule, job.rows, job.rng(2)),
            curve=curve,
            transfer=transfer,
            notices=self._notices(winner),
            within_offers=job.rows.contexts.eligible is not None,
        )

    def _notices(self, winner: Trial) -> list[Notice]:
        log, notices = self.job.log, []
        if winner.method == "nce-reward" and 0 < (self.settings.alpha or 0) < 1:
            message = (
                "--alpha had no effect on nce-reward, which fits the demos first and the log after them. "
                "Use --tie to say how closely it must follow the demos."
            )
            notices.append(Notice("unused-options", message))
        if ignored := [*log.kinds, *(["--action-features"] if log.action_features is not None else [])]:
            message = (
                f"An embedding policy looks at the item alone, and ignores {listed(ignored)}. To learn from "
                f'features instead, leave out --item and list "{log.roles.columns["item"]}" in --features.'
            )
            notices.append(Notice("ignored-features", message))
        if self.demos and (log.actions.find(self.demos.items.names) < 0).all():
            message = (
                "The demos and the log share no id, so nothing can transfer. Check that both spell ids alike."
            )
            notices.append(Notice("no-shared-ids", message))
        if not self.job.is_whole:
            notices.append(
                Notice("tuned-on-sample", f"The policy was learned from a sample of {len(self.item):,} rows.")
            )
        return notices
