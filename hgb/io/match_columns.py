"""Which of a source's columns are a model's: by name where both have names, and otherwise by position."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hgb.errors import InputError
from hgb.io.formats.arrays import InMemorySource
from hgb.io.formats.list_columns import width_among
from hgb.io.source import Source
from hgb.table.column_names import Names, listed
from hgb.table.table import Schema


class OffsetColumns(NamedTuple):
    """The columns that the user has `given` as the offset of new data, and those that held it in `training`."""

    given: Sequence[str] = ()
    training: Sequence[str] = ()

    @property
    def names(self) -> Sequence[str]:
        return self.given or self.training


NO_OFFSET = OffsetColumns()


def require_unmoved(source: Source, schema: Schema, features: list[str], role: str) -> None:
    """For a `role` whose column is remembered: a name such as x1 says nothing once the features have left theirs."""
    if not (schema.named or source.named) and features != schema.names:
        raise InputError(
            f"The columns of {source.label} are not where they were in training, so the {role} may not be "
            f"either. Give the name of its column, such as x0 for the first, as `{role}`."
        )


def feature_names(
    source: Source, names: Names, schema: Schema, taken: Sequence[str] = (), kept: Sequence[str] = ()
) -> list[str]:
    """What the source calls each of the schema's columns. None of them is `taken` for a role; any may be `kept`."""
    for name, width in source.list_widths.items():
        if (trained := width_among(name, set(schema.names))) not in (0, width):
            raise InputError(f"Column {name!r} holds lists of {width:,} numbers, but the model takes {trained:,}.")
    if source.named and (schema.named or all(name in names.positions for name in schema.names)):
        return names.match(schema.names)
    by_name = set(source.partition_keys)
    if not (schema.named or isinstance(source, InMemorySource)):
        by_name.update(name for name in schema.names if not re.fullmatch(r"x[0-9]+", name))  # training's partitions
    names.require(name for name in schema.names if name in by_name)
    wanted, fields = ([name for name in own if name not in by_name] for own in (schema.names, source.names))

    fields += source.late_columns
    spare = () if source.named else source.spare[len(source.late_columns) :]

    fitting = []
    for reading in _readings(fields, spare, wanted, None if source.named else schema.array_width, kept):
        features = [name for name in reading if name not in taken]
        if len(features) == len(wanted) and features not in fitting:
            fitting.append(features)
    if not fitting:
        raise InputError(
            f"The model takes {len(wanted):,} columns ({listed(wanted)}), "
            f"but {source.label} has {len(set(fields) - {*taken, *kept}):,}."
        )
    if len(fitting) > 1:
        raise InputError(
            f"The model's columns could be {listed(fitting[0])} or {listed(fitting[1])} of {source.label}. "
            f"Give it a header that names them {listed(wanted)}, and pass header=True."
        )
    if source.header_in_doubt:
        raise InputError(
            f"The model's columns have no names, and the first row of {source.label} could be data. "
            "Pass header=False if it is, or header=True if it names the columns."
        )
    spelled = dict(zip(wanted, fitting[0], strict=True))
    return [spelled.get(name, name) for name in schema.names]


def _readings(
    fields: list[str], spare: Sequence[str], wanted: list[str], training_width: int | None, kept: Sequence[str]
) -> Iterator[list[str]]:
    """The columns that could be the features. Without a header, an empty last field may or may not be a column."""
    for count in range(1 + len(spare)):
        columns = [*fields, *spare[:count]]
        yield columns
        yield [name for name in columns if name not in kept]
        if len(columns) == training_width:
            yield wanted
