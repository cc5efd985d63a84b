"""Choosing features, tree size and rounds by quick trial runs on held-out rows."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hgb.binning.binarize import MAX_BINS
from hgb.binning.features import Number
from hgb.io.formats.arrays import is_sparse
from hgb.metrics.metric_registry import choose_metrics, loss_first
from hgb.params import Settings
from hgb.training.auto import presets
from hgb.training.auto.effort import EFFORTS, WIDE_FEATURES, held_out_fraction
from hgb.training.auto.view_selection import Candidate, select, views_of
from hgb.training.ensembles.seed_averaging import SeedAverage
from hgb.training.feature_engineering import column_search, pair_search
from hgb.training.feature_engineering.joint_fitting import FITTERS
from hgb.training.feature_engineering.pipeline import FeaturePipeline
from hgb.training.fit_context import FitContext
from hgb.training.loop import OutOfTime, TrainResult, has_separate_outputs, run_rounds
from hgb.training.metric_evaluation import gathered_labels, gathered_scores
from hgb.training.validation.validation_limits import holds_out_one_class
from hgb.training.validation.validation_split import train_masks

SCREENING_ROWS = 12_000
RICH_STEPS = (
    15  # a trial whose rounds times its rate come to more has found much to learn, and finer trees may learn more
)
ROUNDS_WORK = 3e10  # a fit that would take more gets a higher rate
GUARD_WORK = 5e7  # cells that the plain trial visits before it may be given up
GUARD_ROUNDS = 250  # in which it must be able to catch up; more than the plain 100, as it has fewer rows
MARGIN = 0.005  # by which a change must win if it gains less from the final run's lower rate and averaging
COARSE_ROWS, COARSE_BINS = 20_000, 63  # searching bins takes a smaller table's time, and it has no use for many
HIGHEST_RATE = 0.1  # up to which the rate may rise to pay for more models
VIEW_GAIN = 0.002  # that repays doing so
STEP_FACTOR = 1.1
FAST_UP = 1.3
LEAF_ROWS = 150  # that take as long as a leaf's search for a split
_JOINT_SETTINGS = {"projections": {"colsample_bynode": 0.35, "number_pairs": None, "fine_columns": None}}

_TREND_ROUNDS = 10


@dataclass(frozen=True)
class Trial:
    params: dict[str, Any]
    ensemble: SeedAverage
    result: TrainResult
    candidate: Candidate


def _less(loss: float, margin: float) -> float:
    return loss - margin * abs(loss)


class TrialSearch:
    def __init__(self, context: FitContext) -> None:
        self._context = context
        self._train_set = train_set = context.train_set
        self._user_params = user_params = context.user_params
        self._state = context.state
        self._effort, self._thorough = EFFORTS[user_params["preset"]], user_params["preset"] == "best"
        self._fraction = user_params.get("validation_fraction", held_out_fraction(train_set.bins.rows))
        folds = self._effort.folds_for(train_set, self._fraction)
        self._masks: list[Any] = train_masks(train_set, user_params.get("random_state", 0), self._fraction, folds)
        self._races = train_set.bins.cells < self._effort.race_cells
        self._candidates: list[Candidate] = []
        self.best: Trial | None = None

    def _try(self, margin: float = 0.0, **changes: Any) -> bool:
        """Keep the changes if they lower the held-out loss by the fraction `margin`. The user's values stay."""
        assert self.best
        changes = {name: value for name, value in changes.items() if name not in self._user_params}
        if not changes or not self._has_time():
            return False
        trial = self._run(self.best.params | changes)
        better = trial.result.best < _less(self.best.result.best, margin)
        if better:
            self.best = trial
        return better

    def _has_time(self) -> bool:
        return not self._state.stopped and not self._state.cuts_short(0.25)

    def _check_time(self) -> None:
        self._state.check_spent(0.3)

    def _run(self, params: dict[str, Any], is_hopeless: Any = None, **fixed: Any) -> Trial:
        final = Settings(**params)
        rate = min(max(3 * final.learning_rate, self._effort.trial_rate), max(final.learning_rate, 0.3))
        rate = final.learning_rate if final.dropout_rate else rate
        own = {
            "learning_rate": rate,
            "n_estimators": round(np.clip(150 / rate, 400, 1200)),
            "early_stopping_rounds": 25 if final.dropout_rate else self._effort.patience,
        }
        own |= {
            "metric": loss_first(final.metric, self._train_set.loss),
            "output_rates": self._user_params.get("output_rates"),
        }
        ensemble = SeedAverage(
            self._context.pipeline,
            replace(final, **own | fixed),
            self._context.pool,
            self._masks,
            False,
            self._check_time,
        )
        scores = np.zeros(0)

        def keep_scores() -> None:
            nonlocal scores
            scores = gathered_scores(ensemble.measured_rows())

        on_best = keep_scores if self._mixes(params) else lambda: None
        result = run_rounds(ensemble, self._state, is_hopeless=is_hopeless, on_best=on_best)
        candidate = Candidate(params, result.rounds * ensemble.settings.learning_rate, scores)
        if scores.size:
            self._candidates.append(candidate)
        return Trial(params, ensemble, result, candidate)

    def _mixes(self, params: dict[str, Any], anyway: bool = False) -> bool:
        """Whether the final models may have the settings of different trials."""
        train_set, settings = self._train_set, Settings(**params)
        is_bound = train_set.init_model or "views" in self._user_params or settings.dropout_rate
        return (self._races or anyway) and not (is_bound or has_separate_outputs(train_set, settings))

    def choose(self, params: dict[str, Any]) -> dict[str, Any]:
        """`params` with the features and the size of trees that do best, and the number of rounds and of models."""
        if holds_out_one_class(self._train_set):
            return (
                params
                | presets.plain_settings(self._train_set, self._user_params)
                | presets.plain_length(self._user_params)
            )
        self._compare(params | self._coarse_bins(), all_rows=True)
        if self.best is None:
            return params | presets.plain_length(self._user_params)
        return self._shared(self.best) | self._output_rates() | self._final_models()

    def _coarse_bins(self) -> dict[str, Any]:
        """Only a view can lower the bins of a table that is binned already."""
        train_set = self._train_set
        columns = [feature.column for feature in train_set.features if type(feature) is Number]
        is_chosen = {"max_bins", "max_cuts", "fine_columns", "views"} & {*self._user_params} or train_set.init_model
        if is_chosen or len(set(columns)) < len(columns) or is_sparse(train_set.train.table.matrix):
            return {}
        has_many = any(type(feature) is Number and feature.n_bins > COARSE_BINS + 1 for feature in train_set.features)
        return {"max_bins": COARSE_BINS} if has_many and train_set.bins.rows < COARSE_ROWS else {}

    def _shared(self, trial: Trial) -> dict[str, Any]:
        return {name: own for name, own in trial.params.items() if name != "max_bins" or name in self._user_params}

    def changes_for_all_rows(self, learning_rate: float, models: int = 1) -> dict[str, Any]:
        """Where the training set is a sample, those of the trials' choices that do not depend on its size.

        Up to `models` are averaged, if they gain from having different views.
        """
        params = presets.complete(self._train_set, self._user_params) | {"learning_rate": learning_rate}
        self._compare(params, all_rows=False)
        if self.best is None:
            return {}
        chosen = self.best.params | self._output_rates()
        views, losses = self._select(models)
        if losses[-1] < _less(losses[0], VIEW_GAIN):
            chosen |= {"n_models": len(views), "views": views_of(views, chosen, self.best.candidate.steps)}
        changes = {name: value for name, value in chosen.items() if value != params.get(name)}
        return {name: value for name, value in changes.items() if name != "max_leaves"}

    def _compare(self, params: dict[str, Any], all_rows: bool) -> None:
        if not self._masks:
            return
        pipeline = self._context.pipeline
        with suppress(OutOfTime):
            has_choice = pipeline.has_choice_of_levels(params)
            self.best = first = self._run(params | {"keep_levels": False} if has_choice else params)
            if derives := self._races and not self._train_set.init_model:
                if found := pair_search.category_pairs(first.ensemble.members[0], pipeline):
                    self._try(category_pairs=found)
                if found := self._number_pairs(first):
                    self._try(number_pairs=found)
            if has_choice:
                self._try(MARGIN, keep_levels=True)
            if self._races and all_rows:
                self._try_tree_sizes()
            if derives:
                self._try_finer_bins()
                self._try_joint_features(first, all_rows)
            if self._effort.race_cells:
                self._guard()

    def _try_finer_bins(self) -> None:
        assert self.best
        if not self._has_time() or {"max_bins", "fine_columns"} & {*self._user_params}:
            return
        if found := column_search.finely_varying(self.best.ensemble.members[0], self._train_set):
            self._try(fine_columns=found, max_cuts=None, max_bins=MAX_BINS)
        elif self.best.params["max_cuts"] and (self.best.candidate.steps > 2 * RICH_STEPS or self._thorough):
            self._try(max_cuts=None, max_bins=MAX_BINS)

    def _try_joint_features(self, first: Trial, all_rows: bool) -> None:
        """Each is tried without the others, as models that see different features average best."""
        assert self.best
        if not self._has_time() or len(self._train_set.features) > WIDE_FEATURES or self._train_set.bins.rows < 200:
            return
        columns = column_search.joint_columns(first.ensemble.members[0], self._train_set, self._context.pipeline)
        names = [*FITTERS] if self._thorough and all_rows else ["projections"]
        pairs = {"number_pairs": self.best.params.get("number_pairs")}
        for name in names if columns else ():
            if name not in self._user_params:
                self._try(**dict.fromkeys(names) | pairs | {name: columns} | _JOINT_SETTINGS.get(name, {}))

    def keeps_levels(self, params: dict[str, Any]) -> bool:
        """Whether two brief runs find that the levels add to their statistics. The length of the fit has no say."""
        if not self._masks:
            return True
        params = params | {"dropout_rate": 0.0, "colsample_bytree": 1.0, "metric": None}
        brief = {"learning_rate": 0.3, "n_estimators": 50, "early_stopping_rounds": 8}
        without, beside = (self._run(params | {"keep_levels": keep}, **brief).result.best for keep in (False, True))
        return beside < _less(without, MARGIN)

    def _guard(self) -> None:
        """Give way to the plain settings if they do better than all that was chosen."""
        assert self.best
        train_set = self._train_set
        plain = presets.plain_settings(train_set, self._user_params)
        if not plain or not self._has_time():
            return
        needed = _less(self.best.result.best, MARGIN)
        work = (
            (train_set.bins.rows + LEAF_ROWS * Settings.max_leaves)
            * len(train_set.features)
            * train_set.outputs
            * len(self._masks)
        )
        fewest_rounds = np.clip(GUARD_WORK / work, _TREND_ROUNDS + 1, Settings.n_estimators)

        def is_hopeless(bests: list[float]) -> bool:
            """Gains shrink, so a run that would fall short at its present pace will fall short."""
            if len(bests) < fewest_rounds:
                return False
            pace = (bests[-1 - _TREND_ROUNDS] - bests[-1]) / _TREND_ROUNDS
            return bests[-1] - pace * max(GUARD_ROUNDS - len(bests), 0) >= needed

        trial = self._run(self._shared(self.best) | plain, is_hopeless, early_stopping_rounds=Settings.n_estimators)
        if trial.result.best < needed:
            self.best = trial

    def _output_rates(self) -> dict[str, Any]:
        """Each target column learns at the rate that brings it to its own best in the rounds that they share."""
        assert self.best
        rounds = self.best.result.output_rounds
        if not rounds or "output_rates" in self._user_params or not min(rounds):
            return {}
        return {"output_rates": [float(f"{own / max(rounds):.3g}") for own in rounds]}

    def _number_pairs(self, first: Trial) -> list[list[Any]]:
        if "number_pairs" in self._user_params or self._train_set.bins.rows < 500:
            return []
        if len(self._train_set.features) > WIDE_FEATURES or not self._has_time():
            return []
        rows = np.flatnonzero(self._masks[0])
        sample = self._train_set.subset(rows[:: len(rows) // SCREENING_ROWS + 1], self._context.pool)
        settings = first.ensemble.settings
        pipeline = FeaturePipeline(sample, settings, self._context.pool)
        return pair_search.number_pairs(
            first.ensemble.members[0], pipeline, settings, self._context.pool, self._check_time
        )

    def _try_tree_sizes(self) -> None:
        assert self.best
        leaves, reg_lambda = self.best.params["max_leaves"], self.best.params["reg_lambda"]
        if leaves is None or "max_leaves" in self._user_params:
            return
        if self._train_set.bins.rows < 150_000 or self._thorough:
            larger = self.best.candidate.steps > RICH_STEPS and self._try(max_leaves=3 * leaves)
            if not larger:
                self._try(MARGIN, max_leaves=max(leaves // 4 + 1, 4), reg_lambda=3 * reg_lambda)
        if self._thorough:
            leaves = self.best.params["max_leaves"]
            self._try(max_leaves=2 * leaves, max_cuts=3, reg_lambda=10 * reg_lambda)
            self._try(colsample_bynode=0.25, min_samples_leaf=4 * self.best.params["min_samples_leaf"])

    def _select(self, count: int) -> tuple[list[Candidate], list[float]]:
        """The best trial and those that average best with it, and the held-out loss as each joins."""
        assert self.best
        best, train_set = self.best.candidate, self._train_set
        if not best.scores.size or count == 1:
            return [best] * count, [0.0] * count
        [metric] = choose_metrics(None, train_set.loss, train_set.outputs)
        measure = metric.bind(gathered_labels(self.best.ensemble.measured_rows()), self._context.pool)
        alike = [own for own in self._candidates if own.params["vector_leaves"] == best.params["vector_leaves"]]
        return select(alike, best, count, lambda scores: measure(scores) * (-1 if metric.higher_is_better else 1))

    def _untried_view(self) -> Candidate | None:
        """Projections, which gain on average even where no trial has time to confirm it."""
        assert self.best
        best, train_set = self.best.candidate, self._train_set
        if not 200 <= train_set.bins.rows < COARSE_ROWS or not self._mixes(best.params, True):
            return None
        columns = column_search.joint_columns(self.best.ensemble.members[0], train_set, self._context.pipeline)
        view = {"projections": columns} | _JOINT_SETTINGS["projections"]
        view = {name: value for name, value in view.items() if name not in self._user_params}
        return replace(best, params=best.params | view) if view.get("projections") else None

    def _final_models(self) -> dict[str, Any]:
        """A lower rate takes more rounds, and more rows and averaging can use more before they overfit."""
        assert self.best
        params, user_params, train_set = self.best.params, self._user_params, self._train_set
        growth, rate = STEP_FACTOR + self._fraction, params["learning_rate"]
        steps = self.best.candidate.steps * growth
        # What a round visits: rows and bins, for each feature and output.
        cells = train_set.bins.rows * params["subsample"] + LEAF_ROWS * (params["max_leaves"] or 64)
        cells *= len(self.best.ensemble.train_set.features)
        cells *= 1 if train_set.outputs == 1 else 2 if params["vector_leaves"] else train_set.outputs
        if is_rate_free := "learning_rate" not in user_params and not params.get("dropout_rate"):
            rate = float(np.clip(steps / np.clip(ROUNDS_WORK / cells, 300, 1500), rate, 4 * rate))
        # Spend on averaging what a short fit on a small table leaves over.
        spare = (1e10 if self._thorough else 1e9) / (max(steps / rate, 1) * cells)
        budget = float(np.clip(spare, 3 if self._thorough else 1, self._effort.tree_budget))
        count = int(
            min(self._effort.most_models, budget * (max(HIGHEST_RATE / rate, 1) if is_rate_free else 1), 2 * budget)
        )
        if not presets.is_random(Settings(**params)) or (params.get("dropout_rate") and train_set.init_model):
            count = 1
        chosen, losses = self._select(user_params.get("n_models", len(params.get("views") or ()) or count))
        if "n_models" not in user_params and not params.get("views"):
            if losses[-1] >= _less(losses[0], VIEW_GAIN):
                chosen = chosen[: max(int(budget), 1)]
            rate *= max(len(chosen) / budget, 1)
            if not self._effort.race_cells and (other := self._untried_view()):
                chosen, rate = [*chosen, other], rate * FAST_UP
        steps = float(np.mean([own.steps for own in chosen]))
        rate = float(f"{rate:.2g}") if is_rate_free else rate
        final = {"learning_rate": rate, "n_estimators": max(1, round(steps * growth / rate)), "n_models": len(chosen)}
        views = views_of(chosen, self._shared(self.best), steps if is_rate_free else None)
        return final | ({"views": views} if views else {})
