"""The notice that a model which was not trained for later rows is being asked about them."""

import warnings
import weakref

import numpy as np

from hgb.model.model import Model
from hgb.table.table import Dates, Table

LATER_SHARE = 0.1  # a random split leaves a few test rows after the last training row

_noticed: weakref.WeakSet[Model] = weakref.WeakSet()


def notice_later_dates(model: Model, table: Table) -> None:
    """At most once for each model."""
    for index, last in model.metadata.get("last_dates", ()) if model not in _noticed else ():
        column, end = table.column(index), np.datetime64(last, "us")
        if isinstance(column, Dates) and np.count_nonzero(column.values > end) > LATER_SHARE * table.rows:
            _noticed.add(model)
            name = model.schema.names[index]
            warnings.warn(
                f"Column {name!r} has dates after the last that training saw, {end.astype('M8[D]')}. The model was "
                f"tuned and measured for rows like its own. To predict later rows, train with time={name!r}.",
                stacklevel=4,
            )
            return
