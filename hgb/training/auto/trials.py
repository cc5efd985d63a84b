"""Choosing features, tree size and rounds by quick trial runs on held-out rows."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hgb.binning.binarize import MAX_BINS
from hgb.binning.features import Number
from hgb.builders.row_state.train_masks import page_mask
from hgb.dataset.partitions import concatenated
from hgb.io.formats.arrays import is_sparse
from hgb.metrics.metric_registry import choose_metrics, loss_first
from hgb.params import DATE_PARTS, Settings
from hgb.training.auto import presets, time_search
from hgb.training.auto.effort import EFFORTS, LEAF_ROWS, SPAN, WIDE_FEATURES, held_out_fraction, spans
from hgb.training.auto.final_models import plan_models, shared_parameters
from hgb.training.auto.view_selection import Candidate, Candidates, views_of
from hgb.training.ensembles.seed_averaging import SeedAverage
from hgb.training.feature_engineering import column_search, pair_search
from hgb.training.feature_engineering.pipeline import FeaturePipeline
from hgb.training.fit_context import FitContext
from hgb.training.loop import HELD_OUT, OutOfTime, TrainResult, has_separate_outputs, run_rounds
from hgb.training.metric_evaluation import gathered_labels, gathered_scores
from hgb.training.validation.validation_limits import holds_out_one_class
from hgb.training.validation.validation_split import has_later_spans, train_masks

SCREENING_ROWS = 12_000
RICH_STEPS = 15  # rounds times rate; a longer trial has found much to learn, and finer trees may learn more
GUARD_WORK = 5e7  # cells that the plain trial visits before it may be given up
GUARD_ROUNDS = 250  # in which it must be able to catch up; more than the plain 100, as it has fewer rows
MARGIN = 0.005  # by which a change must win if it gains less from the final run's lower rate and averaging
COARSE_ROWS, COARSE_BINS = 20_000, 63  # searching bins takes a smaller table's time, and it has no use for many
STORING_MEMORY = 500e6  # a lower `memory_limit` leaves no room to fit the features that store rows
FOLD_VIEW_GAIN = 0.01  # the folds of `cv` are averaged anyway, which gives any smaller gain
SOLVED = 0.002  # of the first round's loss
JOINT_ROWS = 200  # fewer cannot fit a feature of many columns
PROJECTED = {"colsample_bynode": 0.35, "number_pairs": None, "fine_columns": None}  # what goes with projections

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
        self._looks_ahead = has_later_spans(train_set)
        usual = SPAN if self._looks_ahead else held_out_fraction(train_set.bins.rows)
        self._fraction = user_params.get("validation_fraction", usual)
        if self._looks_ahead:
            folds = spans(len(train_set.features), self._fraction)
        else:
            folds = self._effort.folds_for(train_set, self._fraction)
        self._masks: list[Any] = train_masks(train_set, user_params.get("random_state", 0), self._fraction, folds)
        self._races = train_set.bins.cells < self._effort.race_cells
        self._candidates = Candidates()
        self._by_time: dict[bool, float] = {}  # the least loss of trees that may, or may not, split on the time itself
        self.best: Trial | None = None

    def _try(self, margin: float = 0.0, **changes: Any) -> bool:
        """Keep the changes if they lower the held-out loss by the fraction `margin`. The user's values stay."""
        assert self.best
        changes = {name: value for name, value in changes.items() if name not in self._user_params}
        if not changes or not self._has_time() or self._is_solved():
            return False
        trial = self._enter(self._run(self.best.params | changes))
        for own in (self.best, trial) if "date_parts" in changes else ():
            has_time = "time" in (own.params.get("date_parts") or DATE_PARTS)
            self._by_time[has_time] = min(own.result.best, self._by_time.get(has_time, np.inf))
        better = trial.result.best < _less(self.best.result.best, margin)
        if better:
            self.best = trial
        return better

    def _is_solved(self) -> bool:
        """Whether next to no loss is left. Trials on such a table run longest, and have nothing to gain."""
        assert self.best
        result = self.best.result
        curve = next(iter(result.history[HELD_OUT].values()))
        return bool(curve) and not (self._thorough or result.output_rounds) and 0 <= result.best < SOLVED * curve[0]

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

        on_best = keep_scores if self._races and self._mixes(final) else lambda: None
        result = run_rounds(ensemble, self._state, is_hopeless=is_hopeless, on_best=on_best)
        steps = result.rounds * ensemble.settings.learning_rate
        return Trial(params, ensemble, result, Candidate(params, steps, len(ensemble.train_set.features), scores))

    def _enter(self, trial: Trial) -> Trial:
        """Let the final models have its settings."""
        if trial.candidate.scores.size:
            if not self._candidates.tried:
                [metric] = choose_metrics(None, self._train_set.loss, self._train_set.outputs)
                measure = metric.bind(gathered_labels(trial.ensemble.measured_rows()), self._context.pool)
                self._candidates.loss = lambda scores: measure(scores) * (-1 if metric.higher_is_better else 1)
            self._candidates.tried.append(trial.candidate)
        return trial

    def _mixes(self, settings: Settings) -> bool:
        """Whether the final models may differ in their settings."""
        is_bound = self._train_set.init_model or "views" in self._user_params or settings.dropout_rate
        return not (is_bound or has_separate_outputs(self._train_set, settings))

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
        untried = None if self._effort.race_cells else self._untried_view()
        held_out = self._fraction * ((len(self._masks) + 1) / 2 if self._looks_ahead else 1)
        planned = plan_models(self._context, self.best.candidate, self._candidates, held_out, untried)
        if (
            self._looks_ahead
            and not {"n_models", "date_parts"} & {*self._user_params}
            and self._mixes(Settings(**planned))
        ):
            planned = time_search.hedged(planned, self._by_time)
        return planned | self._output_rates()

    def choose_length(self, params: dict[str, Any]) -> dict[str, Any]:
        """`params` with the rounds of one trial on the middle span, which is all that a large table needs."""
        self._masks = self._masks[len(self._masks) // 2 :][:1]
        with suppress(OutOfTime):
            if self._masks:
                candidate = self._enter(self._run(params)).candidate
                return plan_models(self._context, candidate, self._candidates, 2 * self._fraction, None)
        return params | presets.plain_length(self._user_params)

    def _coarse_bins(self) -> dict[str, Any]:
        train_set = self._train_set
        numbers = [feature for feature in train_set.features if type(feature) is Number]
        is_chosen = {"max_bins", "max_cuts", "fine_columns", "views"} & {*self._user_params} or train_set.init_model
        has_finer = len({feature.column for feature in numbers}) < len(numbers)
        if is_chosen or has_finer or is_sparse(train_set.train.table.matrix) or train_set.bins.rows >= COARSE_ROWS:
            return {}
        return {"max_bins": COARSE_BINS} if any(len(feature.edges) >= COARSE_BINS for feature in numbers) else {}

    def changes(
        self, learning_rate: float, is_sample: bool, models: int = 1, own_rates: bool = False
    ) -> dict[str, Any]:
        """The trials' choices, for a run that stops itself. Of a sample, those that do not depend on its size.

        `models` are averaged if they gain much from having different views, and perhaps their `own_rates`.
        """
        params = presets.complete(self._train_set, self._user_params) | {"learning_rate": learning_rate}
        self._compare(params | ({} if is_sample else self._coarse_bins()), all_rows=not is_sample)
        if self.best is None:
            return {}
        best = self.best.candidate
        chosen = shared_parameters(best, self._user_params) | self._output_rates()
        if (selection := self._candidates.select(best, models)).gain > FOLD_VIEW_GAIN:
            chosen |= views_of(selection.chosen, chosen, best.steps if own_rates else None) | {"n_models": models}
        changes = {name: value for name, value in chosen.items() if value != params.get(name)}
        return {name: value for name, value in changes.items() if name != "max_leaves" or not is_sample}

    def _compare(self, params: dict[str, Any], all_rows: bool) -> None:
        if not self._masks:
            return
        pipeline = self._context.pipeline
        with suppress(OutOfTime):
            has_choice = pipeline.has_choice_of_levels(params)
            if looks_ahead := self._looks_ahead and not self._train_set.init_model:
                params = params | time_search.trusted_parts(self._train_set, self._user_params)
            self.best = first = self._enter(self._run(params | {"keep_levels": False} if has_choice else params))
            if looks_ahead:
                time_search.try_date_parts(self._try, self._train_set, params)
                if not {"trend", "trend_damping"} & {*self._user_params}:
                    time_search.try_trends(self._try, self._train_set, pipeline, first.ensemble.members[0])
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
        columns = self._joint_columns(first) if self._has_time() else {}
        names = ["projections"]
        if self._thorough and all_rows and (self._state.settings.memory_limit or np.inf) >= STORING_MEMORY:
            limits_trees = {"max_leaves", "min_samples_leaf"} & {*self._user_params}  # which a kernel start would pass
            names += ["neighbours"] if limits_trees else ["neighbours", "kernel_scores"]
        apart = dict.fromkeys(names) | {name: self.best.params.get(name, getattr(Settings, name)) for name in PROJECTED}
        for name in names if columns else ():
            if name not in self._user_params:
                self._try(0.0, **apart | {name: columns} | (PROJECTED if name == "projections" else {}))

    def _joint_columns(self, trial: Trial) -> dict[str, float]:
        train_set = self._train_set
        if train_set.bins.rows < JOINT_ROWS or len(train_set.features) > WIDE_FEATURES:
            return {}
        return column_search.joint_columns(trial.ensemble.members[0], train_set, self._context.pipeline)

    def _untried_view(self) -> Candidate | None:
        """Projections gain on average where numbers matter most, even if no trial has time to confirm it."""
        assert self.best
        best, schema = self.best.candidate, self._train_set.schema
        if self._train_set.bins.rows >= COARSE_ROWS or "projections" in self._user_params:
            return None
        columns = self._joint_columns(self.best) if self._mixes(Settings(**best.params)) else {}
        if sum(columns.get(spec.name, 0) for spec in schema.columns if spec.kind == "number") < 0.5:
            return None
        view = {name: value for name, value in PROJECTED.items() if name not in self._user_params}
        return replace(best, params=best.params | view | {"projections": columns})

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
        if not plain or not self._has_time() or self._is_solved():
            return
        averaged = self._candidates.select(self.best.candidate, self._effort.most_models).gain
        needed = _less(self.best.result.best, MARGIN + max(averaged, 0))
        rows = train_set.bins.rows + LEAF_ROWS * (Settings.max_leaves or 0)
        work = rows * len(train_set.features) * train_set.outputs * len(self._masks)
        fewest_rounds = np.clip(GUARD_WORK / work, _TREND_ROUNDS + 1, Settings.n_estimators)

        def is_hopeless(bests: list[float]) -> bool:
            """Gains shrink, so a run that would fall short at its present pace will fall short."""
            if len(bests) < fewest_rounds:
                return False
            pace = (bests[-1 - _TREND_ROUNDS] - bests[-1]) / _TREND_ROUNDS
            return bests[-1] - pace * max(GUARD_ROUNDS - len(bests), 0) >= needed

        params = shared_parameters(self.best.candidate, self._user_params) | plain
        trial = self._run(params, is_hopeless, early_stopping_rounds=Settings.n_estimators)
        if trial.result.best < needed:
            self.best = self._enter(trial)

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
        rows = np.flatnonzero(concatenated(self._train_set.partitions.map(page_mask, self._masks[0])))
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
