"""What a user can tell the reader when a file does not speak for itself."""

import codecs
import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, get_args

from hgb.errors import InputError
from hgb.jit.cpu_count import thread_count
from hgb.params import READ_OPTIONS
from hgb.table.table import Kind

MAX_THREADS = 16  # one thread reads and cuts a file, and cannot feed more


@dataclass(frozen=True)
class ReadOptions:
    """Overrides for reading text. Whatever is None comes from the data, or from the model's schema."""

    encoding: str | None = None
    sep: str | None = None
    decimal: str | None = None
    dayfirst: bool | None = None
    column_types: Mapping[str, Kind] | None = None
    n_jobs: int | None = None
    memory_limit: int | None = None
    header: bool | None = None
    skip_rows: int | None = None
    quote: str | None = "auto"  # None for a file without quoting
    escape: str | None = None
    na_values: list[str] | Mapping[Any, list[str]] | None = None
    bad_rows: str | None = None
    missing_target: str | None = None
    predicting: bool = False
    # By block, so that reading one again counts nothing twice: the lines that were skipped, and where the first is.
    skipped: dict[Any, tuple[int, Callable[[], str]]] = field(default_factory=dict, init=False, compare=False)

    @cached_property
    def for_prediction(self) -> ReadOptions:
        return replace(self, predicting=True)

    @property
    def skips_rows(self) -> bool:
        return self.bad_rows == "skip" and not self.predicting

    def skipped_notices(self) -> list[str]:
        """What `bad_rows` has left out since this was last called."""
        found = [self.skipped.pop(key) for key in sorted(self.skipped)]
        if not found:
            return []
        lines = sum(count for count, _ in found)
        return [f"bad_rows='skip' left out {lines:,} line{'s' * (lines > 1)}; the first is {found[0][1]()}."]

    @property
    def threads(self) -> int:
        affordable = MAX_THREADS if self.memory_limit is None else max(2, self.memory_limit >> 26)
        return min(thread_count(self.n_jobs), MAX_THREADS, affordable)

    def block_size(self, usual: int) -> int:
        """In bytes of text. Some blocks are parsed at a time, and each takes several times its size."""
        if self.memory_limit is None:
            return usual
        return min(usual, max(1 << 18, self.memory_limit // (32 * (self.threads + 2))))

    def for_file(self, **changes: Any) -> ReadOptions:
        """A copy for one file of several. Unlike `replace`, it shares all the other fields with this one."""
        own = copy.copy(self)
        vars(own).update(changes)
        return own

    def __post_init__(self) -> None:
        if self.encoding is not None:
            try:
                "".encode(codecs.lookup(self.encoding).name)
            except LookupError, TypeError:
                raise InputError(f"encoding={self.encoding!r} is not a known text encoding.") from None
        if self.sep == "\\t":  # as a shell passes it
            object.__setattr__(self, "sep", "\t")
        if self.sep is not None and (not _is_mark(self.sep) or self.sep == '"'):
            raise InputError(f"sep must be one ASCII character, not a quote or a line end; got {self.sep!r}.")
        quote = '"' if self.quote == "auto" else self.quote
        for name, mark, taken in ("quote", quote, [self.sep]), ("escape", self.escape, [self.sep, quote]):
            if mark is not None and (not _is_mark(mark) or mark in taken):
                raise InputError(f"{name} must be one ASCII character that has no other use in the file; got {mark!r}.")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"decimal must be '.' or ','; got {self.decimal!r}.")
        if not isinstance(self.dayfirst, bool | None):
            raise InputError(f"dayfirst must be True or False; got {self.dayfirst!r}.")
        if not isinstance(self.column_types, Mapping | None):
            raise InputError("column_types must be a dict from column name to 'number', 'category', 'text' or 'date'.")
        for name, kind in (self.column_types or {}).items():
            if kind not in get_args(Kind):
                raise InputError(
                    f"column_types[{name!r}] must be 'number', 'category', 'text' or 'date'; got {kind!r}."
                )


def _is_mark(mark: object) -> bool:
    return isinstance(mark, str) and len(mark) == 1 and mark.isascii() and mark not in "\r\n\0"


def read_options(params: dict[str, Any]) -> ReadOptions:
    return ReadOptions(**{name: params[name] for name in (*READ_OPTIONS, "n_jobs", "memory_limit") if name in params})


DEFAULT_OPTIONS = ReadOptions()
