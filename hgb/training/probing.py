"""Choosing features, tree size and rounds by quick trial runs on held-out rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hgb.params import Settings
from hgb.runtime.team import Team
from hgb.training import pairs
from hgb.training.control import Control, Outcome, run_rounds
from hgb.training.derive import Deriver
from hgb.training.ensemble import Ensemble
from hgb.training.holdout import training_masks
from hgb.training.problem import Problem

HELD_OUT_ROWS = 4000  # smaller tables use more folds, to measure on about this many rows
SCREENING_ROWS = 12_000
RICH_ROUNDS = 150  # a trial that improves for longer has found much to learn, and finer trees may learn more
WIDE_FEATURES = 2000  # histograms, not rows, take a wide table's time and memory, so it gets fewer folds and no pairs
ROUNDS_WORK = 3e10  # a fit that would take more gets a higher rate
RACE_CELLS = 3e7  # larger tables try no alternatives to the rules


@dataclass(frozen=True)
class Trial:
    params: dict[str, Any]
    ensemble: Ensemble
    outcome: Outcome


class Prober:
    def __init__(self, problem: Problem, given: dict[str, Any], deriver: Deriver, control: Control, team: Team) -> None:
        self._problem, self._given, self._deriver, self._control, self._team = problem, given, deriver, control, team
        rows, self._thorough = problem.bins.rows, given["preset"] == "best"
        self._share = given.get("validation_fraction", float(np.clip(30_000 / rows, 0.03, 0.2)))
        wanted = round(HELD_OUT_ROWS * (5 if self._thorough else 1) / (self._share * rows))
        folds = max(1, min(wanted, 5, int(1 / self._share), WIDE_FEATURES // len(problem.features)))
        self._masks: list[Any] = training_masks(problem, given.get("random_state", 0), self._share, folds)
        self._races = problem.bins.cells < RACE_CELLS * (10 if self._thorough else 1)
        self.best: Trial | None = None

    def _try(self, margin: float = 0.0, **changes: Any) -> bool:
        """Keep the changes if they lower the held-out loss by a share of `margin`. What the user set stays."""
        assert self.best
        changes = {name: value for name, value in changes.items() if name not in self._given and value}
        if not changes or self._control.stopped or self._control.spent(0.25):
            return False
        trial = self._run(self.best.params | changes)
        better = trial.outcome.best < self.best.outcome.best - margin * abs(self.best.outcome.best)
        if better:
            self.best = trial
        return better

    def _run(self, params: dict[str, Any]) -> Trial:
        final = Settings(**params)
        rate = (
            final.learning_rate
            if final.dropout_rate
            else min(max(3 * final.learning_rate, 0.1), max(final.learning_rate, 0.3))
        )
        settings = replace(
            final, learning_rate=rate, n_estimators=round(np.clip(150 / rate, 400, 1200)), early_stopping_rounds=25
        )
        ensemble = Ensemble(self._deriver, settings, self._team, self._masks, with_evals=False)
        return Trial(params, ensemble, run_rounds(ensemble, self._control, trial=True))

    def choose_features(self, params: dict[str, Any]) -> dict[str, Any]:
        """`params` with the pairs of columns that help."""
        if not self._masks:
            return params
        self.best = first = self._run(params)
        if self._races and not self._problem.earlier and not self._control.stopped:
            self._try(category_pairs=pairs.category_pairs(first.ensemble.members[0], self._deriver))
            self._try(number_pairs=self._number_pairs(first))
        return self.best.params

    def choose(self, params: dict[str, Any]) -> dict[str, Any]:
        """As `choose_features`, and with the size of the trees and the number of rounds and of models."""
        self.choose_features(params)
        if self.best is None:
            return params | {"n_estimators": 100, "learning_rate": self._given.get("learning_rate", 0.1)}
        if self._races:
            self._try_tree_sizes()
        return self.best.params | self._length()

    def _number_pairs(self, first: Trial) -> list[list[Any]]:
        if "number_pairs" in self._given or self._control.stopped or self._control.spent(0.25):
            return []
        if self._problem.bins.rows < 500 or len(self._problem.features) > WIDE_FEATURES:
            return []
        rows = np.flatnonzero(self._masks[0])
        sample = self._problem.subset(rows[:: len(rows) // SCREENING_ROWS + 1], self._team)
        settings = first.ensemble.settings
        return pairs.number_pairs(
            first.ensemble.members[0], Deriver(sample, settings, self._team), settings, self._team
        )

    def _try_tree_sizes(self) -> None:
        assert self.best
        leaves, reg_lambda = self.best.params["max_leaves"], self.best.params["reg_lambda"]
        if leaves is None or "max_leaves" in self._given:
            return
        if self._problem.bins.rows < 150_000 or self._thorough:
            rounds = self.best.outcome.rounds
            # Large trees gain more than small ones from the final run's lower rate and averaging, hence the margin.
            larger = rounds > RICH_ROUNDS and self._try(max_leaves=3 * leaves)
            if not larger:
                self._try(0.005, max_leaves=max(leaves // 4 + 1, 4), reg_lambda=3 * reg_lambda)
            if self.best.params["max_cuts"] and (rounds > 2 * RICH_ROUNDS or self._thorough):
                self._try(max_cuts=255)
        if self._thorough:
            self._try(max_leaves=2 * self.best.params["max_leaves"])
            for name, values in (
                ("reg_lambda", (reg_lambda / 5, reg_lambda * 10)),
                ("colsample_bynode", (0.2, 0.9)),
                ("min_samples_leaf", (2, 30)),
            ):
                any(self._try(**{name: value}) for value in values)

    def _length(self) -> dict[str, Any]:
        """A lower rate takes more rounds, and more rows and averaging can use more before they overfit."""
        assert self.best
        params, outcome, rows = self.best.params, self.best.outcome, self._problem.bins.rows
        steps = outcome.rounds * self.best.ensemble.settings.learning_rate * (1.1 + self._share)
        rate, models = params["learning_rate"], 1
        cells = rows * params["subsample"] + 150 * (params["max_leaves"] or 64)  # that a round visits for each feature
        cells *= len(self.best.ensemble.problem.features)
        cells *= 1 if self._problem.outputs == 1 else 2 if params["vector_leaves"] else self._problem.outputs
        if "learning_rate" not in self._given and not params.get("dropout_rate"):
            rate = float(f"{np.clip(steps / np.clip(ROUNDS_WORK / cells, 300, 1500), rate, 4 * rate):.2g}")
        rounds = max(1, round(steps / rate))
        if not (params.get("dropout_rate") and self._problem.earlier):
            # Spend on averaging what a short fit on a small table leaves over.
            spare = 1e9 / (rounds * cells)
            models = int(np.clip(10 * spare, 2, 10) if self._thorough else np.clip(spare, 1, 4))
        return {"learning_rate": rate, "n_estimators": rounds, "n_models": self._given.get("n_models", models)}
