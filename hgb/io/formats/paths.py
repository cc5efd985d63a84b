"""Paths, folders, globs and lists of files as one source."""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import fields
from functools import partial
from itertools import chain
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from hgb.errors import InputError
from hgb.io.formats.byte_streams import is_plain
from hgb.io.formats.csv_file import CsvFile
from hgb.io.formats.file_listing import ListedFile, list_files
from hgb.io.formats.signatures import FileFormat, detect_format
from hgb.io.formats.text_cells import untyped_text
from hgb.io.read_options import DEFAULT_OPTIONS, ReadOptions
from hgb.io.source import Block, ParseHint, Source
from hgb.table.column_names import Names
from hgb.table.raw_columns import rows_of

_PACKED = 8  # times smaller than text, for Parquet and compressed files
# Any other option is about values, and applies to the text in every format.
_FORMATS_OF_OPTION: dict[str, tuple[FileFormat, ...]] = {
    "encoding": ("CSV", "JSON Lines", "LibSVM"),
    "sep": ("CSV",),
    "quote": ("CSV",),
    "escape": ("CSV",),
    "bad_rows": ("CSV", "Excel"),
    "header": ("CSV", "Excel"),
    "skip_rows": ("CSV", "Excel"),
    **dict.fromkeys(("decimal", "dayfirst", "na_values"), ("CSV", "Excel", "JSON Lines", "Parquet", "Feather")),
}


class TableFile(Protocol):
    names: list[str]

    def jobs(self, hints: Mapping[str, ParseHint], skip_blank: bool) -> Iterator[Callable[[], Block]]:
        """A function for each block, of which there is at least one. Any thread may call them."""

    def where(self, number: int, row: int, skip_blank: bool) -> str:
        """The place of a row in the block of that `number`."""


def open_files(data: Any, options: ReadOptions) -> Source:
    listed = list_files(data)
    formats = [detect_format(file.path) for file in listed]
    for file, found in zip(listed, formats, strict=True):
        if file.sheet is not None and found != "Excel":
            raise InputError(f"{file.path} is a {found} file, so it has no sheet {file.sheet!r}.")
    source = _libsvm(listed, formats, options) if "LibSVM" in formats else Files(listed, formats, options)
    source.inapplicable = dict.fromkeys(_inapplicable(options, formats), formats[0])
    return source


def has_libsvm(data: Any) -> bool:
    return any(detect_format(file.path) == "LibSVM" for file in list_files(data))


def _libsvm(listed: list[ListedFile], formats: list[FileFormat], options: ReadOptions) -> Source:
    from hgb.io.formats.libsvm import LibSvmSource

    if len(set(formats)) > 1 or any(file.partitions for file in listed):
        path = listed[formats.index("LibSVM")].path
        raise InputError(f"{path} is a LibSVM file, which cannot be joined with other formats or partition columns.")
    return LibSvmSource([file.path for file in listed], options)


def _inapplicable(options: ReadOptions, formats: list[FileFormat]) -> dict[str, Any]:
    """The options that are set and apply to none of these formats, with their defaults."""
    defaults = {item.name: getattr(DEFAULT_OPTIONS, item.name) for item in fields(options)}
    return {
        name: default
        for name, default in defaults.items()
        if getattr(options, name) != default and set(formats).isdisjoint(_FORMATS_OF_OPTION.get(name, formats))
    }


def _open(file: ListedFile, found: FileFormat, options: ReadOptions) -> TableFile:
    options = options.for_file(**_inapplicable(options, [found]))
    if found == "CSV":
        return CsvFile(file.path, options)
    if found == "Excel":
        from hgb.io.formats.workbook import WorkbookFile

        return WorkbookFile(file.path, options, file.sheet)
    if found == "JSON Lines":
        from hgb.io.formats.json_lines import JsonLinesFile

        return JsonLinesFile(file.path, options)
    from hgb.io.formats.arrow_files import FeatherFile, ParquetFile

    return (ParquetFile if found == "Parquet" else FeatherFile)(file.path, options)


def _spare(file: TableFile) -> list[str]:
    return file.spare if isinstance(file, CsvFile) else []


class Files(Source):
    """The files may hold the columns in any order, format or dialect.

    The first file names the columns. Those of a folder, and JSON Lines files, can each add more.
    """

    def __init__(self, listed: list[ListedFile], formats: list[FileFormat], options: ReadOptions) -> None:
        self.listed, self.formats, self.options = listed, formats, options
        self._opened: dict[int, TableFile] = {}
        naming = [i for i, file in enumerate(listed) if file.in_folder or formats[i] == formats[0] == "JSON Lines"]
        first = self._file(0).names  # with its repeats, which are reported later
        self.list_widths = getattr(self._file(0), "list_widths", {})
        known = set(first)
        added = [name for name in dict.fromkeys(chain(*(self._file(i).names for i in naming))) if name not in known]
        known.update(added)
        keys = dict.fromkeys(key for file in listed for key in file.partitions)
        self.partition_keys = tuple(key for key in keys if key not in known)
        self.names = [*first, *added, *self.partition_keys]
        self.label = str(listed[0].path)
        if isinstance(leading := self._file(0), CsvFile):
            self.spare = tuple(name for name in leading.spare if name not in known)
            self.named, self.header_in_doubt = options.header is not False, leading.layout.header_in_doubt
        self._starts: list[int] = []
        self._places: list[Callable[[int], str]] = []

    def _file(self, position: int) -> TableFile:
        if position not in self._opened:
            self._opened[position] = _open(self.listed[position], self.formats[position], self.options)
        return self._opened[position]

    def _jobs(self, hints: Mapping[str, ParseHint], skip_blank: bool) -> Iterator[tuple[Any, int, Callable[[], Block]]]:
        optional = {*self.spare, *(key for listed in self.listed for key in listed.partitions)}
        for position, (listed, found) in enumerate(zip(self.listed, self.formats, strict=True)):
            file = self._file(position)
            names = Names([*file.names, *_spare(file)], str(listed.path))
            if not self.named and isinstance(file, CsvFile):
                self._check_width(file)
            # JSON writers leave out what is null, and a dataset gains columns. In a CSV, it is a wrong file or name.
            if found != "JSON Lines" and not (listed.in_folder and found in ("Parquet", "Feather")):
                names.require([name for name in hints if name not in optional])
            constants = {name: listed.partitions.get(name, "") for name in hints if name not in names.positions}
            own = _OwnHints(hints, constants, file.names) if constants else hints
            for number, job in enumerate(file.jobs(own, skip_blank)):
                yield file, number, partial(_with_constants, job, constants, list(hints)) if constants else job

    def _check_width(self, file: CsvFile) -> None:
        first = self._file(0)
        if any(len(one.names) > len(other.names) + len(_spare(other)) for one, other in ((first, file), (file, first))):
            raise InputError(
                f"{self.label} has {len(first.names):,} columns and {file.path} has {len(file.names):,}. "
                "Files without a header must have the same columns, as nothing else can match them."
            )

    def blocks(self, hints: Mapping[str, ParseHint], skip_blank: bool) -> Iterator[Block]:
        self._starts, self._places = [], []
        start = 0
        for file, number, block in _in_order(self._jobs(hints, skip_blank), self.options.threads):
            self._starts.append(start)
            self._places.append(partial(file.where, number, skip_blank=skip_blank))
            if block.rows:
                yield block
            start += block.rows
        if not start:
            yield block

    def size(self) -> int:
        """About the bytes that the files would take as plain text."""
        return sum(
            file.path.stat().st_size * (1 if found != "Feather" and is_plain(file.path) else _PACKED)
            for file, found in zip(self.listed, self.formats, strict=True)
        )

    def where(self, row: int) -> str:
        block = bisect_right(self._starts, row) - 1
        return self._places[block](row - self._starts[block])


class _OwnHints(Mapping[str, ParseHint]):
    """The hints for the columns that a file holds, which follow the caller's as it refines them."""

    def __init__(self, hints: Mapping[str, ParseHint], absent: Mapping[str, str], names: list[str]) -> None:
        # If none of its columns is wanted, one is still read to count the rows.
        self._hints, self._names = hints, dict.fromkeys([name for name in hints if name not in absent] or names[:1])

    def __getitem__(self, name: str) -> ParseHint:
        return self._hints.get(name, "text")

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __len__(self) -> int:
        return len(self._names)


def _with_constants(job: Callable[[], Block], constants: dict[str, str], names: list[str]) -> Block:
    """Adds the partition columns, and those that the file lacks, as a CSV would hold them."""
    block = job()
    everywhere = np.zeros(block.rows, np.int32)
    added = {name: rows_of(untyped_text(pa.array([value])), everywhere) for name, value in constants.items()}
    columns = block.columns | added
    return Block(block.rows, {name: columns[name] for name in names})


def _in_order(jobs: Iterator[tuple[Any, int, Callable[[], Block]]], threads: int) -> Iterator[tuple[Any, int, Block]]:
    """Runs a few jobs ahead of the caller. The first runs alone, so that the rest get the hints that it leads to."""
    for file, number, job in jobs:
        yield file, number, job()
        break
    running: deque[tuple[Any, int, Future[Block]]] = deque()
    with ThreadPoolExecutor(threads, "hgb-read") as executor:
        while True:
            while len(running) < threads + 2 and (following := next(jobs, None)):
                running.append((*following[:2], executor.submit(following[2])))
            if not running:
                return
            file, number, future = running.popleft()
            yield file, number, future.result()
