"""What random forests and bagging share: a mean of trees, each grown on its own draw of the rows."""

import numbers
import warnings
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.metrics import accuracy_score, r2_score

from hgb.booster import Booster
from hgb.data.dataset import MAX_ROWS, Dataset
from hgb.errors import InputError
from hgb.estimators.base import Estimator, shares
from hgb.estimators.inputs import read_training
from hgb.estimators.trees import fitted_trees
from hgb.model.model import Model
from hgb.rows.bag import Urn
from hgb.runtime.progress import Bar
from hgb.training.forest import Bags, Lesson, as_list, grow_forest, out_of_bag


class Averaging(Estimator):
    _draws: list[tuple[Bags, int, np.ndarray | None]]  # by tree: its bags, its seed and the rows that had weight

    def _read(self, X: Any, y: Any, sample_weight: Any) -> tuple[Dataset, np.ndarray | None, Model | None]:
        """The data, its classes and the model that `warm_start` adds to."""
        if self.oob_score and not self.bootstrap:
            raise InputError("oob_score needs bootstrap=True.")
        earlier = self._model if self.warm_start and hasattr(self, "booster_") else None
        if earlier and self.n_estimators < len(earlier.trees):
            raise InputError(
                f"With warm_start, n_estimators={self.n_estimators} cannot be below the {len(earlier.trees)} there are."
            )
        schema = earlier.schema if earlier else None
        dataset, classes = read_training(self, X, y, sample_weight, schema, n_jobs=self.n_jobs)
        if earlier and earlier.classes is not None:
            classes = earlier.classes
        elif earlier and dataset.targets.y[:1].size != len(earlier.base_score):
            raise InputError(f"With warm_start, y must still have {len(earlier.base_score)} columns.")
        return dataset, classes, earlier

    def _urn(self, rows: int, chances: np.ndarray | None, total_weight: float) -> Urn:
        """As in scikit-learn, weights are the chances of being drawn, and a share of the rows is one of their total."""
        wanted = rows if self.max_samples is None else self.max_samples
        draws = int(wanted) if isinstance(wanted, numbers.Integral) else max(1, int(wanted * total_weight))
        most = MAX_ROWS if self.bootstrap else rows
        if draws > most:
            raise InputError(f"max_samples={self.max_samples!r} comes to {draws:,} rows; the limit here is {most:,}.")
        return Urn(rows, draws, self.bootstrap, chances)

    def _grow(self, lesson: Lesson, bags: Bags, earlier: Model | None, **style: bool) -> None:
        seeds = self._seeds(self.n_estimators)[len(earlier.trees) if earlier else 0 :]
        if earlier and not seeds:
            warnings.warn("warm_start without a higher n_estimators adds no trees.", stacklevel=3)
            model = earlier
        else:
            with Bar("Growing trees", len(seeds), int(self.verbose > 0)) as bar:
                model = grow_forest(lesson, bags, seeds, self.n_jobs, earlier=earlier, report=bar.update, **style)
        weight = lesson.dataset.all_targets.weight
        kept = None if weight is None else np.flatnonzero(weight)
        self._draws = (self._draws if earlier else []) + [(bags, seed, kept) for seed in seeds]
        self._forget()
        self._keep(Booster._holding(model))
        if model.classes is not None:
            self.classes_, self.n_classes_ = model.classes, len(model.classes)
        if self.oob_score:
            self._score_out_of_bag(lesson.dataset)

    def _score_out_of_bag(self, dataset: Dataset) -> None:
        model, rows = self._model, dataset.table.rows
        if len({(bags.row_count, None if kept is None else kept.tobytes()) for bags, _, kept in self._draws}) > 1:
            raise InputError("oob_score with warm_start needs the same rows in every fit.")
        left_out = (np.bincount(self._sample(*draw), minlength=rows) == 0 for draw in self._draws)
        scores, counts = out_of_bag(model, dataset.table, left_out, self.n_jobs)
        judged = counts > 0
        if not judged.all():
            warnings.warn(
                f"{rows - judged.sum():,} rows were in every tree's bag. Their out-of-bag predictions are NaN, and "
                "oob_score_ leaves them out. Use more trees.",
                stacklevel=4,
            )
        predictions = np.array(model.loss.predict(scores))
        predictions[~judged] = np.nan
        setattr(self, "oob_decision_function_" if is_classifier(self) else "oob_prediction_", predictions)
        measure = self.oob_score if callable(self.oob_score) else accuracy_score if is_classifier(self) else r2_score
        y = dataset.all_targets.y[judged]
        self.oob_score_ = measure(y, model.predictions(scores[judged])) if len(y) else np.nan

    @staticmethod
    def _sample(bags: Bags, seed: int, kept: np.ndarray | None) -> np.ndarray:
        weights = bags.row_weights(seed)
        rows = as_list(weights) if isinstance(bags.rows, Urn) else np.flatnonzero(weights)
        return rows if kept is None else kept[rows]

    @property
    def estimators_samples_(self) -> list[np.ndarray]:
        """Each tree's rows, as often as they were drawn."""
        return [self._sample(*draw) for _, draw in zip(self.estimators_, self._draws, strict=True)]

    @property
    def estimators_(self) -> list[Any]:
        return fitted_trees(self, len(self._model.trees))

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of the fall in impurity, averaged over the trees."""
        return shares(np.sum([tree.feature_importances_ for tree in self.estimators_], axis=0))

    def predict(self, X: Any) -> np.ndarray:
        return self._model.predictions(self._scores(X))


def total_weight(sample_weight: Any, dataset: Dataset) -> float:
    """Of the weights as they were given; a Dataset scales small ones up."""
    if sample_weight is None or isinstance(sample_weight, str):
        return dataset.rows if dataset.targets.weight is None else dataset.targets.weight.sum()
    return np.broadcast_to(np.asarray(sample_weight, np.float64).ravel(), dataset.table.rows).sum()
