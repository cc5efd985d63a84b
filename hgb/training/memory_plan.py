"""Whether a fit's rows are in memory or in pages."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from hgb.binning.binarize import ROWS_PER_MASK
from hgb.dataset.dataset import Dataset
from hgb.dataset.ingest import require_two_classes
from hgb.dataset.labelled_table import LabelledTable
from hgb.dataset.storage.page_splitting import split_pages
from hgb.dataset.storage.paged_partitions import ResourceLimits
from hgb.errors import InputError
from hgb.io.formats.arrays import is_sparse
from hgb.jit.cpu_count import thread_count
from hgb.jit.structs import round_up
from hgb.losses.loss import Loss
from hgb.model.model import Model
from hgb.params import Settings
from hgb.training.auto import planning
from hgb.training.auto.effort import EFFORTS
from hgb.training.auto.presets import runs_trials
from hgb.training.auto.trials import SCREENING_ROWS
from hgb.training.memory_estimate import MemoryEstimate, Runs, TreeBudget, copies, refuse
from hgb.training.metric_evaluation import GATHERED_SCORES
from hgb.training.training_set import TrainingSet, UnencodedRows, build_training_set, resolve_loss, training_set_on
from hgb.utils import system_memory

_SURELY_FITS = 64 << 20  # so that a small fit does not ask the system
_TRIALS_IN_MEMORY = 32 << 20  # however low the limit: the trials of a small table would crawl in pages
_AFTER_TRIALS = 0.6  # of what is spare, as the best trial and its sample are kept
_RESIDENT_FRACTION = 0.3  # of what is spare; the rest is for the pages being worked on, and for histograms
_WORKED_FRACTION = 0.3  # for the scores and gradients of the pages being worked on
_MORE_TREES_FRACTION = 0.2  # for trees beyond those that were expected
_FEWEST_PAGE_ROWS = 256
_COPIED_CELL = 10  # bytes of a value, its bin and whether it is missing
_USUAL_TRIAL_ROUNDS, _USUAL_ROUNDS, _USUAL_LEAVES = 150, 400, 255


def _runs(rows: int, features: int, pairs: bool, params: dict[str, Any]) -> Runs:
    """Where the rounds are not known beforehand, those of a usual fit. `pairs` says if categories may be tried."""
    models, stops = params.get("n_models", 1), params.get("early_stopping_rounds")
    rounds = params.get("n_estimators", Settings.n_estimators if params.get("preset") == "plain" else _USUAL_ROUNDS)
    if stops or "time_limit" in params:
        rounds = min(rounds, _USUAL_TRIAL_ROUNDS)
    if not runs_trials(params):
        held_out = int(rows * params.get("validation_fraction", 0.1 if stops else "metric" in params))
        return Runs(models, models * rounds * copies(models, params.get("checkpoint")), held_out)
    effort, large = 5 if params.get("preset") == "best" else 1, rows > planning.LARGE_ROWS
    tried, fraction = (
        planning.SAMPLE_ROWS if large else rows,
        params.get("validation_fraction", min(0.2, 30_000 / rows)),
    )
    folds = EFFORTS[params.get("preset", "balanced")].folds(tried, features, fraction)
    trials = folds * (2 + pairs)  # the first and the best stay alive beside the one that runs
    final = folds * _USUAL_TRIAL_ROUNDS + models * rounds * copies(models, params.get("checkpoint"))
    trees, held_out = max(trials * _USUAL_TRIAL_ROUNDS, final), int(folds * fraction * rows)
    if large:
        return Runs(models, trees, held_out, trials * tried)
    # A short fit on a small table is averaged, if its trees turn out to have the room.
    models = params.get("n_models", int(np.clip(effort**2 * 5e6 / (rows * features), 1, 4 if effort == 1 else 10)))
    return Runs(max(trials, folds + models), trees, held_out, min(rows, SCREENING_ROWS))


def _budget(dataset: Dataset, eval_rows: int, loss: Loss, outputs: int, params: dict[str, Any]) -> MemoryEstimate:
    rows, features, plain = dataset.rows, dataset.features, params.get("preset") == "plain"
    leaves = params.get("max_leaves", 31 if plain else int(np.clip(rows // 1500, 31, 255))) or _USUAL_LEAVES
    leaves = min(leaves, 2 ** min(params.get("max_depth") or 16, 16), 1 + rows // params.get("min_samples_leaf", 5))
    return MemoryEstimate(
        rows=rows,
        eval_rows=eval_rows,
        features=len(features),
        bins=sum(feature.n_bins for feature in features),
        outputs=outputs,
        target_columns=dataset.roles.y[:1].size,
        leaves=leaves,
        width=outputs if params.get("vector_leaves", loss.classifies and not plain) else 1,
        has_categories=not dataset.schema.all_numbers,
        derives=not plain or bool(params.get("target_statistics")),
        models=params.get("n_models", 1),
        runs=_runs(rows, len(features), not dataset.schema.all_numbers, params),
        threads=thread_count(params.get("n_jobs")),
    )


def _unsummable(dataset: Dataset, loss: Loss) -> str | None:
    """What keeps the rows from being worked on page by page."""
    if is_sparse(dataset.table.matrix):
        return "A sparse matrix"
    if loss.name == "custom":
        return "An `objective` that is a function"
    return f"objective={loss.name!r}" if loss.couples_rows else None


def _stays_in_memory(
    dataset: Dataset, loss: Loss, params: dict[str, Any], needed: int, limit: int | None, spare: float
) -> bool:
    """What cannot be paged stays, or is refused if it is on a cluster or over a `limit` that the user set."""
    if fault := _unsummable(dataset, loss):
        if dataset.is_remote:
            advice = "Call compute() on the frame"
        elif limit and needed > spare:
            advice = f"Raise `memory_limit` to {(1.1 * needed + dataset.footprint) / 1e6 + 1:.0f}MB"
        else:
            return True
        raise InputError(
            f"{fault} needs all the rows in one process's memory: it cannot be summed over parts. {advice}."
        )
    if runs_trials(params) and dataset.rows <= planning.LARGE_ROWS:  # the trials see all the rows
        return needed <= max(spare, _TRIALS_IN_MEMORY)
    return needed <= spare and not dataset.is_remote


def _left_for_pages(budget: MemoryEstimate, limit: int | None, spare: float, needed: int) -> float:
    """What is spare once all that cannot be paged has its part. `needed` would do for the rows in memory."""
    fixed = budget.beside_pages(GATHERED_SCORES) + budget.trees()
    least = fixed + _FEWEST_PAGE_ROWS * budget.page_row() / _WORKED_FRACTION
    if limit and least > max(spare, system_memory.NEGLIGIBLE):
        refuse(limit, budget.outputs, limit - spare + 1.1 * min(least, needed), budget.trees())
    return max(spare - fixed, min(spare / 4, system_memory.NEGLIGIBLE))


@contextmanager
def choose_storage(
    dataset: Dataset,
    params: dict[str, Any],
    evals: Sequence[LabelledTable],
    init_model: Model | None,
    in_folds: bool = False,
) -> Iterator[tuple[TrainingSet, TreeBudget]]:
    """The training set and the room for its trees. Whatever it holds on disk or on workers is freed at the end.

    If it is to be trained on `in_folds`, memory must also hold a fold's copy of the columns and the bins.
    """

    def in_memory() -> TrainingSet:
        watched = [(own.table_for(dataset.schema), own.all_targets) for own in evals]
        table = dataset.training_table.take(slice(None)) if dataset.is_remote else None
        return build_training_set(dataset, params, watched, init_model, table, objective)

    if dataset.paged and not init_model and params.get("objective", "auto") in ("auto", "log_loss", "exponential"):
        require_two_classes(dataset.paged)
    objective = resolve_loss(
        dataset.paged.like if dataset.paged else dataset.targets, dataset.schema, params, init_model
    )
    loss, outputs = objective.loss, objective.outputs
    eval_rows, limit = sum(own.table.rows for own in evals), params.get("memory_limit", dataset.memory_limit)
    budget = _budget(dataset, eval_rows, loss, outputs, params)
    stored_cells = dataset.bins.cells if is_sparse(dataset.table.matrix) else None
    for_rows = budget.in_memory(stored_cells)
    if in_folds:
        for_rows += _COPIED_CELL * (dataset.rows * len(dataset.features) if stored_cells is None else stored_cells)
    if not dataset.paged and limit is None and for_rows < _SURELY_FITS:
        yield in_memory(), TreeBudget()
        return
    spare = system_memory.default_limit() if limit is None else max(limit - dataset.footprint, limit / 4)
    needed = for_rows + budget.trees() * bool(limit)
    if _stays_in_memory(dataset, loss, params, needed, limit, spare):
        yield in_memory(), TreeBudget(max(spare - for_rows, system_memory.NEGLIGIBLE))
        return
    n_jobs, spare = params.get("n_jobs"), _left_for_pages(budget, limit, spare, needed)
    page_rows = max(int(_WORKED_FRACTION * max(spare, system_memory.NEGLIGIBLE) / budget.page_row()), _FEWEST_PAGE_ROWS)
    trees = TreeBudget(max(budget.trees() + _MORE_TREES_FRACTION * spare, system_memory.NEGLIGIBLE))
    spare *= _AFTER_TRIALS if runs_trials(params) else 1
    room = None if limit is None and dataset.is_remote else _RESIDENT_FRACTION * spare
    with ExitStack() as stack:
        sets = []
        for own in dataset, *evals:
            pages = own.in_pages(limit, n_jobs)
            if not own.paged:
                stack.enter_context(pages.partitions)
            fraction = room and room * pages.rows / (dataset.rows + eval_rows)
            branch = stack.enter_context(pages.partitions.branch(ResourceLimits(fraction, n_jobs, limit is not None)))
            if outputs > 1:
                branch.call(split_pages, page_rows)
            sets.append(UnencodedRows(branch, replace(pages.training_table, schema=dataset.schema), pages.like))
        # Each booster takes a part for its histograms, and trials have more boosters than there are models.
        spare *= min(1, 2 * budget.models / budget.runs.boosters)
        cells = len(dataset.features) * round_up(dataset.rows, ROWS_PER_MASK)
        yield training_set_on(sets, dataset.features, cells, objective, params, init_model, spare), trees
