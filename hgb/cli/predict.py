"""`hgb predict`."""

from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np
import typer

from hgb.booster import load
from hgb.cli.options import Data, columns, with_parameters
from hgb.cli.output_checks import check_output
from hgb.io.open_source import open_source
from hgb.io.read_options import read_options
from hgb.model.later_dates import notice_later_dates
from hgb.model.model import Model
from hgb.model.prediction_input import blocks_for_model
from hgb.params import FILE_OPTIONS

_PARAMETERS = ["n_jobs", *FILE_OPTIONS]


@with_parameters(_PARAMETERS)
def predict(
    model: Annotated[str, typer.Argument(help="A model file.", show_default=False)],
    data: Data,
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="PATH", help="A CSV, TSV or Parquet file; - for standard output.")
    ] = "-",
    ids: Annotated[list[str] | None, typer.Option("--id", metavar="COLUMN", help="Columns to copy as written.")] = None,
    proba: Annotated[bool, typer.Option("--proba", help="Write each class's probability.")] = False,
    rounds: Annotated[int | None, typer.Option(metavar="N", help="Use only the first so many rounds.")] = None,
    offset: Annotated[str | None, typer.Option(metavar="COLUMN", help="A raw score to start each row from.")] = None,
    verbatim: Annotated[
        bool, typer.Option("--verbatim", help="Do not put ' before text that a spreadsheet would run as a formula.")
    ] = False,
    **params: Any,
) -> None:
    """Write a prediction for each row, in order. Files of any size take little memory."""
    from hgb.io.write_table import write_blocks

    booster = load(model).set_params(**params)
    fitted = booster.model_
    rounds = fitted.checked_rounds(rounds)
    if output != "-":
        check_output(output, [model, *data])
    if params.keys() - {"n_jobs"}:  # given here, and not brought along from training
        open_source(data, read_options(params), fitted.schema).refuse_inapplicable()
    keep = list(dict.fromkeys(columns(ids, data, params) or ()))

    def blocks() -> Iterator[dict[str, Any]]:
        for table, offsets, kept in blocks_for_model(fitted, data, offset, booster.read_options, keep):
            notice_later_dates(fitted, table)
            scores = fitted.scores(table, offsets, rounds, params.get("n_jobs"))
            values = fitted.probabilities(scores) if proba else fitted.predictions(scores)
            values = values.T if values.ndim == 2 else values[np.newaxis]
            names = _names(fitted, len(values))
            while set(names) & set(keep):
                names = [f"predicted_{name}" for name in names]
            yield {name: kept[name] for name in keep} | dict(zip(names, values, strict=True))

    write_blocks(None if output == "-" else output, blocks(), verbatim)


def _names(model: Model, count: int) -> list[str]:
    targets = model.target_names or ["prediction"]
    if count == len(targets):
        return targets
    parts = model.classes.tolist() if model.classes is not None else getattr(model.loss, "quantiles", range(count))
    return [f"{targets[0]}_{part}" for part in parts]
