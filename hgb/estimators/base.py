"""What the ten estimators share."""

import functools
import inspect
import os
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from hgb.booster import Booster
from hgb.errors import InputError
from hgb.estimators.input_checks import checked_data
from hgb.estimators.parameter_constraints import Constraints, check_constraints
from hgb.model.later_dates import notice_later_dates
from hgb.model.model import Model
from hgb.table.table import Table


@functools.cache
def _parameter_names(constructor: Callable[..., None]) -> list[str]:
    """scikit-learn would inspect the signature several times for each fit of a search."""
    _self, *parameters = inspect.signature(constructor).parameters.values()
    return sorted(parameter.name for parameter in parameters if parameter.kind != parameter.VAR_KEYWORD)


class Estimator(BaseEstimator):
    """Subclasses are dataclasses whose fields are their parameters. `booster_` holds the fitted trees."""

    classes_: Any  # these two are lists if y has several columns
    n_classes_: Any
    _has_text_labels = True

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters. With `deep`, those of a nested estimator are listed too."""
        params = {name: getattr(self, name) for name in _parameter_names(self.__class__.__init__)}
        if deep and any(hasattr(value, "get_params") for value in params.values()):
            return super().get_params(deep=True)
        return params

    def _forget(self) -> None:
        """Drop what an earlier fit left, which this one might not replace."""
        for name in [name for name in vars(self) if name.endswith("_") and not name.startswith("_")]:
            delattr(self, name)

    def _note_labels(self, X: Any) -> None:
        """scikit-learn does not take a frame's column labels for feature names unless they are text."""
        self._has_text_labels = not hasattr(X, "iloc") or any(
            isinstance(name, str) for name in getattr(X, "columns", ())
        )

    def _keep(self, booster: Booster) -> None:
        self.booster_, schema = booster, booster.model_.schema
        self.n_features_in_ = schema.array_width or len(schema.columns)
        if schema.named and self._has_text_labels:
            self.feature_names_in_ = booster.feature_names_in_

    @property
    def _model(self) -> Model:
        return fitted_booster(self).model_

    @property
    def _n_jobs(self) -> int | None:
        return getattr(self, "n_jobs", None)

    def _scores(self, X: Any) -> np.ndarray:
        model, table = self._model, read_features(self, X)
        notice_later_dates(model, table)
        return model.scores(table, n_jobs=self._n_jobs)

    def _staged_scores(self, X: Any) -> Iterator[np.ndarray]:
        return self._model.staged_scores(read_features(self, X), n_jobs=self._n_jobs)

    def _leaves(self, X: Any) -> np.ndarray:
        model = self._model
        return model.predictor.leaf_numbers(read_features(self, X), model.trees_of(None), self._n_jobs)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a model file to `path`, which `hgb.load` opens."""
        fitted_booster(self).save(path)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        return tags


def fitted_booster(estimator: Estimator) -> Booster:
    check_is_fitted(estimator)
    if not hasattr(estimator, "booster_"):
        raise InputError("This needs hgb's own trees, but `estimator` is another kind of model.")
    return estimator.booster_


def read_features(estimator: Estimator, X: Any) -> Table:
    booster = fitted_booster(estimator)
    return booster.read_features(checked_data(estimator, X, booster.model_.schema))


class BaseEnsemble(Estimator):
    """One that stands in for scikit-learn's class of the same name. Like that, it is a sequence of its members."""

    _peer: ClassVar[type[BaseEstimator]]  # that class
    _constraints: ClassVar[Constraints]

    def _check_parameters(self) -> None:
        check_constraints(type(self).__name__, vars(self), self._constraints)
        if getattr(self, "ccp_alpha", 0):
            raise InputError(f"hgb cannot honour ccp_alpha={self.ccp_alpha}: it never prunes. Use max_leaf_nodes.")

    def _seeds(self, count: int) -> list[int]:
        """Asking for more gives the same ones first."""
        return check_random_state(self.random_state).randint(2**31 - 1, size=count).tolist()

    def _warm_start_model(self) -> Model | None:
        """The model that `warm_start` adds to."""
        if not (self.warm_start and hasattr(self, "booster_")):
            return None
        if self.n_estimators < len(self):
            raise InputError(f"With warm_start, n_estimators={self.n_estimators} is below the {len(self)} there are.")
        return self._model

    def __len__(self) -> int:
        return len(self.estimators_)

    def __getitem__(self, index: int | slice) -> Any:
        return self.estimators_[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.estimators_)


class Classifier(ClassifierMixin):
    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """Return the accuracy on `X` against the labels `y`, with each row counted by its `sample_weight`."""
        predicted = self.predict(X)
        # Plain labels skip scikit-learn's checks, which take longer than a small prediction.
        plain = type(y) is np.ndarray and y.dtype.kind in "iub" and y.dtype == predicted.dtype and sample_weight is None
        if plain and y.size and y.shape == predicted.shape == (y.size,):
            return float((predicted == y).mean())
        return accuracy_score(y, predicted, sample_weight=sample_weight)

    def predict_log_proba(self, X: Any) -> Any:
        """Return the logarithms of the class probabilities for `X`."""
        probabilities = self.predict_proba(X)
        with np.errstate(divide="ignore"):
            return list(map(np.log, probabilities)) if isinstance(probabilities, list) else np.log(probabilities)


def fractions(totals: np.ndarray) -> np.ndarray:
    return totals / totals.sum() if totals.any() else totals
