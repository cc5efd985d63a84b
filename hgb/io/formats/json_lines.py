"""A JSON Lines file as blocks.

Arrow's JSON reader refuses a key whose type changes, and rounds large integers, so the json module parses the lines.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from hgb.errors import InputError
from hgb.io.formats.dataframes import from_arrow
from hgb.io.formats.line_blocks import line_blocks
from hgb.io.formats.list_columns import LONGEST_LIST, TAG_SEPARATOR, element_names, spread_names
from hgb.io.formats.signatures import foreign_format
from hgb.io.formats.text_cells import cell_text, untyped_text
from hgb.io.read_options import ReadOptions
from hgb.io.source import Block, ParseHint
from hgb.table.raw_columns import Decimals, Raw

_NULL = type(None)


class JsonLinesFile:
    """Opening it reads it once, since any line can bring a new key."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.path, self.options = path, options
        keys: dict[str, None] = {}
        lengths: dict[str, set[int]] = {}
        first_rows: list[dict[str, Any]] = []
        for first, lines in line_blocks(path, options):
            rows = self._rows(first, lines)
            keys |= dict.fromkeys(chain.from_iterable(rows))
            for row in rows if any(b"[" in line for line in lines) else ():
                for key in (key for key, value in row.items() if _is_list_of(value, int, float, bool, _NULL)):
                    lengths.setdefault(key, set()).add(len(row[key]))
            first_rows = (first_rows + rows[:2])[:2]
        if len(first_rows) == 1 and _is_whole_table(first_rows[0]):
            raise foreign_format(path, "plain JSON, not JSON Lines")
        self.list_widths = {
            key: max(own) for key, own in lengths.items() if len(own) == 1 and 0 < max(own) <= LONGEST_LIST
        }
        self.names = spread_names(list(keys), self.list_widths)

    def _rows(self, first: int, lines: list[bytes]) -> list[dict[str, Any]]:
        rows, decode = [], json.JSONDecoder().decode
        for number, line in _filled(first, lines):
            try:
                row = decode(line.decode())
            except UnicodeDecodeError:
                raise InputError(f"At line {number} of {self.path}, the text is not UTF-8. Pass `encoding`.") from None
            except (ValueError, RecursionError) as error:
                raise self._not_an_object(number, getattr(error, "msg", str(error))) from None
            if type(row) is not dict:
                raise self._not_an_object(number, "it is another kind of value")
            rows.append(row)
        return rows

    def _not_an_object(self, line: int, reason: str) -> InputError:
        return InputError(
            f"Line {line} of {self.path} is not one JSON object ({reason}). "
            "hgb reads JSON Lines, which has an object on each line, and not plain JSON."
        )

    def jobs(self, hints: Mapping[str, ParseHint], skip_blank: bool) -> Iterator[Callable[[], Block]]:
        for first, lines in line_blocks(self.path, self.options):
            # Parsing holds the GIL, so threads would only keep more parsed rows in memory at once.
            yield partial(next, iter([self._block(first, lines, hints)]))

    def _block(self, first: int, lines: list[bytes], hints: Mapping[str, ParseHint]) -> Block:
        rows = self._rows(first, lines)
        for key, width in self.list_widths.items():
            names = element_names(key, width)
            for row in rows if not hints.keys().isdisjoint(names) else ():
                if (value := row.get(key)) is not None and not (type(value) is list and len(value) == width):
                    raise InputError(
                        f"Column {key!r} of {self.path} holds lists of {width:,} numbers, and other values."
                    )
                row.update(zip(names, value or (), strict=False))
        return Block(len(rows), {key: self._column(key, [row.get(key) for row in rows], hints[key]) for key in hints})

    def _column(self, key: str, values: list[Any], hint: ParseHint) -> Raw:
        """A string is as untyped as a CSV's cell, so it counts alike whether or not numbers share its block."""
        types, mark = set(map(type, values)) - {_NULL}, self.options.decimal or "."
        if list in types:
            values = [TAG_SEPARATOR.join(value) if _is_list_of(value, str) else value for value in values]
            types = set(map(type, values)) - {_NULL}
        if types & {list, dict}:
            raise InputError(f"Column {key!r} of {self.path} holds lists or objects, not numbers, text or dates.")
        if hint != "text" and types and types <= {int, float}:
            with suppress(OverflowError):  # the text of a very large integer is read as a CSV's would be
                if float in types:
                    return Decimals(np.array(values, np.float64), mark=mark)
                return from_arrow(pa.array(values, pa.int64()))
        cells = values if types == {str} else [cell_text(value, mark) for value in values]
        try:
            return untyped_text(pa.array(cells, pa.string()))
        except UnicodeEncodeError:  # JSON can spell half a surrogate pair
            return untyped_text(pa.array([c and c.encode(errors="backslashreplace") for c in cells], pa.string()))

    def where(self, number: int, row: int, skip_blank: bool) -> str:
        first, lines = next(islice(line_blocks(self.path, self.options), number, None))
        return f"line {_filled(first, lines)[row][0]} of {self.path}"


def _is_list_of(value: Any, *types: type) -> bool:
    return type(value) is list and set(map(type, value)) <= set(types)


def _filled(first: int, lines: list[bytes]) -> list[tuple[int, bytes]]:
    return [(number, line) for number, line in enumerate(lines, first) if not line.isspace()]


def _is_whole_table(row: dict[str, Any]) -> bool:
    """Whether a file's only object holds columns or rows, as `DataFrame.to_json` writes them."""
    nested = [value for value in row.values() if isinstance(value, list | dict)]
    has_rows = any(isinstance(value, list) and value and isinstance(value[0], list | dict) for value in nested)
    return has_rows or len(nested) == len(row) > 0
