"""Parquet and Feather files as blocks."""

from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import pandas.core.arrays.arrow.extension_types  # noqa: F401  Without it, Arrow reads a period as a bare integer.
import pyarrow as pa

from hgb.errors import InputError
from hgb.io.formats.byte_streams import reading, signature
from hgb.io.formats.dataframes import arrow_source, stored_index
from hgb.io.formats.list_columns import element_names, is_number_list, list_width, spread_names
from hgb.io.read_options import ReadOptions
from hgb.io.source import Block, ParseHint

BLOCK_CELLS = 1 << 22


class ArrowFile:
    """A file whose columns have types."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.path, self._threaded = path, options.threads > 1
        with self._reading():
            self._schema = self._read_schema()
        index = stored_index(self._schema)
        self.names = [name for name in self._schema.names if name not in index]
        self._block_rows = 1024  # until the lists' widths are known
        self._starts: list[int] = []
        lists = [field.name for field in self._schema if is_number_list(field.type)]
        self.list_widths = {name: width for name in lists if (width := self._first_width(name))}
        self._stored = {own: name for name, width in self.list_widths.items() for own in element_names(name, width)}
        self.names = spread_names(self.names, self.list_widths)
        # Not by the columns asked for: those that are read again must come in the same blocks.
        self._block_rows = max(options.block_size(BLOCK_CELLS) // max(len(self.names), 1), 1024)

    def _first_width(self, name: str) -> int:
        with self._reading(), closing(self._batches([name])) as batches:
            return next((list_width(own[0]) for own in batches if own[0].null_count < own.num_rows), 0)

    def _read_schema(self) -> Any:
        raise NotImplementedError

    def _batches(self, names: list[str]) -> Generator[Any]:
        raise NotImplementedError

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            with reading(self.path):
                yield
        except pa.ArrowNotImplementedError as error:
            advice = " Cast its Int128 columns to Int64 or Float64." if "more than 64 bits" in str(error) else ""
            raise InputError(f"Cannot read {self.path}: {error}.{advice}") from None

    def jobs(self, hints: Mapping[str, ParseHint], skip_blank: bool) -> Iterator[Callable[[], Block]]:
        self._starts = [0]
        with self._reading():
            for batch in self._batches(list(dict.fromkeys(self._stored.get(name, name) for name in hints))):
                self._starts.append(self._starts[-1] + batch.num_rows)
                yield partial(next, arrow_source(batch, self.list_widths).blocks(hints, skip_blank))
        if len(self._starts) == 1:
            empty = pa.table([pa.nulls(0, field.type) for field in self._schema], schema=self._schema)
            yield partial(next, arrow_source(empty, {}).blocks(hints, skip_blank))

    def where(self, number: int, row: int, skip_blank: bool) -> str:
        return f"row {self._starts[number] + row} of {self.path}"


class ParquetFile(ArrowFile):
    def _open(self) -> Any:
        from pyarrow import parquet

        # Without a buffer's size, Arrow reads each column of a row group whole.
        # Spark's INT96 times would be read in nanoseconds, which wrap around after the year 2262.
        return parquet.ParquetFile(self.path, buffer_size=1 << 16, pre_buffer=False, coerce_int96_timestamp_unit="us")

    def _read_schema(self) -> Any:
        with self._open() as file:
            return file.schema_arrow

    def _batches(self, names: list[str]) -> Generator[Any]:
        with self._open() as file:
            if file.metadata.num_rows:
                yield from file.iter_batches(self._block_rows, columns=names, use_threads=self._threaded)


class FeatherFile(ArrowFile):
    """Arrow's IPC format, as a file or as a saved stream."""

    @contextmanager
    def _open(self, fields: list[int]) -> Iterator[Any]:
        open_reader = pa.ipc.open_file if signature(self.path).startswith(b"ARROW1") else pa.ipc.open_stream
        with self.path.open("rb") as file:
            yield open_reader(file, options=pa.ipc.IpcReadOptions(included_fields=fields, use_threads=self._threaded))

    def _read_schema(self) -> Any:
        with self._open([]) as reader:
            return reader.schema

    def _batches(self, names: list[str]) -> Generator[Any]:
        with self._open(sorted(map(self._schema.get_field_index, names))) as reader:
            is_stream = isinstance(reader, pa.RecordBatchReader)
            for batch in reader if is_stream else map(reader.get_batch, range(reader.num_record_batches)):
                batch.validate(full=True)  # Arrow trusts a file's offsets, and a damaged one would crash the process
                for start in range(0, batch.num_rows, self._block_rows):
                    yield batch.slice(start, self._block_rows)
