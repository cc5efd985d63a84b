"""What every kind of input provides: its rows, in blocks of raw columns."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, Literal, NamedTuple

from hgb.errors import InputError
from hgb.table.column_names import Names
from hgb.table.raw_columns import Raw, Text
from hgb.table.table import Schema, is_missing

# The quickest way to parse a column of a text file. "." and "," ask for floats with that decimal mark.
# A hint changes speed only: a block that does not fit it comes as Text.
ParseHint = Literal["auto", ".", ",", "date", "text"]


class Block(NamedTuple):
    """Consecutive rows of some columns."""

    rows: int
    columns: dict[str, Raw]


class Source:
    """Anything that holds a table."""

    names: list[str]
    named = True
    label = "the data"
    matrix: Any = None  # the whole table, if it is one numeric array
    index: Any = None  # pandas row labels
    not_features: tuple[str, ...] = ()  # columns that the format itself reserves for a role
    inapplicable: Mapping[str, str] = {}  # options that were set, each with the format that has no use for it
    spare: tuple[str, ...] = ()  # fields with no name and no value in the first rows; they are not among `names`
    partition_keys: tuple[str, ...] = ()  # columns that only the names of folders hold
    list_widths: Mapping[str, int] = {}  # of the list columns, whose elements are among `names`
    header_in_doubt = False  # the row that was taken for the header could be data

    @cached_property
    def late_columns(self) -> tuple[str, ...]:
        """Without a header, the spare fields up to the last one that any row fills. It takes a pass over the rows."""
        if self.named or not self.spare:
            return ()
        filled = 0
        for block in self.blocks(dict.fromkeys(self.spare, "text"), skip_blank=False):
            for count, raw in enumerate((block.columns[name] for name in self.spare), 1):
                if not (raw.codes < 0 if isinstance(raw, Text) else is_missing(raw)).all():
                    filled = max(filled, count)
            if filled == len(self.spare):
                break
        return self.spare[:filled]

    def finder(self) -> Names:
        """Without a header, a position is one in the file, so -1 is not a partition column."""
        placed = (
            self.names
            if self.named
            else [name for name in (*self.names, *self.late_columns) if name not in self.partition_keys]
        )
        return Names([*self.names, *self.spare] if self.spare else self.names, self.label, placed)

    def for_schema(self, schema: Schema | None) -> Source:
        """A format that does not list its columns takes them from the model, if there is one."""
        return self

    def refuse_inapplicable(self) -> None:
        """Not for prediction, where a model brings along the options of its training file."""
        for option, file_format in self.inapplicable.items():
            raise InputError(f"`{option}` does not apply to {file_format} files such as {self.label}. Leave it out.")

    def blocks(self, hints: Mapping[str, ParseHint], skip_blank: bool) -> Iterator[Block]:
        """The columns that `hints` names, in at least one block. The caller may refine hints between blocks.

        `skip_blank` drops a text file's rows of bare separators.
        """
        raise NotImplementedError

    def where(self, row: int) -> str:
        """Words that lead a user to a row that `blocks` has yielded."""
        return f"row {row}"


class BadValue(Exception):
    """A value that its column cannot hold. Whoever knows the source turns it into an InputError."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(row, problem)
        self.row, self.problem = row, problem
