"""`hgb train`."""

import sys
import time as clock
import warnings
from contextlib import closing
from typing import Annotated, Any

import typer

from hgb.booster import Booster, load
from hgb.cli.options import Data, columns, with_parameters
from hgb.cli.output_checks import check_output
from hgb.io.read_table import warn_of
from hgb.training.fit_arguments import as_dataset
from hgb.training.validation.time_order import read_times
from hgb.utils.printable import printable

INTERRUPTED = 130
_STOPS = {
    "interrupt": " (interrupted)",
    "time_limit": " (stopped by the time limit)",
    "memory_limit": " (stopped by the memory limit)",
}


def column_option(meaning: str) -> Any:
    return typer.Option(metavar="COLUMN", help=meaning, show_default=False)


Target = Annotated[list[str], column_option("The column to predict. Repeat it for several outputs.")]
Categorical = Annotated[list[str] | None, column_option("Columns of numbers that are codes.")]
Weight = Annotated[str | None, column_option("Each row's weight.")]
Offset = Annotated[list[str] | None, column_option("A raw score that each row starts from.")]


@with_parameters()
def train(
    data: Data,
    target: Target,
    output: Annotated[str, typer.Option("--output", "-o", metavar="PATH", help="The model file to write.")],
    ignore: Annotated[list[str] | None, column_option("Columns not to learn from, such as ids.")] = None,
    categorical: Categorical = None,
    sample_weight: Weight = None,
    group: Annotated[str | None, column_option("Each row's query or group.")] = None,
    offset: Offset = None,
    time: Annotated[str | None, column_option("Orders the rows; the rows to predict come later.")] = None,
    eval_set: Annotated[list[str] | None, typer.Option(metavar="PATH", help="Files to measure each round.")] = None,
    init_model: Annotated[str | None, typer.Option(metavar="PATH", help="A model to add rounds to.")] = None,
    **params: Any,
) -> None:
    """Train a model and save it. After Ctrl-C it saves the rounds so far."""
    began, params = clock.monotonic(), {"verbose": 1} | params
    booster = Booster(**params)
    for path in filter(None, (output, params.get("checkpoint"))):
        check_output(path, [*data, *(eval_set or ())])
    named = {"target": target, "ignore": ignore, "categorical": categorical, "offset": offset}
    roles: dict[str, Any] = {role: columns(names, data, params) for role, names in named.items()}
    roles = {role: names[0] if names and len(names) == 1 else names for role, names in roles.items()}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Training was interrupted")  # the summary says so
        _fit(booster, data, roles | {"sample_weight": sample_weight, "group": group}, time, eval_set, init_model)
    if not booster.best_iteration_:
        print("Stopped before the first round; no model was saved.", file=sys.stderr)
        raise typer.Exit(INTERRUPTED)
    booster.save(output)
    if params["verbose"] or booster.stopped_by_:
        print(_summary(booster, clock.monotonic() - began), f"Saved {printable(output)}", sep="\n", file=sys.stderr)
    if booster.stopped_by_ == "interrupt":
        raise typer.Exit(INTERRUPTED)
    if params["verbose"]:  # the last round measured need not be the one that was kept
        for path in eval_set or ():
            measured = booster.evaluate(path, sample_weight=sample_weight, group=group)
            figures = ", ".join(f"{name} {value:.6g}" for name, value in measured.items())
            print(printable(f"{path}: {figures}"), file=sys.stderr)


def _fit(
    booster: Booster, data: list[str], roles: dict[str, Any], time: Any, eval_set: Any, init_model: str | None
) -> None:
    """As `Booster.fit`, but it keeps the data long enough to look for ids and leaks in it."""
    from hgb.model_selection import leakage

    began, params, earlier = clock.monotonic(), booster.get_params(), load(init_model) if init_model else None
    with closing(as_dataset(data, params, earlier.model_.schema if earlier else None, **roles)) as dataset:
        if "time_limit" in params:  # which counts the reading too
            booster.set_params(time_limit=max(began + params["time_limit"] - clock.monotonic(), 1e-6))
        if time is not None and time not in dataset.schema.names:  # the Dataset does not hold it
            time = read_times(time, data, dataset, booster.read_options)
        booster.fit(dataset, time=time, eval_set=eval_set, init_model=earlier)
        if booster.stopped_by_ != "interrupt":
            warn_of(list(leakage.find(dataset, booster.model_)))


def _summary(booster: Booster, seconds: float) -> str:
    model, rounds = booster.model_, booster.best_iteration_
    classes = "" if model.classes is None else f" on {len(model.classes):,} classes"
    stop = _STOPS.get(booster.stopped_by_ or "", "")
    return f"{rounds:,} round{'s' * (rounds != 1)} of {model.loss.name}{classes} in {seconds:.1f} s{stop}"
