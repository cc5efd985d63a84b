"""What a user can tell the reader when a file does not speak for itself."""

import codecs
from collections.abc import Mapping
from dataclasses import dataclass
from typing import get_args

from hgb.data.table import Kind
from hgb.errors import InputError


@dataclass(frozen=True)
class ReadOptions:
    """Overrides for reading text. Whatever is None comes from the data, or from the model's schema."""

    encoding: str | None = None
    sep: str | None = None
    decimal: str | None = None
    dayfirst: bool | None = None
    column_types: Mapping[str, Kind] | None = None

    def __post_init__(self) -> None:
        if self.encoding is not None:
            try:
                "".encode(codecs.lookup(self.encoding).name)
            except (LookupError, TypeError):
                raise InputError(f"encoding={self.encoding!r} is not a known text encoding.") from None
        if self.sep == "\\t":  # as a shell passes it
            object.__setattr__(self, "sep", "\t")
        if self.sep is not None and not _is_separator(self.sep):
            raise InputError(f"sep must be one ASCII character, not a quote or a line end; got {self.sep!r}.")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"decimal must be '.' or ','; got {self.decimal!r}.")
        if not isinstance(self.dayfirst, bool | None):
            raise InputError(f"dayfirst must be True or False; got {self.dayfirst!r}.")
        if not isinstance(self.column_types, Mapping | None):
            raise InputError("column_types must be a dict from column name to 'number', 'category' or 'date'.")
        for name, kind in (self.column_types or {}).items():
            if kind not in get_args(Kind):
                raise InputError(f"column_types[{name!r}] must be 'number', 'category' or 'date'; got {kind!r}.")


def _is_separator(sep: object) -> bool:
    return isinstance(sep, str) and len(sep) == 1 and sep.isascii() and sep not in '"\r\n\0'


DEFAULT_OPTIONS = ReadOptions()
