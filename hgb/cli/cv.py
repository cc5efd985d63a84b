"""`hgb cv` and `hgb tune`."""

import json
import shlex
import sys
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import typer

from hgb.cli.explain import Json
from hgb.cli.options import Data, columns, flag, with_parameters
from hgb.cli.output_checks import check_outputs
from hgb.cli.train import INTERRUPTED, Categorical, Offset, Target, Weight, column_option
from hgb.errors import InputError
from hgb.explain.summary import bars
from hgb.params import PARAMETERS
from hgb.utils.printable import printable

if TYPE_CHECKING:
    from hgb.model_selection.cv_result import CVResult

Ignore = Annotated[list[str] | None, column_option("Columns not to learn from.")]
Group = Annotated[str | None, column_option("Rows of one group or query stay in one fold.")]
Time = Annotated[str | None, column_option("Each fold is predicted from earlier rows only.")]
Folds = Annotated[str, typer.Option(metavar="N|COLUMN", help="How many folds, or a column with each row's fold.")]

_PARAMETERS = [name for name in PARAMETERS if name != "checkpoint"]
_SHOWN_COLUMNS = 10


def _path(meaning: str, *names: str) -> Any:
    return typer.Option(*names, metavar="PATH", help=meaning)


def _roles(data: list[str], params: dict[str, Any], folds: str, **named: list[str] | None) -> dict[str, Any]:
    found = {role: columns(names, data, params) for role, names in named.items()}
    roles = {role: names[0] if names and len(names) == 1 else names for role, names in found.items()}
    return roles | {"folds": int(folds) if folds.isdecimal() else folds}


@with_parameters(_PARAMETERS)
def cv(
    data: Data,
    target: Target,
    ids: Annotated[
        list[str] | None, typer.Option("--id", metavar="COLUMN", help="Columns to copy to the outputs, not learn from.")
    ] = None,
    test: Annotated[list[str] | None, _path("Files to predict for the submission.")] = None,
    submission: Annotated[str | None, _path("The file to write the test predictions to.")] = None,
    sample_submission: Annotated[str | None, _path("A file whose columns and order of rows to follow.")] = None,
    proba: Annotated[
        bool | None, typer.Option("--proba/--labels", help="What to submit; by default what the metric needs.")
    ] = None,
    verbatim: Annotated[bool, typer.Option("--verbatim", help="As for predict.")] = False,
    oof: Annotated[str | None, _path("The file to write the out-of-fold predictions to.")] = None,
    output: Annotated[str | None, _path("The file to save the fold ensemble to.", "--output", "-o")] = None,
    folds: Folds = "5",
    repeats: Annotated[int, typer.Option(metavar="N", help="How often to deal the folds afresh.")] = 1,
    time: Time = None,
    group: Group = None,
    ignore: Ignore = None,
    categorical: Categorical = None,
    sample_weight: Weight = None,
    offset: Offset = None,
    quick: Annotated[bool, typer.Option(help="With --no-quick, each fold is trained as by hgb train.")] = True,
    as_json: Json = False,
    **params: Any,
) -> None:
    """Cross-validate, and write a submission from the folds' models."""
    from hgb.model_selection.cross_validation import cv

    needs = {
        ("--submission", "--test"): submission and not test,
        ("--test", "--submission"): test and not submission,
        ("--sample-submission", "--submission"): sample_submission and not submission,
        ("--proba" if proba else "--labels", "--submission"): proba is not None and not submission,
        ("--verbatim", "--submission or --oof"): verbatim and not (submission or oof),
    }
    for (given, needed), idle in needs.items():
        if idle:
            raise InputError(f"{given} cannot take effect without {needed}.")
    check_outputs([submission, oof, output], [*data, *(test or ()), *filter(None, [sample_submission])])
    roles = _roles(data, params, folds, target=target, id=ids, ignore=ignore, categorical=categorical, offset=offset)
    roles |= {"time": time, "group": group, "sample_weight": sample_weight, "repeats": repeats, "quick": quick}
    run = cv(data, test=test or None, sample_submission=sample_submission, **roles, **params)
    print(_as_json(run) if as_json else _report(run))
    if output:
        run.model.save(output)
    if oof:
        _write_oof(run, oof, data, columns(ids, data, params) or [], verbatim)
    if submission:
        run.to_submission(submission, proba=proba, verbatim=verbatim)
    if params.get("verbose") != 0:
        for path in filter(None, (output, oof, submission)):
            print(f"Saved {printable(path)}", file=sys.stderr)
    if run.stopped_by == "interrupt":
        raise typer.Exit(INTERRUPTED)


def _write_oof(run: CVResult, path: str, data: list[str], ids: list[str], verbatim: bool) -> None:
    from hgb.dataset.side_columns import as_written
    from hgb.io.open_source import open_source
    from hgb.io.write_table import write_blocks

    written = as_written(open_source(data, run.model.read_options), ids)
    write_blocks(path, [run.setup.beside(written, run.oof)], verbatim)


def _report(run: CVResult) -> str:
    lines = [str(run), "Folds: " + "  ".join(f"{score:.5g}" for score in run.fold_scores)]
    lines += [f"{printable(name)} {score:.5g}" for name, score in run.scores.items() if name != run.metric]
    return "\n".join([*lines, "", "Share of the gain", *bars(run.importances[:_SHOWN_COLUMNS].to_dict(), ".1%")])


def _as_json(run: CVResult) -> str:
    std, *folds = (None if np.isnan(value) else float(value) for value in (run.std, *run.fold_scores))
    report = {"metric": run.metric, "score": run.score, "std": std, "fold_scores": folds, "scores": run.scores}
    return json.dumps(report | {"notices": run.notices})


@with_parameters(_PARAMETERS)
def tune(
    data: Data,
    target: Target,
    n_trials: Annotated[int | None, typer.Option(metavar="N", help="End the search after so many trials.")] = None,
    folds: Folds = "5",
    time: Time = None,
    group: Group = None,
    ignore: Ignore = None,
    categorical: Categorical = None,
    sample_weight: Weight = None,
    offset: Offset = None,
    as_json: Json = False,
    **params: Any,
) -> None:
    """Search for parameters until --time-limit (by default 60 s), and print them as options for train or cv."""
    from hgb.model_selection.tuning import tune

    roles = _roles(data, params, folds, target=target, ignore=ignore, categorical=categorical, offset=offset)
    try:
        best = tune(data, n_trials=n_trials, time=time, group=group, sample_weight=sample_weight, **roles, **params)
    except ModuleNotFoundError as error:
        raise InputError(str(error)) from None
    print(json.dumps(best) if as_json else shlex.join(word for item in best.items() for word in _option(*item)))


def _option(name: str, value: Any) -> list[str]:
    if isinstance(value, bool):
        return [flag(name if value else f"no_{name}")]
    return [flag(name), value if isinstance(value, str) else "none" if value is None else json.dumps(value)]
