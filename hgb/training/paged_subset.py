"""Some rows of a training set, left in their pages."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from hgb.binning.binarize import ROWS_PER_MASK
from hgb.dataset.storage.page_splitting import padded_bins
from hgb.dataset.storage.paged_partitions import Page, PagedPartitions
from hgb.dataset.storage.paged_table import PagedTable, number_rows
from hgb.jit.structs import round_up
from hgb.training.training_set import Objective, TrainingSet, UnencodedRows, training_set_on


@contextmanager
def paged_subset(train_set: TrainingSet, rows: np.ndarray) -> Iterator[TrainingSet]:
    """What `subset` gives for rising `rows`, without the class weights. It is a branch, and shares the columns."""
    partitions, table = train_set.partitions, train_set.train.table
    assert isinstance(partitions, PagedPartitions) and isinstance(table, PagedTable)
    has_groups, marks = train_set.mark_groups(), np.zeros(table.rows, bool)
    marks[rows] = True
    with partitions.branch() as branch:
        number_rows(branch, dict(branch.map(_keep_marked, np.packbits(marks))))
        own = UnencodedRows(branch, replace(table, rows=len(rows), partitions=branch), train_set.targets)
        cells = len(train_set.features) * round_up(len(rows), ROWS_PER_MASK)
        objective = Objective(train_set.loss, train_set.classes, train_set.outputs)
        part = training_set_on([own], train_set.features, cells, objective, {}, None, train_set.spare)
        yield replace(part, memo={"has groups": has_groups}, time=train_set.time)


def _keep_marked(page: Page, packed: np.ndarray) -> tuple[int, int]:
    """Returns the page's start and its rows."""
    first, skipped = divmod(page.first_row, 8)
    marks = np.unpackbits(packed[first:], count=skipped + page.rows)[skipped:].view(bool)
    page.keep_cold("bins", padded_bins(page["bins"][:, : page.rows].compress(marks, axis=1)))
    for name in "group_ids", "period":
        if name in page.arrays:
            page[name] = page[name][marks]
    page.keep_rows(marks)
    return page.start, page.rows
