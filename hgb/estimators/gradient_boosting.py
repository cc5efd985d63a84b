"""scikit-learn's gradient boosting: its parameters, its rule for stopping and its record of the losses."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import ensemble
from sklearn.base import RegressorMixin, is_classifier
from sklearn.utils._param_validation import StrOptions

from hgb.booster import Booster
from hgb.data.dataset import Dataset
from hgb.errors import InputError
from hgb.estimators.inputs import read_training
from hgb.estimators.native import Boosted, BoostedClassifier
from hgb.estimators.trees import feature_count, fitted_trees, row_count
from hgb.losses.regression import Huber
from hgb.metrics.registry import choose_metrics
from hgb.model.model import Model
from hgb.params import Settings, check_parameters
from hgb.rows.partition import MAX_LEAVES
from hgb.runtime.progress import Bar
from hgb.runtime.team import Team, team_for
from hgb.training import notes
from hgb.training.boosting import Boosting
from hgb.training.friedman import LeastSquaresBoosting, MovingHuber
from hgb.training.holdout import positions
from hgb.training.problem import Problem, pose


@dataclass(repr=False, eq=False, kw_only=True)
class _GradientBoosting(Boosted):
    learning_rate: float = 0.1
    n_estimators: int = 100
    subsample: float = 1.0
    criterion: str = "deprecated"
    min_samples_split: float = 2
    min_samples_leaf: float = 1
    min_weight_fraction_leaf: float = 0.0
    max_depth: int | None = 3
    min_impurity_decrease: float = 0.0
    init: Any = None
    random_state: Any = None
    max_features: Any = None
    verbose: int = 0
    max_leaf_nodes: int | None = None
    warm_start: bool = False
    validation_fraction: float = 0.1
    n_iter_no_change: int | None = None
    tol: float = 1e-4
    ccp_alpha: float = 0.0
    n_jobs: int | None = None

    _own_constraints: ClassVar = {
        "n_jobs": [Integral, None],
        "criterion": [StrOptions({"deprecated", "friedman_mse", "squared_error"})],
    }

    def fit(self, X: Any, y: Any, sample_weight: Any = None, monitor: Any = None) -> Self:
        """`monitor(round, self, {"train_loss": ...})` may return True to stop. Ctrl-C keeps the rounds so far."""
        self._check_parameters()
        self._refuse_unless(ccp_alpha=0, init="zero" if isinstance(self.init, str) else None)
        earlier = self._model if self.warm_start and hasattr(self, "booster_") else None
        if earlier and self.n_estimators < earlier.rounds:
            raise InputError(
                f"With warm_start, n_estimators={self.n_estimators} cannot be below the {earlier.rounds} there are."
            )
        schema = earlier.schema if earlier else None
        dataset, classes = read_training(self, X, y, sample_weight, schema, n_jobs=self.n_jobs)
        params = check_parameters(self._translated(dataset))
        if earlier and self.loss == earlier.loss.name == "huber":
            earlier = replace(earlier, loss=Huber())
        problem = pose(dataset, params, [], earlier)
        losses = self.train_score_.tolist() if earlier else []
        with team_for(self.n_jobs, 100 * dataset.rows * len(dataset.features)) as team:
            boosting, training = self._begin(problem, Settings(**params), team)
            try:
                self._run(boosting, training, team, losses, monitor)
            finally:
                model = replace(boosting.model(boosting.trees), notes=notes.write(params, params, {}, None))
                self._hold(model, classes if earlier is None else earlier.classes, losses)
        self.max_features_ = feature_count(self.max_features, len(dataset.features))
        return self

    def _translated(self, dataset: Dataset) -> dict[str, Any]:
        weight = dataset.rows if dataset.targets.weight is None else dataset.targets.weight.sum()
        features = len(dataset.features)
        return {
            "objective": self.loss,
            "preset": "plain",
            "n_estimators": self.n_estimators,
            "learning_rate": self.learning_rate,
            "subsample": self.subsample,
            "max_depth": self.max_depth,
            "max_leaves": self.max_leaf_nodes,
            "min_samples_split": row_count(self.min_samples_split, dataset.rows, 2),
            "min_samples_leaf": row_count(self.min_samples_leaf, dataset.rows, 1),
            "min_child_weight": self.min_weight_fraction_leaf * weight * self.subsample,
            "gamma": self.min_impurity_decrease * weight * self.subsample,
            "reg_lambda": 0.0,
            "colsample_bynode": feature_count(self.max_features, features) / features,
            "base_score": None if self.init is None else 0.0,
            "random_state": self._seeds(1)[0],
            "quantiles": self.alpha if self.loss == "quantile" else None,
        }

    def _begin(self, problem: Problem, settings: Settings, team: Team) -> tuple[Boosting, np.ndarray | None]:
        """The boosting, and the rows that it learns from if some are held out."""
        training, y = None, problem.train.labels.y
        if self.n_iter_no_change is not None:
            strata = y.astype(np.int64) if is_classifier(self) else None
            training = positions(len(y), settings.random_state, strata) >= self.validation_fraction
            if training.all() or not training.any():
                raise InputError(f"validation_fraction={self.validation_fraction} cannot split {len(y)} rows in two.")
        if self.loss == "huber":
            problem = replace(problem, loss=MovingHuber(self.alpha, slice(None) if training is None else training))
        return (LeastSquaresBoosting if is_classifier(self) else Boosting)(problem, settings, team, training), training

    def _meter(self, boosting: Boosting, rows: Any, team: Team) -> Callable[[], float]:
        """The present loss on some rows, scaled as scikit-learn reports it."""
        problem = boosting.problem
        labels, scores = problem.train.labels.take(rows), boosting.train.scores
        metric = choose_metrics(None, problem.loss, problem.outputs, problem.classes)[0]
        if self.loss == "huber":  # δ moves
            return lambda: metric.bind(labels, team)(scores[:, rows])
        measure = metric.bind(labels, team)
        if self.loss == "squared_error":
            return lambda: measure(scores[:, rows]) ** 2
        factor = 2 if self.loss == "log_loss" and problem.outputs == 1 else 1
        return lambda: factor * measure(scores[:, rows])

    def _run(
        self, boosting: Boosting, training: np.ndarray | None, team: Team, losses: list[float], monitor: Any
    ) -> None:
        training_loss = self._meter(boosting, slice(None) if training is None else training, team)
        held_out_loss = None if training is None else self._meter(boosting, ~training, team)
        recent = [np.inf] * (self.n_iter_no_change or 0)
        with Bar("Training", self.n_estimators, int(self.verbose > 0)) as bar:
            for round_ in range(boosting.rounds, self.n_estimators):
                boosting.step()
                if self.max_leaf_nodes is None and len(boosting.trees[-1].leaves) == MAX_LEAVES:
                    raise InputError(f"Boosted trees have at most {MAX_LEAVES:,} leaves. Set max_leaf_nodes.")
                losses.append(training_loss())
                bar.update(round_ + 1, "loss", losses[-1])
                if monitor is not None and monitor(round_, self, {"train_loss": losses[-1]}):
                    return
                if held_out_loss is not None:
                    loss = held_out_loss()
                    if loss + self.tol >= max(recent):
                        return
                    recent = [*recent[1:], loss]

    def _hold(self, model: Model, classes: np.ndarray | None, losses: list[float]) -> None:
        if isinstance(model.loss, Huber):
            model = replace(model, loss=Huber(model.loss.huber_delta))
        if len(model.base_score) > 1:  # a shift changes no probability, and scikit-learn centres the scores
            model = replace(model, base_score=model.base_score - model.base_score.mean())
        self._forget()
        self._keep(Booster._holding(replace(model, classes=classes)))
        self.n_estimators_, self.n_trees_per_iteration_ = model.rounds, len(model.base_score)
        self.train_score_ = np.array(losses)
        if classes is not None:
            self.classes_, self.n_classes_ = classes, len(classes)

    @property
    def estimators_(self) -> np.ndarray:
        """(rounds, trees in a round). Each tree predicts its step, before the learning rate."""
        trees = fitted_trees(self, 1 / self.booster_.params_["learning_rate"])
        steps = [replace(tree, start=0.0, classes_=None) for tree in trees]
        return np.array(steps, object).reshape(-1, self.n_trees_per_iteration_)

    def apply(self, X: Any) -> np.ndarray:
        """(rows, rounds), and for a classifier the trees of a round last: the leaf that each row reaches."""
        leaves = self._leaves(X)
        return leaves.reshape(len(leaves), self.n_estimators_, -1) if is_classifier(self) else leaves


@dataclass(repr=False, eq=False, kw_only=True)
class GradientBoostingClassifier(BoostedClassifier, _GradientBoosting):
    """scikit-learn's GradientBoostingClassifier, with its parameters and `n_jobs`, on hgb's trees."""

    _peer = ensemble.GradientBoostingClassifier
    loss: str = "log_loss"


@dataclass(repr=False, eq=False, kw_only=True)
class GradientBoostingRegressor(RegressorMixin, _GradientBoosting):
    """scikit-learn's GradientBoostingRegressor, with its parameters and `n_jobs`, on hgb's trees."""

    _peer = ensemble.GradientBoostingRegressor
    loss: str = "squared_error"
    alpha: float = 0.9
