"""Cross-validation, from the data to a `CVResult`."""

import sys
import threading
import time as clock
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hgb.booster import Booster, ByRow, ColumnChoice
from hgb.dataset import side_columns
from hgb.dataset.dataset import Dataset
from hgb.errors import InputError
from hgb.explain import evaluation
from hgb.explain.input_columns import output_names
from hgb.io.formats.arrays import is_dask
from hgb.io.open_source import open_source
from hgb.io.read_options import read_options
from hgb.io.read_table import describe_columns
from hgb.jit.thread_pool import ThreadPool
from hgb.metrics.metric_registry import Metric
from hgb.model.later_dates import notice_later_dates
from hgb.model.model import Model
from hgb.model.prediction_input import blocks_for_model
from hgb.model_selection import folds as dividing
from hgb.model_selection import leakage
from hgb.model_selection.cv_result import CVResult, CVSetup
from hgb.model_selection.fold_trainer import FoldTrainer, average_folds, predictions
from hgb.model_selection.folds import Fold
from hgb.model_selection.oof_scoring import OofScorer
from hgb.model_selection.submission import Unlabelled, read_sample
from hgb.params import SWITCH, Constraint, check_parameters, whole
from hgb.table.table import Categories
from hgb.training import metadata
from hgb.training.fit_arguments import as_dataset
from hgb.training.validation.time_order import in_time_order, read_times
from hgb.utils.printable import printable
from hgb.utils.progress import Bar


def cv(
    data: Any,
    y: ArrayLike | None = None,
    *,
    target: ColumnChoice | None = None,
    id: str | Sequence[str] | None = None,
    test: Any = None,
    sample_submission: Any = None,
    folds: Any = 5,
    repeats: int = 1,
    time: ByRow | None = None,
    group: ByRow | None = None,
    sample_weight: ByRow | None = None,
    offset: ByRow | None = None,
    test_offset: ByRow | None = None,
    ignore: ColumnChoice | None = None,
    categorical: ColumnChoice | None = None,
    quick: bool = True,
    **params: Any,
) -> CVResult:
    """Train a model on each fold of `data`, score it on the rows that it did not see, and return a `CVResult`.

    `y`, `target`, `sample_weight`, `group`, `offset`, `ignore` and `categorical` describe the data as for
    `Booster.fit`, and `params` are the Booster's parameters.

    `folds` is a count, a fold number for each row, a column of these, a list of (training, held-out) rows, or a
    scikit-learn splitter. `repeats` divides the rows that many times. `time` is a column or an array of times, with
    which each fold is predicted from the rows before it. `quick` shortens the default preset's trial runs on a large
    table.

    `test` is data to predict with the average of the models, and `test_offset` is its offset. `id` names the columns
    that identify a row, which are not features. `sample_submission` is a file or a frame whose layout `to_submission`
    follows. docs/experiments.md has the details.
    """
    began, params, quick = clock.monotonic(), checked_parameters(params), checked("quick", quick, SWITCH)
    ids = list(dict.fromkeys(_several(id)))
    if not all(isinstance(name, str) for name in ids):
        raise InputError("`id` takes the names of columns.")
    roles = {"y": y, "target": target, "sample_weight": sample_weight, "group": group, "offset": offset}
    for name, value in {"test_offset": test_offset, "sample_submission": sample_submission}.items():
        if test is None and value is not None:
            raise InputError(f"`{name}` cannot take effect without `test`.")
    if ids and is_dask(test):
        test = test.persist()  # or a shuffle could give its ids and its predictions in different orders
    roles |= {"ignore": ignore, "categorical": categorical}
    with open_folds(data, params, ids, folds, repeats, time, roles) as (trainer, divided):
        blank, unlabelled = trainer.blank, None
        metrics, score_test = trainer_metrics(trainer, params), _test_scorer(trainer, test, test_offset, params)
        if score_test:
            unlabelled = _unlabelled(test, len(score_test(blank)), ids, params)
        name, outputs = (blank.target_names or ["prediction"])[0], output_names(blank)
        setup = CVSetup(OofScorer(trainer.labels, divided), metrics, blank.classes, name, outputs, unlabelled)
        if unlabelled and sample_submission is not None:
            setup = replace(setup, sample=read_sample(sample_submission, unlabelled, len(setup.columns)))
        if params.get("verbose"):
            print(describe_columns(trainer.table.schema), file=sys.stderr)

        # Folds in time order never train on the latest rows, so one more model learns from them all.
        everything = [] if time is None else [Fold(np.arange(trainer.table.rows), np.arange(0))]
        done, stopped = _train(trainer, divided + everything, params, quick, began)
        scored = {number: own for number, own in done.items() if number < len(divided)}
        members = [done[len(divided)][0]] if len(divided) in done else [model for model, _ in scored.values()]
        model = average_folds(members, params, stopped)
        tested = predictions(model, score_test(model)) if score_test else None

        setup = replace(setup, scorer=OofScorer(trainer.labels, [divided[number] for number in scored]))
        run = CVResult(setup, [own for _, own in scored.values()], tested)
        run.model, run.stopped_by = Booster.from_model(model, params), stopped
        run.notices = _notices(trainer, run, len(divided))
    for notice in run.notices:
        warnings.warn(notice, stacklevel=2)
    run.notices[:0] = trainer.dataset.notices  # which reading has warned of
    return run


def _several(given: Any) -> list[Any]:
    return [] if given is None else list(given) if isinstance(given, Iterable) and type(given) is not str else [given]


def checked(name: str, value: object, values: Constraint) -> Any:
    if (clean := values.clean(value)) is None:
        raise InputError(f"{name} must be {values.words}; got {value!r}.")
    return clean


def checked_parameters(params: dict[str, Any]) -> dict[str, Any]:
    for name in "checkpoint", "eval_set", "callbacks", "init_model":
        if params.get(name) is not None:
            raise InputError(f"`{name}` cannot take effect in cross-validation.")
    return check_parameters(params)


@contextmanager
def open_folds(
    data: Any, params: dict[str, Any], ids: list[str], folds: Any, repeats: int, time: Any, roles: dict[str, Any]
) -> Iterator[tuple[FoldTrainer, list[Fold]]]:
    """The data, read and divided. Whatever it holds on disk or on workers is freed at the end."""
    unread = [*ids, *([folds] if isinstance(folds, str) else [])]  # ids and fold numbers are not features
    if not isinstance(data, Dataset):
        roles = roles | {"ignore": [*_several(roles["ignore"]), *unread]}
    elif learned := [name for name in unread if name in data.schema.names]:
        raise InputError(f"The Dataset has {learned[0]!r} as a feature. Pass it to Dataset in `ignore`.")
    by_row = {"folds": folds, "time": time}
    with ExitStack() as stack:
        if is_dask(data):
            pages, data, by_row = side_columns.read_with_frame(data, roles, by_row, params)
            dataset = as_dataset(pages, params, None)
        else:
            dataset = as_dataset(data, params, None, **roles)
        if dataset is not data:
            stack.callback(dataset.close)
        trainer = stack.enter_context(FoldTrainer.open(dataset, params))
        yield trainer, _make_folds(trainer, data, by_row["folds"], repeats, by_row["time"], params)


def trainer_metrics(trainer: FoldTrainer, params: dict[str, Any]) -> list[Metric]:
    """Refuses, before any training, one that cannot measure this target."""
    metrics = evaluation.metrics(trainer.blank, params.get("metric"))
    for metric in metrics:
        metric.bind(trainer.train_set.train.labels.gather(), ThreadPool(1))
    return metrics


def fold_parameters(params: dict[str, Any]) -> dict[str, Any]:
    """Unless early stopping was asked for, folds stop on the loss, which is far less noisy than most metrics."""
    unused = ["time_limit", *([] if params.get("early_stopping_rounds") else ["metric"])]
    return {name: value for name, value in params.items() if name not in unused} | {"verbose": 0}


def _make_folds(
    trainer: FoldTrainer, data: Any, folds: Any, repeats: int, time: Any, params: dict[str, Any]
) -> list[Fold]:
    table, options, counted = trainer.table, read_options(params), trainer.counted
    repeats, is_count = checked("repeats", repeats, whole(1, 100)), np.isscalar(folds) and not isinstance(folds, str)
    if repeats > 1 and (time is not None or not is_count):
        raise InputError("`repeats` cannot take effect on folds that are fixed, by `time` or by `folds`.")
    if time is not None:
        times = read_times(time, data, trainer.dataset, options)
        made = dividing.forward(times, checked("With `time`, folds", folds, whole(1)), counted)
        trainer.train_set = in_time_order(trainer.train_set, trainer.dataset, time, times)
    elif is_count:
        count, random = checked("folds", folds, whole(2)), np.random.default_rng(params.get("random_state", 0))
        made = [fold for _ in range(repeats) for fold in dividing.numbered(_stratified_folds(trainer, count, random))]
    elif hasattr(folds, "split") and not isinstance(folds, str):
        made = dividing.listed(_split(folds, trainer), table.rows)
    else:
        folds = list(folds) if hasattr(folds, "__next__") else folds
        if isinstance(folds, list | tuple) and not any(map(np.isscalar, folds[:1])):
            made = dividing.listed(folds, table.rows)
        else:
            column = side_columns.by_row(folds, "folds", data, table, options)
            made = dividing.numbered(column.codes if isinstance(column, Categories) else _whole(column.values))
    if not made:
        raise InputError("`folds` holds out no rows.")
    for number, fold in enumerate(made):
        if not all(counted[side].any() for side in fold):
            raise InputError(f"Fold {number} has no rows to train on, or none to hold out.")
    return made


def _whole(numbers: np.ndarray) -> np.ndarray:
    if numbers.dtype.kind == "M" or (numbers != np.rint(numbers)).any():
        raise InputError("`folds` must give each row a whole number or a name. For folds in time order, pass `time`.")
    return numbers.astype(np.int64)


def _split(splitter: Any, trainer: FoldTrainer) -> list[Any]:
    y = trainer.labels.y if trainer.train_set.classes is None else trainer.strata
    try:
        return list(splitter.split(np.empty((len(y), 1), bool), y, trainer.group))
    except ValueError as error:
        raise InputError(f"`folds` cannot split these rows: {error}") from None


def _stratified_folds(trainer: FoldTrainer, count: int, random: np.random.Generator) -> np.ndarray:
    """Rows of weight 0 have no say in where the others go. They follow their group, if they have one."""
    counted, group_ids = trainer.counted, trainer.group_ids
    numbers = np.arange(len(counted)) % count
    numbers[counted] = dividing.stratified_folds(
        count, random, trainer.strata[counted], None if group_ids is None else group_ids[counted]
    )
    if group_ids is None:
        return numbers
    by_group = np.arange(group_ids.max() + 1) % count
    by_group[group_ids[counted]] = numbers[counted]
    return by_group[group_ids]


def _test_scorer(
    trainer: FoldTrainer, test: Any, offset: Any, params: dict[str, Any]
) -> Callable[[Model], np.ndarray] | None:
    """What gives a model's raw scores for `test`. Where memory counts, the rows are not kept between calls."""
    if test is None:
        return None
    if is_dask(test) or trainer.is_bounded:
        shape = -1, trainer.train_set.outputs
        return lambda model: Booster.from_model(model, params).decision_function(test, offset=offset).reshape(shape)
    blocks = list(blocks_for_model(trainer.blank, test, offset, read_options(params)))

    def scores(model: Model) -> np.ndarray:
        for table, _, _ in blocks:
            notice_later_dates(model, table)
        return np.concatenate([model.scores(*block[:2], None, params.get("n_jobs")) for block in blocks])

    return scores


def _unlabelled(test: Any, rows: int, ids: list[str], params: dict[str, Any]) -> Unlabelled:
    if isinstance(test, Dataset):
        if ids:
            raise InputError("A Dataset keeps no ids. Pass `test` as a file or a frame.")
        return Unlabelled(rows, {}, test.schema.names)
    if is_dask(test) and hasattr(test, "columns"):
        written = (
            side_columns.as_written(open_source(side_columns.of_frame(test, ids, "id"), read_options(params)), ids)
            if ids
            else {}
        )
        return Unlabelled(rows, written, list(map(str, test.columns)))
    source = open_source(test, read_options(params))
    return Unlabelled(rows, side_columns.as_written(source, ids), source.names if source.named else [])


def _train(
    trainer: FoldTrainer, folds: list[Fold], params: dict[str, Any], quick: bool, began: float
) -> tuple[dict[int, tuple[Model, np.ndarray]], str | None]:
    """Each finished fold's model and held-out predictions, and what cut training short."""
    done, own, width = {}, fold_parameters(params), trainer.width(params, quick)

    def work(number: int, threads: int) -> None:
        limits: dict[str, Any] = {"n_jobs": threads}
        if "time_limit" in params:
            turns = -(-len(folds) // width) - number // width
            limits["time_limit"] = max((began + params["time_limit"] - clock.monotonic()) / turns, 1e-6)
        model = trainer.train(number, folds[number].train, own | limits, quick)
        if model.metadata["stopped"] == "interrupt":
            trainer.halted.set()
        done[number] = model, trainer.predictions(model, folds[number].held_out, threads)
        with drawing:
            bar.update(len(done))

    drawing = threading.Lock()
    with Bar("Folds", len(folds), params.get("verbose")) as bar:
        trainer.side_by_side(work, len(folds), width, params.get("n_jobs"))
    done = dict(sorted(done.items()))
    if not trainer.halted.is_set():
        return done, next((model.metadata["stopped"] for model, _ in done.values() if model.metadata["stopped"]), None)
    if not any(len(folds[number].held_out) for number in done):
        raise KeyboardInterrupt
    return {number: pair for number, pair in done.items() if not pair[0].metadata["stopped"]} or done, "interrupt"


def _notices(trainer: FoldTrainer, run: CVResult, planned: int) -> list[str]:
    found, group_ids = list(leakage.find(trainer.dataset, run.model.model_)), trainer.group_ids
    found += metadata.notices(run.model.model_)
    if group_ids is not None and any(
        np.isin(group_ids[fold.held_out], group_ids[fold.train]).any() for fold in run.folds
    ):
        alike = "Copies of one row" if trainer.train_set.targets.group is None else "Rows of one group"
        found.append(f"{alike} are on both sides of a fold, so the score may be too good.")
    if unmeasured := np.count_nonzero(np.isnan(run.fold_scores)):
        metric = printable(run.metric)
        found.append(f"{metric} cannot measure {unmeasured} of the {len(run.folds)} folds alone; they score NaN.")
    if trainer.room.has_bound:
        found.append("`memory_limit` left room for fewer trees than the folds would have grown.")
    if run.stopped_by == "interrupt":
        found.append(f"Training was interrupted; the run has {len(run.folds)} of {planned} folds.")
    return found
