"""Whether a fit's rows are in memory or in pages."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from hgb.data.arrays import is_sparse
from hgb.data.dataset import Dataset
from hgb.data.labelled import Labelled
from hgb.data.paged.store import Allowance
from hgb.errors import InputError
from hgb.losses.base import Loss
from hgb.losses.pointwise import PointwiseLoss
from hgb.model.model import Model
from hgb.runtime import memory
from hgb.training import fit
from hgb.training.paged import problem as paged
from hgb.training.problem import Problem, pose

_SURELY_FITS = 64 << 20  # so that a small fit does not ask the system
_TRIALS_IN_MEMORY = 32 << 20  # however low the limit: the trials of a small table would crawl in pages
_AFTER_TRIALS = 0.6  # of what is spare, as the best trial and its sample are kept
_RESIDENT_SHARE = 0.3  # of what is spare; the rest is for the pages being worked on, and for histograms


def bytes_needed(rows: int, features: int, outputs: int, params: dict[str, Any]) -> int:
    """To train in memory. docs/large-data.md explains it."""
    derives = params.get("preset", "balanced") != "plain" or params.get("target_statistics")
    return rows * params.get("n_models", 1) * (2 * features + 72 + 16 * outputs + (2 * features + 96) * bool(derives))


def _unsummable(dataset: Dataset, loss: Loss) -> str | None:
    """What keeps the rows from being worked on page by page."""
    if is_sparse(dataset.table.matrix):
        return "A sparse matrix"
    if loss.name == "custom":
        return "An `objective` that is a function"
    if loss.renews_leaves or not isinstance(loss, PointwiseLoss):
        return f"objective={loss.name!r}"
    return None if dataset.roles.group is None else "`group`"


def _needed(dataset: Dataset, rows: int, outputs: int, params: dict[str, Any]) -> int:
    if is_sparse(dataset.table.matrix):
        return 10 * dataset.bins.cells + bytes_needed(dataset.rows, 0, outputs, {})
    return bytes_needed(rows, len(dataset.features), outputs, params)


def _stays_in_memory(
    dataset: Dataset, loss: Loss, params: dict[str, Any], needed: int, limit: int | None, spare: float
) -> bool:
    """What cannot be paged stays, or is refused if it is on a cluster or over a `limit` that the user set."""
    if fault := _unsummable(dataset, loss):
        if dataset.is_remote:
            advice = "Call compute() on the frame"
        elif limit and needed > limit:
            advice = f"Raise `memory_limit` to {needed / 1e6 + 1:.0f}MB"
        else:
            return True
        raise InputError(
            f"{fault} needs all the rows in one process's memory: it cannot be summed over parts. {advice}."
        )
    if fit.probes(params) and dataset.rows <= fit.LARGE_ROWS:  # the trials see all the rows
        return needed <= max(spare, _TRIALS_IN_MEMORY)
    return needed <= spare and not dataset.is_remote


@contextmanager
def placed(
    dataset: Dataset, params: dict[str, Any], evals: Sequence[Labelled], earlier: Model | None
) -> Iterator[Problem]:
    """The problem, with whatever it holds on disk or on workers freed at the end."""

    def in_memory() -> Problem:
        posed = pose(dataset, params, [(own.table_for(dataset.schema), own.all_targets) for own in evals], earlier)
        if not dataset.is_remote:
            return posed
        return replace(posed, train=replace(posed.train, table=posed.train.table.take(slice(None))))

    if dataset.paged:
        problem, (loss, _, outputs) = None, paged.choose(dataset.paged, params, earlier)
    else:
        problem = in_memory()
        loss, outputs = problem.loss, problem.outputs
    rows, limit = dataset.rows + sum(own.table.rows for own in evals), params.get("memory_limit", dataset.memory_limit)
    needed = _needed(dataset, rows, outputs, params)
    if problem and limit is None and needed < _SURELY_FITS:
        yield problem
        return
    spare = memory.default_limit() if limit is None else max(limit - dataset.footprint, limit / 4)
    if _stays_in_memory(dataset, loss, params, needed, limit, spare):
        yield problem or in_memory()
        return
    del problem  # its labels would otherwise stay in memory beside the pages
    n_jobs = params.get("n_jobs")
    spare *= _AFTER_TRIALS if fit.probes(params) else 1
    room = None if limit is None and dataset.is_remote else _RESIDENT_SHARE * spare
    with ExitStack() as stack:
        sets = []
        for own in dataset, *evals:
            pages = own.in_pages(limit, n_jobs)
            if not own.paged:
                stack.enter_context(pages.spread)
            share = room and room * pages.rows / rows
            sets.append((pages, stack.enter_context(pages.spread.branch(Allowance(share, n_jobs, limit is not None)))))
        yield paged.pose(sets, dataset.features, params, earlier, spare)
