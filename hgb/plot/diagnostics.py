"""Plots of a model's history, importances, mistakes and mean responses."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from hgb.errors import InputError
from hgb.params import one_of, whole
from hgb.plot.axes import BLUE, GREY, as_booster, axes, checked, chosen_output, list_axes, of_output, text, texts

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_IMPORTANCES = {
    "gain": "total gain",
    "split": "number of splits",
    "cover": "training rows that its splits divide",
    "shap": "mean |SHAP value|",
    "permutation": "how much worse the metric is with the column shuffled",
}
_MOST_FIGURES = 30  # classes whose counts can still be read


def learning_curve(model: Any, metric: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw `metric`, by default the first, against the round, for each set that training measured.

    `model` is a fitted Booster or estimator. It draws on `ax`, or on new axes, and returns them.
    """
    booster = as_booster(model)
    history = {name: curves for name, curves in booster.history_.items() if curves}
    if not history:
        raise InputError("The model has no history: training measured nothing. Pass `eval_set` to fit.")
    measured = list(next(iter(history.values())))
    metric = measured[0] if metric is None else checked("metric", metric, one_of(*measured))
    ax, shown = axes(ax), {name: curves[metric] for name, curves in history.items() if metric in curves}
    for name, curve in shown.items():
        ax.plot(range(1, len(curve) + 1), curve, label=text(name), marker="o" if len(curve) == 1 else None)
    if booster.best_iteration_ < max(map(len, shown.values())):
        ax.axvline(booster.best_iteration_, color=GREY, linestyle=":", label=f"best round ({booster.best_iteration_})")
    ax.set(xlabel="round", ylabel=text(metric))
    ax.locator_params(axis="x", integer=True)
    ax.legend(frameon=False)
    return ax


def importance(
    model: Any,
    kind: str = "gain",
    data: Any = None,
    y: Any = None,
    *,
    top: int = 20,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """Draw a bar for each of the `top` most important columns of `model`, a fitted Booster or estimator.

    `kind`, `data`, `y` and `options` are as for `Booster.importance`. It draws on `ax`, or on new axes, and returns
    them.
    """
    top = checked("top", top, whole(1))
    values = as_booster(model).importance(kind, data, y, **options).sort_values(ascending=False, kind="stable")[:top]
    ax = list_axes(ax, texts(values.index))
    ax.barh(range(len(values)), values.to_numpy(), color=BLUE)
    ax.set_xlabel(_IMPORTANCES[kind])
    return ax


def confusion_matrix(
    model: Any, data: Any, y: Any = None, *, normalize: bool = False, ax: Axes | None = None, **roles: Any
) -> Axes:
    """Draw the number of rows of `data` by their true class and the class that `model` predicts.

    `y` and `roles` are as for `Booster.evaluate`. With `normalize`, the counts become fractions of each true class. It
    draws on `ax`, or on new axes, and returns them.
    """
    booster = as_booster(model)
    names, rows = texts(booster.classes_.tolist()), booster.read_labelled(data, y, **roles)
    scores = booster.model_.scores(rows.table, rows.labels.offset, None, booster.n_jobs)
    number = {label: index for index, label in enumerate(booster.classes_.tolist())}
    predicted = [number[label] for label in booster.model_.predictions(scores).tolist()]
    cells, size = rows.labels.y.astype(np.int64) * len(names) + predicted, len(names)
    counts = np.bincount(cells, rows.labels.weight, size * size).reshape(size, size)
    shown = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-300) if normalize else counts
    side = min(3.6 + 0.3 * size, 14)
    ax = axes(ax, side + 0.6, side)
    ax.imshow(shown, cmap="Blues", vmin=0)
    if size <= _MOST_FIGURES:
        for (true, guess), value in np.ndenumerate(shown):
            colour, figure = (
                "white" if value > 0.6 * shown.max() else "black",
                format(value, ".0%" if normalize else ",.7g"),
            )
            ax.text(guess, true, figure, ha="center", va="center", color=colour, fontsize=10 if size < 10 else 7)
    slant: dict[str, Any] = {"rotation": 45, "ha": "right"} if max(map(len, names)) > 5 else {}
    ax.set_xticks(range(size), names, **slant)
    ax.set_yticks(range(size), names)
    ax.set(xlabel="predicted", ylabel="true")
    return ax


def partial_dependence(
    model: Any, data: Any, columns: Any, *, output: str | int | None = None, ax: Axes | None = None, **options: Any
) -> Axes:
    """Draw the mean prediction of `model` for `data` against one or two `columns`.

    A number or a date gives lines, a category gives bars, and two columns give a heat map. `output` picks a class or an
    output by name, and `options` go to `Booster.partial_dependence`. It draws on `ax`, or on new axes, and returns
    them.
    """
    booster = as_booster(model)
    fitted, means = booster.model_, booster.partial_dependence(data, columns, **options)
    if output is not None or (means.index.nlevels == 2 and means.shape[1] > 1):
        means = means.iloc[:, [chosen_output(booster, output)]]
    what = "raw score" if options.get("raw") else "probability" if fitted.loss.classifies else "prediction"
    label = f"mean {what}" + of_output(booster, means.columns[0]) * (means.shape[1] == 1)
    if means.index.nlevels == 2:
        return _heat_map(means.iloc[:, 0], label, ax)
    count = means.shape[1]
    drawn: list[Any]  # bars or lines
    if fitted.schema.columns[fitted.schema.names.index(means.index.name)].has_strings:
        ax, places = list_axes(ax, texts(means.index)), np.arange(len(means)) - 0.4
        drawn = [
            ax.barh(places + 0.8 * at / count, means.iloc[:, at], 0.8 / count, align="edge") for at in range(count)
        ]
        ax.set(xlabel=label, ylabel=text(means.index.name))
    else:
        ax = axes(ax)
        drawn = ax.plot(means.index.to_numpy(), means.to_numpy(), marker=".")
        ax.set(xlabel=text(means.index.name), ylabel=label)
        if means.index.dtype.kind == "M":
            ax.tick_params(axis="x", labelrotation=30)
    if count > 1:
        ax.legend(drawn, texts(means.columns), frameon=False)
    return ax


def _heat_map(means: pd.Series, label: str, ax: Axes | None) -> Axes:
    across, up = (means.index.unique(level) for level in (0, 1))
    if len(across) * len(up) != len(means):
        raise InputError("`grid` repeats a value.")
    ax = axes(ax, 7.5, 5.5)
    image = ax.imshow(means.to_numpy().reshape(len(across), len(up)).T, origin="lower", aspect="auto")
    for values, axis in ((across, ax.xaxis), (up, ax.yaxis)):
        step = 1 if isinstance(values[0], str) else -(-len(values) // 10)
        axis.set_ticks(range(0, len(values), step), texts(values[::step]))
        axis.set_label_text(text(values.name))
    for tick in ax.get_xticklabels():
        tick.set(rotation=45, ha="right")
    ax.figure.colorbar(image, ax=ax, label=label)
    return ax
