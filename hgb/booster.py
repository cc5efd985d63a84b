"""The public face of hgb: it checks, delegates and holds a model."""

from __future__ import annotations

import os
import time as clock
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from hgb.dataset.dask_frame import goes_beside
from hgb.errors import InputError, NotFittedError
from hgb.explain import conformal, evaluation, partial_dependence
from hgb.explain.importance import importance
from hgb.explain.shap import Explainer
from hgb.explain.tree_frame import trees_to_frame
from hgb.io.formats.arrays import is_dask
from hgb.io.read_options import ReadOptions, read_options
from hgb.model import serialization
from hgb.model.later_dates import notice_later_dates
from hgb.model.model import Model, flat
from hgb.model.prediction_input import blocks_for_model, cluster_scores, read_for_model, table_for_model
from hgb.params import check_parameters, suggestion
from hgb.table.table import Table
from hgb.training import metadata
from hgb.training.fit import fit
from hgb.training.fit_arguments import as_dataset, read_eval_sets
from hgb.training.loop import Progress
from hgb.training.memory_plan import choose_storage
from hgb.training.training_set import LabelledRows
from hgb.training.validation import time_order
from hgb.utils.atomic_write import replacing

if TYPE_CHECKING:
    import pandas as pd

    from hgb.explain.summary import Summary


ByRow = ArrayLike | str  # a value for each row, or the name of the column that holds them
ColumnChoice = str | int | Sequence[str | int]  # by name or by position


class Booster:
    """A model of gradient-boosted trees.

    `objective` is the name of the loss, or a function that gives its gradient and hessian; "auto" chooses by the
    target. `params` are the other parameters, which docs/parameters.md lists, and `preset` fills in those left unset.

    Wherever a method takes `data`, that may be a path, a data frame, an array, a sparse matrix or a Dataset.
    """

    def __init__(self, objective: str | Callable[..., Any] = "auto", preset: str = "balanced", **params: Any) -> None:
        self._params = check_parameters({"objective": objective, "preset": preset, **params})
        self._options = read_options(self._params)
        self._fitted: Model | None = None

    @classmethod
    def from_model(cls, model: Model, params: Mapping[str, Any] | None = None) -> Self:
        """Wrap a fitted `model`. Unless `params` are given, the Booster has those that the model was trained with."""
        booster = cls(**(metadata.given_parameters(model) if params is None else params))
        booster._fitted = model
        return booster

    @classmethod
    def from_params(cls, params: Mapping[str, Any], like: str, **own: Any) -> Self:
        """Make a Booster from another library's `params`, with a warning that names any that are left out.

        `like` is "lightgbm", "xgboost" or "catboost". `own` are hgb's parameters, which win over the translated ones.
        """
        from hgb.interop.parameter_aliases import translate

        translated, left_out = translate(params, like, own)
        booster = cls(**translated)
        if left_out:
            lines = "".join(f"\n  {name}: {reason}" for name, reason in left_out.items())
            warnings.warn(f"These {like} parameters were not translated:{lines}", stacklevel=2)
        return booster

    @property
    def n_jobs(self) -> int | None:
        """The number of threads that was set, or None for every core."""
        return self._params.get("n_jobs")

    @property
    def read_options(self) -> ReadOptions:
        """The parameters that say how files and text are read."""
        return self._options

    @property
    def model_(self) -> Model:
        """The fitted model: its columns, features, trees and loss."""
        if self._fitted is None:
            raise NotFittedError("This Booster has no model yet. Call fit first.")
        return self._fitted

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters that were set. `deep` has no effect; scikit-learn passes it."""
        return dict(self._params)

    def set_params(self, **params: Any) -> Self:
        """Change `params` for later fits. `n_jobs` and the options for reading also apply to later predictions."""
        checked = check_parameters(self._params | params)
        self._options, self._params = read_options(checked), checked
        return self

    def fit(
        self,
        data: Any,
        y: ArrayLike | None = None,
        *,
        target: ColumnChoice | None = None,
        sample_weight: ByRow | None = None,
        group: ByRow | None = None,
        offset: ByRow | None = None,
        time: ByRow | None = None,
        eval_set: Any = None,
        ignore: ColumnChoice | None = None,
        categorical: ColumnChoice | None = None,
        callbacks: Sequence[Callable[[Progress], object]] | None = None,
        init_model: Booster | str | os.PathLike[str] | None = None,
    ) -> Self:
        """Train on `data` and return this Booster. After Ctrl-C it returns early, with the rounds so far.

        Give the values to predict as `y`, or name their column or columns as `target`. `sample_weight` weights the
        rows, `group` marks the rows of one query or entity, and `offset` is a raw score that each row starts from; each
        is an array or a column's name. `ignore` lists columns that are not features, and `categorical` lists columns
        that are to be read as categories. `time` is an array or a column of dates or numbers that orders the rows, and
        says that the rows to predict come later.

        `eval_set` is data to measure after each round, such as `(X, y)` or a path, or a list of these. Each of
        `callbacks` is called with a `Progress` after each round, and returns True to stop. `init_model` is a Booster,
        or the path of a saved one, whose trees the fit adds to.
        """
        began, params = clock.monotonic(), self._params
        start_model = None if init_model is None else _as_model(init_model)
        roles = {"y": y, "target": target, "sample_weight": sample_weight, "group": group, "offset": offset}
        dataset = as_dataset(
            data, params, start_model.schema if start_model else None, **roles, ignore=ignore, categorical=categorical
        )
        if dataset.memory_limit:
            params = {"memory_limit": dataset.memory_limit} | params
        try:
            with (
                read_eval_sets(eval_set, dataset, params) as evals,
                choose_storage(dataset, params, evals, start_model) as (train_set, room),
            ):
                if time is not None:
                    time_order.require_aligned(time, data, dataset)
                    times = time_order.read_times(time, data, dataset, self._options)
                    train_set = time_order.in_time_order(train_set, dataset, time, times)
                self._fitted = fit(train_set, params, callbacks, began, room)
        finally:
            if dataset is not data:
                dataset.close()
        for notice in metadata.notices(self.model_):
            warnings.warn(notice, stacklevel=2)
        if self.stopped_by_ == "time_limit" and not self.best_iteration_:
            warnings.warn("time_limit ran out before the first round, so the model predicts a constant.", stacklevel=2)
        if room.has_bound:
            warnings.warn("`memory_limit` left room for fewer trees than the fit would have grown.", stacklevel=2)
        if self.stopped_by_ == "interrupt":
            warnings.warn(f"Training was interrupted; the model has {self.best_iteration_} rounds.", stacklevel=2)
        return self

    def _read(self, data: Any, offset: Any) -> tuple[Table, np.ndarray | None]:
        return read_for_model(self.model_, data, offset, self._options)

    def read_features(self, data: Any) -> Table:
        """Read from `data` the columns that the model was trained on."""
        return table_for_model(self.model_, data, self._options)

    def read_labelled(self, data: Any, y: ArrayLike | None = None, **roles: Any) -> LabelledRows:
        """Read `data` with its targets. `y` and `roles` are as for `evaluate`."""
        return evaluation.read(self.model_, evaluation.arguments(data, y, roles), self._options)

    def _scores(self, data: Any, offset: Any, rounds: int | None) -> np.ndarray:
        model, n_jobs = self.model_, self.n_jobs
        rounds = model.checked_rounds(rounds)
        if type(data) is np.ndarray:
            return model.scores(*read_for_model(model, data, offset, self._options), rounds, n_jobs)
        if is_dask(data) and (offset is None or isinstance(offset, str) or goes_beside(data, offset)):
            return cluster_scores(model, data, offset, self._options, rounds)
        blocks = blocks_for_model(model, data, offset, self._options)
        parts = []
        for table, offsets, _ in blocks:
            notice_later_dates(model, table)
            parts.append(model.scores(table, offsets, rounds, n_jobs))
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _staged(self, finish: Callable[[np.ndarray], np.ndarray], data: Any, offset: Any) -> Iterator[np.ndarray]:
        table, offsets = self._read(data, offset)
        return map(finish, self.model_.staged_scores(table, offsets, self.n_jobs))

    def predict(self, data: Any, *, offset: ByRow | None = None, rounds: int | None = None) -> np.ndarray:
        """Return a value, or a class label, for each row of `data`.

        `offset` is an array or a column's name, for a model that was trained with one. With `rounds`, only the first so
        many rounds are used.
        """
        return self.model_.predictions(self._scores(data, offset, rounds))

    def predict_proba(self, data: Any, *, offset: ByRow | None = None, rounds: int | None = None) -> np.ndarray:
        """Return the probabilities for `data`, with a column for each of `classes_`.

        `offset` and `rounds` are as for `predict`.
        """
        return self.model_.probabilities(self._scores(data, offset, rounds))

    def decision_function(self, data: Any, *, offset: ByRow | None = None, rounds: int | None = None) -> np.ndarray:
        """Return the raw scores for `data`, before the loss's link function.

        `offset` and `rounds` are as for `predict`.
        """
        return flat(self._scores(data, offset, rounds))

    def staged_predict(self, data: Any, *, offset: ByRow | None = None) -> Iterator[np.ndarray]:
        """Yield what `predict` gives for `data` and `offset` after each round."""
        return self._staged(self.model_.predictions, data, offset)

    def staged_predict_proba(self, data: Any, *, offset: ByRow | None = None) -> Iterator[np.ndarray]:
        """Yield what `predict_proba` gives for `data` and `offset` after each round."""
        self.model_.probabilities(self.model_.base_score[None])  # so that a regressor is refused now, not when iterated
        return self._staged(self.model_.probabilities, data, offset)

    def staged_decision_function(self, data: Any, *, offset: ByRow | None = None) -> Iterator[np.ndarray]:
        """Yield what `decision_function` gives for `data` and `offset` after each round."""
        return self._staged(flat, data, offset)

    def apply(self, data: Any, *, rounds: int | None = None) -> np.ndarray:
        """Return the leaf that each row of `data` reaches in each tree, of the first `rounds` rounds if that is given.

        Leaves are numbered as in the `leaf` column of `trees_to_frame`.
        """
        model = self.model_
        return model.predictor.leaf_numbers(
            self.read_features(data), model.trees_of(model.checked_rounds(rounds)), self.n_jobs
        )

    def shap_values(self, data: Any) -> np.ndarray:
        """Return the SHAP values for `data`, shaped (rows, columns) or (rows, columns, outputs).

        With `expected_value_`, and the offset if there is one, they add up to the raw score.
        """
        return flat(Explainer(self.model_).values(self.read_features(data), self.n_jobs))

    def shap_interaction_values(self, data: Any) -> np.ndarray:
        """Return the SHAP interaction values for `data`, shaped (rows, columns, columns), with any outputs last.

        Summed over either axis of columns, they are `shap_values`.
        """
        return flat(Explainer(self.model_).interactions(self.read_features(data), self.n_jobs))

    def importance(self, kind: str = "gain", data: Any = None, y: ArrayLike | None = None, **options: Any) -> pd.Series:
        """Return a pandas Series of each input column's importance, in the columns' order.

        A `kind` of "gain", "split" or "cover" is read from the trees, and "shap" takes `data`. "permutation" takes
        `data` and `y` as `evaluate` does; its `options` are the keywords of `evaluate`, and `repeats` for the number of
        shuffles.
        """
        return importance(self.model_, kind, data, y, options, self._params, self._options)

    def evaluate(self, data: Any, y: ArrayLike | None = None, *, metric: Any = None, **roles: Any) -> dict[str, float]:
        """Measure the model on `data`, and return each metric's value by name.

        `y` holds the true values; by default they are read from the column that training used. `metric` is a name, a
        function or a list of these, and by default the Booster's own. `roles` are `target`, `sample_weight`, `group`
        and `offset`, as for `fit`.
        """
        rows = self.read_labelled(data, y, **roles)
        metrics = evaluation.metrics(self.model_, self._params.get("metric") if metric is None else metric)
        return evaluation.evaluate(self.model_, rows, metrics, self.n_jobs)

    def partial_dependence(
        self, data: Any, columns: Any, *, grid: Any = 30, raw: bool = False, offset: ByRow | None = None
    ) -> pd.DataFrame:
        """Return a frame of the mean prediction for `data` with one or two `columns` set to each value of a grid.

        `grid` is a number of values to take from the data, or the values; for two columns it may be a pair of these.
        With `raw`, the means are of raw scores. `offset` is as for `predict`.
        """
        return partial_dependence.partial_dependence(
            self.model_, *self._read(data, offset), columns, grid, raw, self.n_jobs
        )

    def predict_interval(
        self, data: Any, calibration: Any, *, coverage: float = 0.9, offset: ByRow | None = None
    ) -> np.ndarray:
        """Return a lower and an upper conformal bound for each row of `data`.

        `calibration` is rows that training did not see, given like an `eval_set`. `coverage` is the fraction of the
        true values that should lie between their bounds. `offset` is as for `predict`.
        """
        model = self.model_
        margin = conformal.margin(model, self.read_labelled(calibration, None), coverage, self.n_jobs)
        return conformal.widened(model, self._scores(data, offset, None), margin)

    def summary(self) -> Summary:
        """Return a description that prints as text, and shows as a table in a notebook."""
        from hgb.explain.summary import summarise

        return summarise(self.model_)

    def trees_to_frame(self) -> pd.DataFrame:
        """Return a pandas frame with one row for each node."""
        return trees_to_frame(self.model_)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to the file `path`, which `hgb.load` opens."""
        serialization.save(self.model_, path)

    def export(self, path: str | os.PathLike[str], format: str, *, transformed: bool = False) -> None:
        """Write the model to the file `path` in another `format`: "xgboost" for its JSON, or "onnx".

        With `transformed`, the written model takes `transform(data)`, which lets it hold any encoding.
        """
        from hgb.interop.exporters import to_onnx, to_xgboost
        from hgb.interop.exporters.export import Export

        writers = {"xgboost": to_xgboost.write, "onnx": to_onnx.write}
        if not isinstance(format, str) or format not in writers:
            raise InputError(f"There is no format {format!r}. {suggestion(str(format), writers)}")
        content = writers[format](Export(self.model_, transformed))
        with replacing(path) as file:
            file.write(content)

    def transform(self, data: Any) -> np.ndarray:
        """Return the float32 matrix that a model exported with `transformed=True` takes in place of `data`."""
        from hgb.interop.exporters.export import transform

        return transform(self.model_, self.read_features(data), self.n_jobs)

    @property
    def expected_value_(self) -> float | np.ndarray:
        """The raw score when no column is known: a number, or one for each output. It leaves an offset out."""
        expected = Explainer(self.model_).expected_value
        return float(expected[0]) if len(expected) == 1 else expected

    @property
    def classes_(self) -> np.ndarray:
        """The class labels, in the order of the columns of `predict_proba`."""
        if self.model_.classes is None:
            raise NotFittedError("This model has no classes.")
        return self.model_.classes.copy()

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of the columns that the model reads."""
        return np.array(self.model_.schema.names, object)

    @property
    def n_features_in_(self) -> int:
        """The number of columns that the model reads."""
        return len(self.model_.schema.columns)

    @property
    def base_score_(self) -> np.ndarray:
        """The raw score that each output starts from."""
        return self.model_.base_score.copy()

    @property
    def best_iteration_(self) -> int:
        """The number of rounds in the model. Early stopping drops those after the best."""
        return self.model_.rounds

    @property
    def history_(self) -> dict[str, dict[str, list[float]]]:
        """`history_[set][metric]` has a value for each round that was trained."""
        return metadata.history(self.model_)

    @property
    def params_(self) -> dict[str, Any]:
        """The parameters as the preset completed them. `Booster(**params_)` trains the same model."""
        return metadata.chosen_parameters(self.model_)

    @property
    def stopped_by_(self) -> str | None:
        """What cut training short, if anything: "time_limit", "memory_limit", "callback" or "interrupt"."""
        return self.model_.metadata.get("stopped")

    def __repr__(self) -> str:
        return f"Booster({', '.join(f'{name}={value!r}' for name, value in self._params.items())})"

    def __getstate__(self) -> dict[str, Any]:
        return {"params": self._params, "model": self._fitted and serialization.to_bytes(self._fitted)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._params, self._options = state["params"], read_options(state["params"])
        self._fitted = state["model"] and serialization.from_bytes(state["model"])


def _as_model(init_model: object) -> Model:
    if isinstance(init_model, str | os.PathLike):
        init_model = load(init_model)
    if not isinstance(init_model, Booster):
        raise InputError(f"`init_model` must be a Booster or the path of a saved one; got {init_model!r:.80}.")
    return init_model.model_


def load(path: str | os.PathLike[str]) -> Booster:
    """Open the model that `Booster.save` wrote to `path`."""
    return Booster.from_model(serialization.load(path))


def import_model(
    path: str | os.PathLike[str],
    *,
    columns: Sequence[str] | None = None,
    categories: Mapping[Any, Sequence[Any]] | None = None,
) -> Booster:
    """Open XGBoost's JSON model or LightGBM's text model at `path`.

    `columns` replaces the file's column names. `categories` maps a column to its levels in the order of their codes.
    """
    from hgb.interop.importers import import_file

    return Booster.from_model(import_file.import_model(path, columns, categories))
