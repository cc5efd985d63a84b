"""Where a CSV file's header and rows are: its separator, its title rows, and the line ends that are not in quotes."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hgb.errors import InputError

MAX_COLUMNS = 200_000
_SAMPLE_ROWS = 60
_SAMPLE_CELLS = 20_000
_SNIFFED_BYTES = 1 << 14
_NUMBER = re.compile(r"[-+]?[0-9]*[.,]?[0-9]+([eE][-+]?[0-9]+)?")


class Record(NamedTuple):
    """A row's place in some bytes, without its line end."""

    start: int
    end: int
    fields: int
    blank: bool


@dataclass(frozen=True)
class Dialect:
    sep: str
    spaced: bool = False  # quotes may open after spaces, as in: 1, "a, b"

    @cached_property
    def _quoted(self) -> re.Pattern[bytes]:
        # As in Arrow, a quote is special only at the start of a field: 5" nails is plain text.
        spaces = " *+" if self.spaced else ""
        return re.compile(rf'(?<![^{re.escape(self.sep)}\r\n]){spaces}("(?:[^"]++|"")*+(?:(")|\Z))'.encode())

    def masked(self, data: bytes) -> bytes:
        """The same bytes with quoted fields blotted out, so that each separator and line end left is a real one."""
        return self._quoted.sub(lambda field: b'"' * len(field[0]), data) if b'"' in data else data

    def unspaced(self, data: bytes) -> bytes:
        return self._quoted.sub(rb"\1", data) if self.spaced else data

    def open_quote(self, data: bytes) -> int | None:
        """Where a quoted field starts that `data` does not close."""
        return next((field.start() for field in self._quoted.finditer(data) if not field[2]), None)

    def records(self, data: bytes) -> Iterator[Record]:
        sep = self.sep.encode()
        for line in re.finditer(rb"[^\r\n]+", self.masked(data)):
            blank = not data[line.start() : line.end()].strip(sep + b' \t"')
            yield Record(line.start(), line.end(), line[0].count(sep) + 1, blank)

    def split(self, record: bytes) -> list[str]:
        """A short record's fields."""
        masked = self.masked(record)
        ends = [match.start() for match in re.finditer(re.escape(self.sep.encode()), masked)] + [len(record)]
        fields = (record[a + 1 : b].decode(errors="replace").strip() for a, b in zip([-1, *ends], ends, strict=False))
        return [f[1:-1].replace('""', '"').strip() if len(f) > 1 and f[0] == f[-1] == '"' else f for f in fields]

    def whole_rows(self, data: bytes) -> int:
        """How many leading bytes of `data` are complete rows."""
        end = _last_line_end(data, len(data))
        if b'"' not in data:
            return end
        array = np.frombuffer(data, np.uint8)
        quotes = np.flatnonzero(array == ord('"'))
        opening = quotes[::2]
        if not np.isin(array[opening[opening > 0] - 1], list(b'\r\n"' + self.sep.encode()), kind="table").all():
            return _last_line_end(self.masked(data), len(data))
        while (before := int(np.searchsorted(quotes, end))) % 2:  # quotes come in pairs, so counting them is enough
            end = _last_line_end(data, int(quotes[before - 1]))
        return end


def _last_line_end(data: bytes, stop: int) -> int:
    newline = data.rfind(b"\n", 0, stop)
    # A final CR may be half of a CRLF.
    return max(newline, data.rfind(b"\r", newline + 1, min(stop, len(data) - 1))) + 1


def count_lines(data: bytes) -> int:
    return data.count(b"\n") + data.count(b"\r") - data.count(b"\r\n")


@dataclass(frozen=True)
class Layout:
    dialect: Dialect
    names: list[str]  # of every field; "" for one that is not a column
    start: int  # of the first row
    padded: bool  # values have spaces around them


def find_layout(path: Path, head: bytes, sep: str | None) -> Layout:
    """`head` is the file's first rows."""
    skipped = 0
    if declared := re.match(rb'"?sep=([,;\t|])"?[,;\t|]*(?=[\r\n])', head):  # Excel's hint
        sep, skipped = sep or declared[1].decode(), declared.end()
    head = head[skipped:]
    sep = sep or _sniff(head)
    unquoted = Dialect(sep).masked(head)
    spaced = sep != " " and re.search(re.escape(sep.encode()) + rb' +"', unquoted) is not None
    dialect = Dialect(sep, spaced)
    records = list(islice((record for record in dialect.records(head) if not record.blank), _SAMPLE_ROWS))
    if not records:
        raise InputError(f"{path} is empty.")
    if (widest := max(record.fields for record in records)) > MAX_COLUMNS:
        raise InputError(f"{path} has {widest:,} columns; the limit is {MAX_COLUMNS:,}. Pass a sparse matrix instead.")
    rows = [dialect.split(head[record.start : record.end]) for record in records[: 8 + _SAMPLE_CELLS // widest]]
    header = _header_row(rows)
    padded = f"{sep} ".encode() in unquoted or f" {sep}".encode() in unquoted
    return Layout(dialect, _names(path, rows[header], rows[header + 1 :]), skipped + records[header].end, padded)


def _sniff(head: bytes) -> str:
    lines = head[:_SNIFFED_BYTES].decode(errors="replace").replace("\0", "").splitlines()[:_SAMPLE_ROWS]
    sample = "\n".join(lines[:-1] if len(lines) > 2 and len(head) > _SNIFFED_BYTES else lines)
    if not re.search(r"[;\t|]", sample):  # nothing to choose between, and the sniffer is slow to import
        return ","
    from clevercsv import Detector

    found = Detector().detect(sample, delimiters=list(",;\t|"))
    return getattr(found, "delimiter", None) or ","


def _header_row(rows: list[list[str]]) -> int:
    """The first row that is as wide as the table and names most of it. Those above it are titles."""
    widths = Counter(len(row) for row in rows)
    width = max(widths, key=lambda width: (widths[width] * (width > 1), width))
    if width > 1 and widths[width] == 1 and len(rows[0]) == 1 < widths[1] and len(rows[-1]) == 1:
        return 0  # one column, with a ragged row
    used = max(max((i + 1 for i, field in enumerate(row) if field), default=0) for row in rows if len(row) == width)
    for number, row in enumerate(rows):
        if len(row) == width and (row[used - 1] or 2 * sum(map(bool, row)) > used):
            # A row of numbers is data, so the header is above it, even if it is too short or too long.
            is_data = number > 0 and any(map(_NUMBER.fullmatch, row)) and sum(map(bool, rows[number - 1])) > 1
            return number - 1 if is_data else number
    return 0


def _names(path: Path, header: list[str], rows: list[list[str]]) -> list[str]:
    if all(map(_NUMBER.fullmatch, header)) and header != [str(i) for i in range(len(header))]:
        raise InputError(f"{path} starts with a row of numbers. Add a first line that names the columns.")
    filled = {i for row in rows for i, field in enumerate(row) if field} if "" in header else set()
    return [name or (f"Unnamed: {i}" if i in filled else "") for i, name in enumerate(header)]
