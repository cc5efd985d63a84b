"""The way in for all data: tables for training, features for a model, and a look at what was read."""

import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hgb.errors import InputError
from hgb.io.formats.arrays import is_instance, is_sparse
from hgb.io.formats.dataframes import FEW_ROWS, few_pandas_rows
from hgb.io.formats.list_columns import spread_names
from hgb.io.match_columns import NO_OFFSET, OffsetColumns, feature_names, require_unmoved
from hgb.io.open_source import open_source
from hgb.io.read_columns import SchemaInference, read_blocks, read_whole
from hgb.io.read_options import DEFAULT_OPTIONS, ReadOptions
from hgb.io.source import Source
from hgb.io.targets import RoleColumns, Targets, build_targets, given_arrays, role_values, unlabelled_rows
from hgb.io.types.casting import join, join_text
from hgb.io.types.na_values import NaValues, na_by_column
from hgb.params import READ_OPTIONS, check_parameters
from hgb.table.column_names import Names, listed
from hgb.table.levels import are_phrases, with_levels
from hgb.table.raw_columns import Text
from hgb.table.table import Categories, Column, ColumnSpec, Dates, Kind, Schema, Table, matrix_column, take
from hgb.utils import system_memory

__all__ = ["ReadOptions", "describe_columns", "read_feature_blocks", "read_features", "read_table", "read_training"]


@dataclass(frozen=True)
class ColumnRoles:
    """What each column of a source is for."""

    source: Source
    features: list[str]
    kinds: dict[str, Kind]  # that are settled before reading
    roles: dict[str, list[str]]  # that are columns
    given: dict[str, Any]  # the other roles, as they were passed
    schema: Schema | None
    na_values: NaValues
    drops_unlabelled: bool

    @property
    def taken(self) -> list[str]:
        return list(dict.fromkeys(name for columns in self.roles.values() for name in columns))

    @property
    def labels(self) -> list[str]:
        return self.roles.get("target", self.roles.get("y", []))

    @property
    def known(self) -> dict[str, ColumnSpec]:
        return dict(zip(self.features, self.schema.columns, strict=True)) if self.schema else {}

    def inference(self, with_features: bool = True) -> SchemaInference:
        names = [*self.features, *self.taken] if with_features else self.taken
        return SchemaInference(self.source, names, self.kinds, bool(self.taken), self.na_values)

    def require_rows(self, rows: int) -> None:
        if not rows:
            raise InputError(f"There are 0 rows in {self.source.label}.")

    def table_schema(self, specs: Iterable[ColumnSpec], levels: Mapping[str, list[str]]) -> Schema:
        """The model's, if there is one, or else that of the features' `specs` and `levels`."""
        if self.schema is not None:
            return self.schema
        found = tuple(self._with_levels(spec, levels[spec.name]) if spec.kind == "category" else spec for spec in specs)
        source = self.source
        width = len(source.names) + len(source.spare) - len(source.partition_keys)
        has_others = width > sum(spec.name not in source.partition_keys for spec in found)
        return Schema(found, source.named, width if has_others and not source.named else None, frozenset(self.kinds))

    def _with_levels(self, spec: ColumnSpec, levels: list[str]) -> ColumnSpec:
        is_open = not (spec.order or spec.name in self.kinds)
        return replace(with_levels(spec, levels), also_text=is_open and are_phrases(levels))

    def without_empty_spares(self, specs: Mapping[str, ColumnSpec]) -> ColumnRoles:
        """Only all the rows tell a separator that ends each line from a column that is mostly empty."""
        empty = set() if self.schema else _empty_spares(self.source, specs)
        return replace(self, features=[name for name in self.features if name not in empty]) if empty else self

    def needs_two_classes(self, y: np.ndarray) -> bool:
        """Text and truth values can only be classes. An eval set may have just one."""
        return self.schema is None and y.dtype.kind in "Ob"


def _empty_spares(source: Source, specs: Mapping[str, ColumnSpec]) -> set[str]:
    return {name for name in source.spare if name in specs and specs[name].empty}


def read_training(
    data: Any, y: Any = None, *, options: ReadOptions = DEFAULT_OPTIONS, **roles: Any
) -> tuple[Table, Targets]:
    """Features and targets. `roles` are the keywords of `plan_training`."""
    options = replace(options)  # with its own count of skipped lines
    source = open_source(data, options, roles.get("schema"))
    table, targets = read_planned(plan_training(source, y, options=options, **roles), options)
    warn_of(left_out(options, targets.unlabelled))
    return table, targets


def left_out(options: ReadOptions, unlabelled: int) -> list[str]:
    """Notices of the rows that the options have left out."""
    dropped = f"missing_target='drop' left out {unlabelled:,} row{'s' * (unlabelled > 1)} without a target."
    return options.skipped_notices() + [dropped] * bool(unlabelled)


def warn_of(notices: list[str]) -> None:
    for notice in notices:
        warnings.warn(notice, stacklevel=3)


def plan_training(
    source: Source,
    y: Any = None,
    *,
    target: Any = None,
    sample_weight: Any = None,
    group: Any = None,
    offset: Any = None,
    ignore: Any = None,
    categorical: Any = None,
    options: ReadOptions = DEFAULT_OPTIONS,
    schema: Schema | None = None,
    remembered: Collection[str] = (),
) -> ColumnRoles:
    """With a `schema`, as for an eval set, the features are those that it lists.

    The columns of the `remembered` roles were named in training, and not for this source.
    """
    if (y is None) == (target is None):
        raise InputError("Pass either `target`, the name of a column of the data, or `y`, an array of values.")
    names = source.finder()
    given = {"y": y, "sample_weight": sample_weight, "group": group, "offset": offset}
    roles = {role: names.resolve(value, role) for role, value in given.items() if _is_names(role, value, names)}
    if target is not None:
        roles["target"] = names.resolve(target, "target")
    labels = roles.get("target", roles.get("y", []))
    if not labels and target is not None:
        raise InputError("`target` names no column.")
    taken = list(dict.fromkeys(name for columns in roles.values() for name in columns))

    kinds = {} if schema else _chosen_kinds(names, categorical, options)
    if schema:
        features = feature_names(source, names, schema, taken)
        for role in sorted(roles.keys() & set(remembered)):
            require_unmoved(source, schema, features, role)
        kinds = {name: spec.kind for name, spec in zip(features, schema.columns, strict=True)}
    else:
        source.refuse_inapplicable()
        dropped = {*taken, *source.not_features, *names.resolve(_with_elements(ignore, source), "ignore")}
        features = [name for name in names.names if name not in dropped]
    if all(name in source.spare for name in features) and not schema:
        raise InputError(f"No column of {source.label} is left to learn from.")
    kinds |= dict.fromkeys(set(roles.get("group", [])) - set(features), "category")
    arrays = {role: value for role, value in given.items() if role not in roles}
    known = dict(zip(features, schema.columns, strict=True)) if schema else None
    na_values = na_by_column(source, options, known, schema.named if schema else source.named)
    return ColumnRoles(source, features, kinds, roles, arrays, schema, na_values, options.missing_target == "drop")


def _with_elements(given: Any, source: Source) -> Any:
    """The name of a list column stands for all its elements."""
    if not source.list_widths or given is None:
        return given
    return spread_names(
        list(given) if isinstance(given, Iterable) and type(given) is not str else [given], source.list_widths
    )


def read_planned(plan: ColumnRoles, options: ReadOptions) -> tuple[Table, Targets]:
    source, features = plan.source, plan.features
    whole = _stays_whole(source, {name: plan.kinds[name] for name in features if name in plan.kinds}, plan.na_values)
    inference = plan.inference(with_features=not whole)
    specs, columns = read_whole(inference, options, {} if whole else plan.known, plan.labels)
    plan = plan.without_empty_spares(specs)
    rows, features = inference.rows, plan.features
    plan.require_rows(rows)
    levels = {name: column.levels for name, column in columns.items() if isinstance(column, Categories)}
    schema = plan.table_schema((ColumnSpec(name, "number") if whole else specs[name] for name in features), levels)
    if whole:
        table = Table(schema, rows, matrix=_submatrix(source, Names(source.names, source.label), features))
    else:
        table = Table(schema, rows, tuple(_typed(columns[name]) for name in features))
    given = given_arrays(plan.given, rows, source.index)
    y, weight, group, offset = role_values(plan.roles, columns, given, source.where)
    _check_room(y, rows, options.memory_limit)
    targets = build_targets(y, weight, group, offset, drop=plan.drops_unlabelled)
    if plan.needs_two_classes(targets.y):
        targets.require_two_classes()
    return table, targets


def _check_room(y: RoleColumns, rows: int, limit: int | None) -> None:
    """Before many target columns are copied, and copied again as floats."""
    needed = 20 * rows * (len(y.columns) - 1)
    if limit and needed > max(limit, system_memory.NEGLIGIBLE):
        raise InputError(
            f"`memory_limit` is too little for a copy of the {len(y.columns):,} target columns. "
            f"Raise `memory_limit` to {2 * needed / 1e6:.0f}MB, or pass the table as files, which are paged."
        )


def _is_names(role: str, value: Any, names: Names) -> bool:
    """Only an offset can be several columns: for the others, a list of strings is the values."""
    several = role == "offset" and isinstance(value, list | tuple) and len(value) > 0
    return isinstance(value, str) or (several and all(isinstance(item, str) and names.get(item) for item in value))


def _typed(column: Column | Text) -> Column:
    if isinstance(column, Text):
        raise InputError("The target is also one of the model's features.")
    return column


def _chosen_kinds(names: Names, categorical: Any, options: ReadOptions) -> dict[str, Kind]:
    types = options.column_types or {}
    kinds = dict(zip(names.resolve(list(types), "column_types"), types.values(), strict=True))
    for name in names.resolve(categorical, "categorical"):
        if kinds.setdefault(name, "category") != "category":
            raise InputError(f"Column {name!r} is in `categorical`, but `column_types` makes it a {kinds[name]}.")
    return kinds


def _stays_whole(source: Source, kinds: dict[str, Kind], na_values: Any) -> bool:
    if na_values and is_sparse(source.matrix):
        raise InputError("`na_values` cannot take effect on a sparse matrix. Store NaN in those entries.")
    others = [name for name, kind in kinds.items() if kind != "number"]
    if others and is_sparse(source.matrix):
        raise InputError(f"A sparse matrix holds only numbers, so it cannot hold column {listed(others)}.")
    return source.matrix is not None and not (others or na_values)


def _submatrix(source: Source, names: Names, features: list[str]) -> Any:
    if features == source.names:
        return source.matrix
    matrix = source.matrix[:, [names.positions[name] for name in features]]
    return matrix.sorted_indices() if is_sparse(matrix) else matrix


def read_feature_blocks(
    data: Any,
    schema: Schema,
    *,
    keep: Sequence[str] = (),
    offset: OffsetColumns = NO_OFFSET,
    options: ReadOptions = DEFAULT_OPTIONS,
) -> Iterator[tuple[Table, dict[str, Column]]]:
    """The schema's columns and those in `keep`, which include the `offset`'s, in at least one block.

    Files take bounded memory.
    """
    if (
        not keep
        and is_instance(data, "pandas", "DataFrame")
        and 0 < len(data) <= FEW_ROWS
        and not schema.levels_in_doubt
        and not schema.may_have_lists
    ):
        source = few_pandas_rows(data, schema.all_numbers)
    else:
        source = open_source(data, options.for_prediction, schema)
    names = source.finder()
    kept = names.match(keep)
    is_same = source.names == schema.names and not source.spare
    features = source.names if is_same else feature_names(source, names, schema, kept=kept)
    if offset.training and not offset.given:
        require_unmoved(source, schema, features, "offset")
    specs = dict(zip(features, schema.columns, strict=True))
    na_values = options.na_values or schema.has_na_values
    if source.matrix is not None and (
        (schema.all_numbers and not na_values) or _stays_whole(source, {n: s.kind for n, s in specs.items()}, na_values)
    ):
        extra: dict[str, Column] = {
            asked: matrix_column(source.matrix, names.positions[name]) for asked, name in zip(keep, kept, strict=True)
        }
        yield Table(schema, source.matrix.shape[0], matrix=_submatrix(source, names, features)), extra
        return
    offsets = names.match(offset.names)
    by_column = na_by_column(source, options, specs, schema.named, dict(zip(offset.training, offsets, strict=False)))
    for rows, columns, extras in read_blocks(source, specs, kept, offsets, by_column, options):
        yield Table(schema, rows, tuple(columns)), dict(zip(keep, extras, strict=True))


def read_features(
    data: Any,
    schema: Schema,
    *,
    keep: Sequence[str] = (),
    offset: OffsetColumns = NO_OFFSET,
    options: ReadOptions = DEFAULT_OPTIONS,
) -> tuple[Table, dict[str, Column]]:
    """All of `read_feature_blocks` as one block."""
    as_it_is = schema.all_numbers and not (keep or options.na_values or schema.has_na_values)
    if as_it_is and type(data) is np.ndarray and data.ndim == 2:
        rows, width = data.shape
        if width == len(schema.columns) and data.dtype.kind in "fiub" and data.dtype.isnative:
            return Table(schema, rows, (), data), {}
    blocks = list(read_feature_blocks(data, schema, keep=keep, offset=offset, options=options))
    if len(blocks) == 1:
        return blocks[0]
    columns = tuple(join(parts) for parts in zip(*(table.columns for table, _ in blocks), strict=True))
    kept = {name: _join_kept([extra[name] for _, extra in blocks]) for name in keep}
    return Table(schema, sum(table.rows for table, _ in blocks), columns), kept


def _join_kept(parts: list[Column]) -> Column:
    texts = [Text(part.codes, part.levels, "string") for part in parts if isinstance(part, Categories)]
    if len(texts) < len(parts):
        return join(parts)
    text = join_text(texts)
    return Categories(text.codes, text.as_list())


def read_table(path: Any, **options: Any) -> Any:
    """Read the file or files at `path` into a pandas frame of the values and types that training would see.

    The `options` are `categorical`, which lists columns to read as categories, and the Booster's parameters for
    reading, such as `sep`, `header` and `na_values`. `missing_target` needs `target`, which names its column.
    """
    import pandas as pd

    categorical, target = options.pop("categorical", None), options.pop("target", None)
    if unknown := [name for name in options if name not in READ_OPTIONS]:
        raise InputError(f"There is no option {listed(unknown)}. There are {listed(READ_OPTIONS)}.")
    chosen = ReadOptions(**check_parameters(options))
    if (chosen.missing_target is None) != (target is None):
        raise InputError("In read_table, `missing_target` and `target` cannot take effect without each other.")
    source = open_source(path, chosen)
    source.refuse_inapplicable()
    names = source.finder()
    kinds, labels = _chosen_kinds(names, categorical, chosen), names.resolve(target, "target")
    inference = SchemaInference(source, names.names, kinds, True, na_by_column(source, chosen, None))
    specs, columns = read_whole(inference, chosen, {})
    absent = np.zeros(0, bool)
    if labels:
        y = RoleColumns("target", [columns[name] for name in labels], labels, source.where)
        absent = unlabelled_rows(y)
        if chosen.missing_target != "drop":
            y.refuse(absent, "missing")
    warn_of(left_out(chosen, int(absent.sum())))
    rows = ~absent if absent.any() else slice(None)
    empty = _empty_spares(source, specs)
    shown = [name for name in names.names if name not in empty]
    return pd.DataFrame({name: _to_pandas(take(_typed(columns[name]), rows), specs[name]) for name in shown})


def _to_pandas(column: Column, spec: ColumnSpec) -> Any:
    import pandas as pd

    if isinstance(column, Categories):
        levels = pd.Categorical.from_codes(column.codes, column.levels)
        if spec.kind == "text":
            return pd.Series(levels).astype("string")
        return levels.set_categories(spec.order, ordered=True) if spec.order else levels
    if isinstance(column, Dates) or column.missing is None:
        return column.values
    nullable = pd.arrays.BooleanArray if column.values.dtype == bool else pd.arrays.IntegerArray
    return nullable(column.values, column.missing)


def describe_columns(schema: Schema) -> str:
    """A line for each kind of column."""
    by_kind: dict[str, list[str]] = {kind: [] for kind in ("number", "category", "ordered", "text", "date", "empty")}
    for spec in schema.columns:
        by_kind["empty" if spec.empty else "ordered" if spec.order else spec.shown_kind].append(spec.name)
    return "\n".join(
        f"{len(names):,} {kind} column{'s' * (len(names) > 1)}: {listed(names)}"
        for kind, names in by_kind.items()
        if names
    )
