"""Every parameter, once: its valid values, its meaning, its "plain" value and what the peers call it."""

import difflib
import math
import numbers
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple

import numpy as np

from hgb.errors import InputError

FILE_OPTIONS = ("encoding", "sep", "header", "skip_rows", "quote", "escape", "decimal", "dayfirst", "na_values")
ROW_OPTIONS = ("bad_rows", "missing_target")  # these leave rows out, which prediction never does
READ_OPTIONS = (*FILE_OPTIONS, *ROW_OPTIONS, "column_types")
FINEST_BINS = 4095
DATE_PARTS = "time", "hour", "weekday", "day of month", "day of year"


class Constraint(NamedTuple):
    """What a parameter accepts. `clean` returns the value in its plain Python type, or None to refuse it."""

    words: str
    clean: Callable[[Any], Any]
    text: type = object  # how the command line reads it: int, float, str, a list of str, or object for JSON


def _is_number(value: Any) -> bool:
    is_real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    return is_real and abs(value) < (2**64 if isinstance(value, int) else math.inf)


def whole(low: int, high: int = 2**31 - 1) -> Constraint:
    def clean(value: Any) -> int | None:
        return int(value) if _is_number(value) and value == int(value) and low <= value <= high else None

    return Constraint(f"a whole number from {low:,}" + (f" to {high:,}" if high != 2**31 - 1 else " up"), clean, int)


def number(words: str, accepts: Callable[[float], bool]) -> Constraint:
    return Constraint(words, lambda value: float(value) if _is_number(value) and accepts(value) else None, float)


def one_of(*names: str) -> Constraint:
    return Constraint(
        " or ".join(map(repr, names)), lambda value: value if isinstance(value, str) and value in names else None, str
    )


def instance(words: str, *kinds: Any, text: type = object) -> Constraint:
    return Constraint(words, lambda value: value if isinstance(value, kinds) else None, text)


def one_or_several(values: Constraint) -> Constraint:
    def clean(value: Any) -> Any:
        if not isinstance(value, list | tuple | np.ndarray):
            return values.clean(value)
        cleaned = [values.clean(item) for item in value]
        return cleaned if cleaned and None not in cleaned else None

    return Constraint(f"{values.words}, or a list of these", clean)


POSITIVE = number("a number above 0", lambda x: x > 0)
NOT_NEGATIVE = number("a number from 0 up", lambda x: x >= 0)
FRACTION = number("a number above 0 and at most 1", lambda x: 0 < x <= 1)
PROPER_FRACTION = number("a number between 0 and 1", lambda x: 0 < x < 1)
FRACTION_OR_NONE = number("a number from 0 to below 1", lambda x: 0 <= x < 1)
ANY_NUMBER = number("a finite number", math.isfinite)
SWITCH = Constraint("True or False", lambda value: bool(value) if isinstance(value, bool | np.bool_) else None)
_FUNCTION: Any = Callable


def _size(value: Any) -> int | None:
    if isinstance(value, str) and (text := re.fullmatch(r"(\d+\.?\d*) *(?:([KMGT])(I?))?B?", value.strip().upper())):
        value = float(text[1]) * (1024 if text[3] else 1000) ** " KMGT".index(text[2] or " ")
    return int(value) if _is_number(value) and 1000 <= value < 2**63 else None


SIZE = Constraint("a number of bytes from 1,000 up, or text such as '500MB' or '2GiB'", _size, str)


def _spellings(value: Any) -> list[str] | None:
    items = list(value) if isinstance(value, list | tuple | set | np.ndarray) else [value]
    return list(map(str, items)) if all(isinstance(item, str | numbers.Real) for item in items) else None


def _na_values(value: Any) -> Any:
    if not isinstance(value, Mapping):
        return _spellings(value)
    by_column = {name: _spellings(own) for name, own in value.items()}
    return None if None in by_column.values() else by_column


NA_VALUES = Constraint("a list of values, or a dict of such lists by column", _na_values, list)


def _weighted_columns(value: Any) -> Any:
    if isinstance(value, Mapping):
        weights = {column: POSITIVE.clean(weight) for column, weight in value.items()}
        return weights if weights and None not in weights.values() else None
    return list(value) if isinstance(value, list | tuple) and value else None


WEIGHTED_COLUMNS = Constraint("a list of columns, or a dict from column to an importance above 0", _weighted_columns)


def _date_parts(value: Any) -> list[str] | None:
    return list(value) if isinstance(value, list | tuple) and all(part in DATE_PARTS for part in value) else None


def _trend_columns(value: Any) -> list[Any] | None:
    columns = list(value) if isinstance(value, list | tuple) else [value]
    return columns if len(columns) in (1, 2) else None


def parameter(plain: Any, values: Constraint, meaning: str, peers: str = "", none: bool = False) -> Any:
    """`peers` lists other libraries' names. With `none`, None is a value ("no limit") and not the same as unset."""
    return field(default=plain, metadata={"values": values, "meaning": meaning, "peers": peers.split(), "none": none})


@dataclass(frozen=True)
class Settings:
    """The parameters of one fit, with nothing left to choose."""

    objective: Any = parameter(
        "auto",
        instance("a name or a function", str, _FUNCTION, text=str),
        "The loss to minimise.",
        "loss loss_function application",
    )
    quantiles: Any = parameter(
        0.5, one_or_several(PROPER_FRACTION), "The level, or rising levels, of objective='quantile'.", "quantile_alpha"
    )
    huber_delta: float = parameter(
        1.0, POSITIVE, "The error at which objective='huber' turns from squared to absolute.", "huber_slope delta"
    )
    tweedie_power: float = parameter(
        1.5,
        number("a number between 1 and 2", lambda x: 1 < x < 2),
        "With objective='tweedie', the variance grows as the mean to this power.",
        "tweedie_variance_power variance_power",
    )
    lambdarank_truncation: int = parameter(
        30,
        whole(1),
        "With objective='lambdarank', a pair counts if one of its rows ranks this high.",
        "lambdarank_truncation_level lambdarank_num_pair_per_sample",
    )
    preset: str = parameter("plain", one_of("plain", "fast", "balanced", "best"), "Fills in the parameters left unset.")
    n_estimators: int = parameter(
        100,
        whole(1, 10**7),
        "Rounds of boosting.",
        "num_iterations num_boost_round iterations max_iter num_trees n_iter num_round",
    )
    learning_rate: float = parameter(0.1, POSITIVE, "Multiplies each tree's leaf values.", "eta shrinkage_rate")
    output_rates: Any = parameter(
        None, one_or_several(POSITIVE), "With several outputs, a factor on the learning rate of each.", none=True
    )
    max_leaves: int | None = parameter(
        31, whole(2, 1 << 16), "Leaves in a tree.", "num_leaves max_leaf_nodes", none=True
    )
    max_depth: int | None = parameter(None, whole(1), "Splits from the root to a leaf.", "depth", none=True)
    growth: str = parameter(
        "leafwise", one_of("leafwise", "depthwise"), "Split the best leaf next, or a level at a time.", "grow_policy"
    )
    min_samples_leaf: int = parameter(20, whole(1), "Fewest rows in a leaf.", "min_data_in_leaf min_child_samples")
    min_samples_split: int = parameter(2, whole(2), "Fewest rows in a node that is split.")
    min_child_weight: float = parameter(
        1e-3, NOT_NEGATIVE, "Smallest hessian sum in a leaf.", "min_sum_hessian_in_leaf"
    )
    reg_lambda: float = parameter(
        1.0, NOT_NEGATIVE, "λ, the L2 penalty on leaf values.", "lambda lambda_l2 l2_leaf_reg l2_regularization"
    )
    reg_alpha: float = parameter(0.0, NOT_NEGATIVE, "α, the L1 penalty on leaf values.", "alpha lambda_l1")
    gamma: float = parameter(
        0.0, NOT_NEGATIVE, "γ: a split must gain more than this.", "min_split_loss min_gain_to_split min_split_gain"
    )
    max_delta_step: float = parameter(
        0.0, NOT_NEGATIVE, "Largest leaf value before the learning rate; 0 for no limit.", "max_leaf_output"
    )
    max_bins: int = parameter(
        255, whole(2, FINEST_BINS), "Bins for each column, besides the one for missing values.", "max_bin border_count"
    )
    fine_columns: Any = parameter(
        None,
        instance("a list of columns", list, tuple, text=list),
        "Number columns that get 4,095 bins, whatever `max_bins` is.",
        "max_bin_by_feature per_float_feature_quantization",
        none=True,
    )
    max_cuts: int | None = parameter(
        None,
        whole(1, 255),
        "About how many of a feature's thresholds a node tries, evenly spaced from a random start.",
        "extra_trees",
        none=True,
    )
    category_smoothing: float = parameter(
        30.0,
        NOT_NEGATIVE,
        "Hessian added to each level and each side when sets of categories are searched.",
        "cat_smooth cat_l2",
    )
    subsample: float = parameter(1.0, FRACTION, "Share of the rows that each tree sees.", "bagging_fraction")
    sampling: str = parameter(
        "uniform",
        one_of("uniform", "gradient"),
        "Draw rows evenly, or in proportion to their gradients.",
        "sampling_method data_sample_strategy bootstrap_type",
    )
    colsample_bytree: float = parameter(1.0, FRACTION, "Share of the features that each tree sees.", "feature_fraction")
    colsample_bynode: float = parameter(
        1.0,
        FRACTION,
        "Share of a tree's features that each node sees.",
        "feature_fraction_bynode max_features rsm colsample_bylevel",
    )
    vector_leaves: bool = parameter(
        False,
        SWITCH,
        "With several outputs, grow one tree a round whose leaves hold a value for each.",
        "multi_strategy",
    )
    target_statistics: bool = parameter(
        False, SWITCH, "Give a category column of more than 64 levels target statistics and counts."
    )
    keep_levels: bool = parameter(
        True, SWITCH, "Whether trees may also split on the levels of a column that has target statistics."
    )
    category_pairs: Any = parameter(
        None,
        instance("a list of [column, column]", list, tuple),
        "Pairs of category columns whose combinations get target statistics and counts.",
        "max_ctr_complexity",
        none=True,
    )
    number_pairs: Any = parameter(
        None,
        instance("a list of [column, operation, column]", list, tuple),
        "Extra features: `+`, `-`, `*` or `/` of two number columns.",
        none=True,
    )
    text_features: bool = parameter(
        True, SWITCH, "Whether to learn from the words of text columns. The model then holds some of these words."
    )
    date_parts: Any = parameter(
        None,
        Constraint(f"a list of some of {', '.join(map(repr, DATE_PARTS))}", _date_parts, list),
        "What trees may split a date by. By default, each part that repeats in the training rows.",
        none=True,
    )
    date_pairs: Any = parameter(
        None,
        instance("a list of [column, column]", list, tuple),
        "Extra features: the days between two date columns.",
        none=True,
    )
    trend: Any = parameter(
        None,
        Constraint("a column, or [column, category column]", _trend_columns, list),
        "A date or number column in which boosting starts from a straight line, or from one for each level.",
        none=True,
    )
    trend_damping: float = parameter(
        0.0,
        number("a number from 0 to 1", lambda x: 0 <= x <= 1),
        "Share of the slope of `trend` that is lost outside the times of the training rows.",
    )
    projections: Any = parameter(
        None, WEIGHTED_COLUMNS, "Columns whose linear fits and principal components are extra features.", none=True
    )
    neighbours: Any = parameter(
        None,
        WEIGHTED_COLUMNS,
        "Columns by which the nearest training rows are found, whose mean targets are extra features. "
        "The model then holds training rows.",
        none=True,
    )
    kernel_scores: Any = parameter(
        None,
        WEIGHTED_COLUMNS,
        "Columns for a kernel ridge regression that boosting starts from. The model then holds training rows.",
        none=True,
    )
    skip_outliers: bool = parameter(
        False, SWITCH, "In regression, leave out and name up to three rows whose targets dwarf all the others."
    )
    n_models: int = parameter(1, whole(1, 100), "Models with different seeds whose scores are averaged.", "n_ensembles")
    views: Any = parameter(
        None,
        Constraint("a list of dicts of parameters", lambda value: _views(value)),
        "What each of the averaged models changes in the parameters of features and trees.",
        none=True,
    )
    dropout_rate: float = parameter(
        0.0, FRACTION_OR_NONE, "Share of the earlier rounds left out of each round (DART).", "rate_drop drop_rate"
    )
    base_score: Any = parameter(
        None,
        one_or_several(ANY_NUMBER),
        "The raw score that boosting starts from; by default the best constant.",
        "boost_from_average",
    )
    class_weight: Any = parameter(
        None,
        Constraint(
            "'balanced' or a dict from class to weight",
            lambda v: v if isinstance(v, Mapping) or str(v) == "balanced" else None,
        ),
        "Multiplies each row's weight.",
        "scale_pos_weight is_unbalance class_weights auto_class_weights",
    )
    monotone_constraints: Any = parameter(
        None,
        instance(
            "a dict from column to 1, -1 or 0, or a list with one for each column", Mapping, list, tuple, np.ndarray
        ),
        "Columns with which predictions only rise (1) or only fall (-1).",
        "monotonic_cst",
    )
    interaction_constraints: Any = parameter(
        None,
        instance("a list of lists of columns", list, tuple),
        "Groups of columns that may meet on a path.",
        "interaction_cst",
    )
    metric: Any = parameter(
        None,
        one_or_several(instance("a name or a function", str, _FUNCTION)),
        "Measured on evaluation sets each round; the first decides early stopping.",
        "eval_metric metrics scoring feval",
    )
    early_stopping_rounds: int | None = parameter(
        None,
        whole(1),
        "Stop after this many rounds without a better metric.",
        "early_stopping_round od_wait n_iter_no_change early_stopping",
        none=True,
    )
    min_improvement: float = parameter(
        0.0, FRACTION_OR_NONE, "Share of the metric that it must gain within `early_stopping_rounds` to go on."
    )
    validation_fraction: float = parameter(
        0.15, PROPER_FRACTION, "Share of the rows held out to stop on, when there is no eval_set."
    )
    time_limit: float | None = parameter(None, POSITIVE, "Seconds after which training stops and keeps its rounds.")
    checkpoint: Any = parameter(
        None,
        instance("a path", str, os.PathLike, text=str),
        "A model file kept up to date during training.",
        "snapshot_file snapshot_freq",
    )
    memory_limit: int | None = parameter(
        None,
        SIZE,
        "Memory that training may add to the process; rows that do not fit are paged to disk.",
        "used_ram_limit",
    )
    n_jobs: int | None = parameter(
        None,
        Constraint(
            "a number of threads up to 1,024, or -1 for all", lambda v: whole(-1024, 1024).clean(v) or None, int
        ),
        "Threads; by default all that the process may use.",
        "num_threads nthread thread_count",
    )
    random_state: int = parameter(0, whole(0, 2**63 - 1), "Seed for all sampling.", "seed random_seed")
    verbose: int | None = parameter(
        None,
        Constraint("0 or 1", lambda v: int(v) if isinstance(v, int | np.integer) and v in (0, 1) else None, int),
        "1 reports columns and progress, 0 nothing; by default a bar shows on a terminal.",
        "verbosity silent",
    )
    encoding: str | None = parameter(None, instance("a name", str, text=str), "A file's text encoding.")
    sep: str | None = parameter(None, instance("a character", str, text=str), "A file's field separator.", "delimiter")
    header: bool | None = parameter(None, SWITCH, "Whether a file's first row names its columns.", "has_header")
    skip_rows: int | None = parameter(None, whole(0), "Lines to skip above a file's header.", "skiprows")
    quote: str | None = parameter(
        "auto", instance("a character", str, text=str), "What a file puts around a value.", "quotechar", none=True
    )
    escape: str | None = parameter(
        None, instance("a character", str, text=str), "What a file puts before a quote inside a value.", "escapechar"
    )
    decimal: str | None = parameter(None, one_of(".", ","), "The decimal mark in text.")
    dayfirst: bool | None = parameter(None, SWITCH, "Whether 01/02/2024 is in February.")
    na_values: Any = parameter(None, NA_VALUES, "More spellings of a missing value.", "null_values")
    bad_rows: str | None = parameter(
        None, one_of("error", "skip"), "Whether to skip rows that have the wrong number of fields.", "on_bad_lines"
    )
    missing_target: str | None = parameter(None, one_of("error", "drop"), "Whether to drop rows that have no target.")
    column_types: Any = parameter(
        None, instance("a dict", Mapping), "'number', 'category', 'text' or 'date', by column."
    )

    @property
    def samples_rows(self) -> bool:
        return any(view.get("subsample", self.subsample) < 1 for view in self.views or [{}])

    def of_model(self, number: int) -> Settings:
        """Those of one of the models that are averaged, which has a seed and perhaps a view of its own."""
        view = dict(self.views[number % len(self.views)]) if self.views else {}
        rate = self.learning_rate * view.pop("rate_factor", 1)
        seed = (self.random_state + number * 0x9E3779B97F4A7C15) % 2**63
        return replace(self, learning_rate=rate, random_state=seed, **view)


PARAMETERS = {item.name: item for item in fields(Settings)}

# What averaged models may differ in. A view may also hold `rate_factor`, which multiplies the learning rate.
VIEW_PARAMETERS = (
    *("max_leaves", "min_samples_leaf", "reg_lambda", "category_smoothing", "max_bins", "max_cuts"),
    *("subsample", "colsample_bytree", "colsample_bynode", "target_statistics", "keep_levels"),
    *("category_pairs", "number_pairs", "fine_columns", "projections", "neighbours", "kernel_scores"),
    *("date_parts", "date_pairs"),
)


def _views(value: Any) -> list[dict[str, Any]] | None:
    if not (isinstance(value, list | tuple) and 0 < len(value) <= 100):
        return None
    if not all(isinstance(view, Mapping) and POSITIVE.clean(view.get("rate_factor", 1)) for view in value):
        return None
    try:
        return [
            check_parameters({name: own for name, own in view.items() if name != "rate_factor"}, VIEW_PARAMETERS)
            | {name: float(own) for name, own in view.items() if name == "rate_factor"}
            for view in value
        ]
    except InputError as error:
        raise InputError(f"In views: {error}") from None


_ELSEWHERE = {
    "categorical": "cat_features categorical_feature categorical_features enable_categorical",
    **dict.fromkeys(
        ("target", "sample_weight", "group", "offset", "time", "eval_set", "ignore", "callbacks", "init_model"), ""
    ),
}


def suggestion(name: str, known: Collection[str], spellings: Mapping[str, Sequence[str]] | None = None) -> str:
    """A sentence that points from a wrong name to the nearest known one, or lists them all."""
    meant = {other: own for own in known for other in (spellings or {}).get(own, ())} | {own: own for own in known}
    close = difflib.get_close_matches(name.lower(), meant, n=1, cutoff=0.7)
    return f"Did you mean {meant[close[0]]!r}?" if close else f"The choices are {', '.join(known)}."


def check_parameters(given: Mapping[str, Any], only: Collection[str] = PARAMETERS) -> dict[str, Any]:
    """The given parameters in plain Python types, without those left unset."""
    cleaned = {}
    for name, value in given.items():
        if name not in only:
            raise InputError(f"There is no parameter {name!r}. {_advice(name, only)}")
        details = PARAMETERS[name].metadata
        if value is not None:
            cleaned[name] = details["values"].clean(value)
            if cleaned[name] is None:
                raise InputError(
                    f"{name} must be {details['values'].words}{' or None' * details['none']}; got {value!r}."
                )
        elif details["none"]:
            cleaned[name] = None
    return cleaned


def _advice(name: str, known: Collection[str]) -> str:
    for argument, others in _ELSEWHERE.items():
        if name in (argument, *others.split()):
            return f"Pass `{argument}` to fit."
    return suggestion(name, known, {own: PARAMETERS[own].metadata["peers"] for own in known})
