"""The Booster as a scikit-learn estimator."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import make_dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin, is_classifier
from sklearn.utils import Tags

from hgb.booster import Booster
from hgb.errors import InputError
from hgb.estimators.base import Classifier, Estimator, fitted_booster, fractions
from hgb.estimators.input_checks import checked_data, checked_target, checked_weights, find_classes, read_targets
from hgb.estimators.parameter_docs import describe_booster_parameters
from hgb.losses.loss_registry import OBJECTIVES
from hgb.model.model import flat
from hgb.model.tree_importance import tree_importance
from hgb.params import PARAMETERS
from hgb.training.loop import Progress

# None leaves a parameter to the preset. Where None means "no limit", "auto" does that instead.
_UNSET = {name: "auto" if item.metadata["none"] else None for name, item in PARAMETERS.items()}
_DEFAULTS = _UNSET | {"objective": "auto", "preset": "balanced", "random_state": 0}
_Parameters: Any = make_dataclass(
    "_Parameters", [(name, Any, value) for name, value in _DEFAULTS.items()], repr=False, eq=False, kw_only=True
)


class Boosted(Estimator):
    """What gradient boosting predicts with."""

    def _predictions(self, scores: np.ndarray) -> np.ndarray:
        return self._model.predictions(scores)

    def predict(self, X: Any) -> np.ndarray:
        """Return a value, or a class label, for each row of `X`."""
        return self._predictions(self._scores(X))

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        """Yield the predictions for `X` after each round."""
        return map(self._predictions, self._staged_scores(X))

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of the total gain."""
        return fractions(tree_importance(self._model, "gain"))


class BoostedClassifier(Classifier, Boosted):
    def _predictions(self, scores: np.ndarray) -> np.ndarray:
        return super()._predictions(scores).astype(self.classes_.dtype, copy=False)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probabilities for `X`, with a column for each of `classes_`."""
        return self._model.probabilities(self._scores(X))

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the raw scores for `X`, before the loss's link function."""
        return flat(self._scores(X))

    def staged_predict_proba(self, X: Any) -> Iterator[np.ndarray]:
        """Yield the probabilities for `X` after each round."""
        return map(self._model.probabilities, self._staged_scores(X))

    def staged_decision_function(self, X: Any) -> Iterator[np.ndarray]:
        """Yield the raw scores for `X` after each round."""
        return map(flat, self._staged_scores(X))


class _HGB(_Parameters, Boosted):
    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        eval_set: Any = None,
        group: Any = None,
        time: Any = None,
        categorical: Any = None,
        callbacks: Sequence[Callable[[Progress], object]] | None = None,
        init_model: Estimator | Booster | str | os.PathLike[str] | None = None,
    ) -> Self:
        """Train on the features `X` and the targets `y`, with each row counted by its `sample_weight`.

        `eval_set`, `group`, `time`, `categorical`, `callbacks` and `init_model` are as for `Booster.fit`; `init_model`
        may also be a fitted estimator. After Ctrl-C it keeps the rounds so far and raises KeyboardInterrupt.
        """
        params = {name: getattr(self, name) for name in PARAMETERS}
        params = {name: v for name, v in params.items() if not (isinstance(v, str) and v == _UNSET[name])}
        booster = Booster(**params | {"objective": self._objective()})
        X, y = checked_data(self, X), checked_target(self, y)
        weight = checked_weights(sample_weight, len(y))
        classes = (
            find_classes(y, read_targets(y, None, len(y), drop=self.missing_target == "drop"))
            if is_classifier(self)
            else None
        )
        start_model = fitted_booster(init_model) if isinstance(init_model, Estimator) else init_model
        roles = {"eval_set": eval_set, "group": group, "categorical": categorical, "callbacks": callbacks}
        booster.fit(X, y, sample_weight=weight, time=time, init_model=start_model, **roles)
        self._forget()
        self._note_labels(X)
        self._keep(booster)
        self.best_iteration_, self.history_ = booster.best_iteration_, booster.history_
        if classes is not None:
            self.classes_ = booster.classes_.astype(classes.dtype) if start_model is None else booster.classes_
        if booster.stopped_by_ == "interrupt":
            raise KeyboardInterrupt
        return self

    def _objective(self) -> Any:
        classifies = is_classifier(self)
        if self.objective in ("auto", None):
            return "log_loss" if classifies else "squared_error"
        loss = OBJECTIVES.get(self.objective) if isinstance(self.objective, str) else None
        if (loss is not None and loss.classifies != classifies) or (classifies and callable(self.objective)):
            other = "HGBRegressor" if classifies else "HGBClassifier"
            raise InputError(f"objective={self.objective!r} does not suit {type(self).__name__}. Use {other}.")
        return self.objective

    def apply(self, X: Any) -> np.ndarray:
        """Return the leaf that each row of `X` reaches in each tree."""
        return self._leaves(X)


@describe_booster_parameters
class HGBClassifier(BoostedClassifier, _HGB):
    """This is `hgb.Booster` as a scikit-learn classifier. After `fit`, `booster_` is the fitted Booster."""


@describe_booster_parameters
class HGBRegressor(RegressorMixin, _HGB):
    """This is `hgb.Booster` as a scikit-learn regressor. After `fit`, `booster_` is the fitted Booster."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
