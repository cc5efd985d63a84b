"""The public face of hgb: it checks, delegates and holds a model."""

import os
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from hgb.data.dataset import read_options
from hgb.errors import InputError
from hgb.model import store
from hgb.model.frame import trees_to_frame
from hgb.model.importance import TREE_KINDS, tree_importance
from hgb.model.model import Model
from hgb.params import check_parameters, suggestion, whole
from hgb.training import notes
from hgb.training.control import Progress
from hgb.training.fit import fit
from hgb.training.inputs import as_dataset, blocks_for_model, read_eval_sets, read_for_model
from hgb.training.problem import pose


class NotFittedError(InputError, AttributeError):
    """Also an AttributeError, so that `hasattr` works on fitted attributes."""


class Booster:
    """Gradient-boosted trees. docs/parameters.md lists the parameters; `preset` fills in those left unset."""

    def __init__(self, objective: Any = "auto", preset: str = "balanced", **params: Any) -> None:
        self._params = check_parameters({"objective": objective, "preset": preset, **params})
        self._options = read_options(self._params)
        self._fitted: Model | None = None

    @classmethod
    def _holding(cls, model: Model) -> Self:
        booster = cls(**notes.given_parameters(model))
        booster._fitted = model
        return booster

    @property
    def _model(self) -> Model:
        if self._fitted is None:
            raise NotFittedError("This Booster has no model yet. Call fit first.")
        return self._fitted

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters that were set."""
        return dict(self._params)

    def set_params(self, **params: Any) -> Self:
        """Change parameters for later fits; `n_jobs` and the options for reading also apply to later predictions."""
        checked = check_parameters(self._params | params)
        self._options, self._params = read_options(checked), checked
        return self

    def fit(
        self,
        data: Any,
        y: Any = None,
        *,
        target: Any = None,
        sample_weight: Any = None,
        group: Any = None,
        offset: Any = None,
        eval_set: Any = None,
        ignore: Any = None,
        categorical: Any = None,
        callbacks: Sequence[Callable[[Progress], Any]] | None = None,
        init_model: "Booster | str | os.PathLike[str] | None" = None,
    ) -> Self:
        """Train on `data`. `sample_weight`, `group` and `offset` are arrays or column names.

        After Ctrl-C it returns early, with the rounds so far.
        """
        began, params = time.monotonic(), self._params
        earlier = (
            None if init_model is None else (init_model if isinstance(init_model, Booster) else load(init_model))._model
        )
        roles = {"y": y, "target": target, "sample_weight": sample_weight, "group": group, "offset": offset}
        dataset = as_dataset(
            data, params, earlier.schema if earlier else None, **roles, ignore=ignore, categorical=categorical
        )
        problem = pose(dataset, params, read_eval_sets(eval_set, dataset, params), earlier)
        self._fitted = fit(problem, params, callbacks, began)
        if self.stopped_by_ == "interrupt":
            warnings.warn(f"Training was interrupted; the model has {self.best_iteration_} rounds.", stacklevel=2)
        return self

    def _rounds(self, rounds: int | None) -> int | None:
        allowed = whole(0, self._model.rounds)
        if rounds is not None and allowed.clean(rounds) is None:
            raise InputError(f"rounds must be {allowed.words}; got {rounds!r}.")
        return rounds

    def _scores(self, data: Any, offset: Any, rounds: int | None) -> np.ndarray:
        model, n_jobs = self._model, self._params.get("n_jobs")
        rounds = None if rounds is None else self._rounds(rounds)
        if type(data) is np.ndarray:
            return model.scores(*read_for_model(model, data, offset, self._options), rounds, n_jobs)
        blocks = blocks_for_model(model, data, offset, self._options)
        parts = [model.scores(table, offsets, rounds, n_jobs) for table, offsets, _ in blocks]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _staged(self, finish: Callable[[np.ndarray], np.ndarray], data: Any, offset: Any) -> Iterator[np.ndarray]:
        table, offsets = read_for_model(self._model, data, offset, self._options)
        return map(finish, self._model.staged_scores(table, offsets, self._params.get("n_jobs")))

    def predict(self, data: Any, *, offset: Any = None, rounds: int | None = None) -> np.ndarray:
        """Values, or class labels. `rounds` uses only the first so many."""
        return self._model.predictions(self._scores(data, offset, rounds))

    def predict_proba(self, data: Any, *, offset: Any = None, rounds: int | None = None) -> np.ndarray:
        """(rows, classes), in the order of `classes_`."""
        return self._model.probabilities(self._scores(data, offset, rounds))

    def decision_function(self, data: Any, *, offset: Any = None, rounds: int | None = None) -> np.ndarray:
        """Raw scores, before the loss's link function."""
        return _flat(self._scores(data, offset, rounds))

    def staged_predict(self, data: Any, *, offset: Any = None) -> Iterator[np.ndarray]:
        return self._staged(self._model.predictions, data, offset)

    def staged_predict_proba(self, data: Any, *, offset: Any = None) -> Iterator[np.ndarray]:
        return self._staged(self._model.probabilities, data, offset)

    def staged_decision_function(self, data: Any, *, offset: Any = None) -> Iterator[np.ndarray]:
        return self._staged(_flat, data, offset)

    def apply(self, data: Any, *, rounds: int | None = None) -> np.ndarray:
        """(rows, trees): the leaf that each row reaches, as numbered in the `leaf` column of `trees_to_frame`."""
        model = self._model
        table, _ = read_for_model(model.without_offset, data, None, self._options)
        return model.predictor.leaf_numbers(table, model.trees_of(self._rounds(rounds)), self._params.get("n_jobs"))

    def importance(self, kind: str = "gain") -> Any:
        """A pandas Series by input column, in the columns' order."""
        import pandas as pd

        if kind not in TREE_KINDS:
            raise InputError(f"There is no importance {kind!r}. {suggestion(str(kind), TREE_KINDS)}")
        return pd.Series(tree_importance(self._model, kind), self._model.schema.names, name=kind)

    def trees_to_frame(self) -> Any:
        """A pandas frame with one row for each node."""
        return trees_to_frame(self._model)

    def save(self, path: str | os.PathLike[str]) -> None:
        store.save(self._model, path)

    @property
    def classes_(self) -> np.ndarray:
        if self._model.classes is None:
            raise NotFittedError("This model has no classes.")
        return self._model.classes.copy()

    @property
    def feature_names_in_(self) -> np.ndarray:
        return np.array(self._model.schema.names, object)

    @property
    def n_features_in_(self) -> int:
        return len(self._model.schema.columns)

    @property
    def base_score_(self) -> np.ndarray:
        """The raw score that each output starts from."""
        return self._model.base_score.copy()

    @property
    def best_iteration_(self) -> int:
        """The number of rounds in the model. Early stopping drops those after the best."""
        return self._model.rounds

    @property
    def history_(self) -> dict[str, dict[str, list[float]]]:
        """`history_[set][metric]` has a value for each round that was trained."""
        return notes.history(self._model)

    @property
    def params_(self) -> dict[str, Any]:
        """The parameters as the preset completed them. `Booster(**params_)` trains the same model."""
        return notes.chosen_parameters(self._model)

    @property
    def stopped_by_(self) -> str | None:
        """ "time_limit", "callback" or "interrupt" if one of these cut training short."""
        return self._model.notes.get("stopped")

    def __repr__(self) -> str:
        return f"Booster({', '.join(f'{name}={value!r}' for name, value in self._params.items())})"

    def __getstate__(self) -> dict[str, Any]:
        return {"params": self._params, "model": self._fitted and store.to_bytes(self._fitted)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._params, self._options = state["params"], read_options(state["params"])
        self._fitted = state["model"] and store.from_bytes(state["model"])


def _flat(scores: np.ndarray) -> np.ndarray:
    return scores[:, 0] if scores.shape[1] == 1 else scores


def load(path: str | os.PathLike[str]) -> Booster:
    """Open a model that `Booster.save` wrote."""
    return Booster._holding(store.load(path))
