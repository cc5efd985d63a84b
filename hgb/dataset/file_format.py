"""The file of a saved Dataset: its arrays page after page, then an index of them, then the index's length."""

import os
import shutil
import struct
import tempfile
import weakref
import zlib
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from hgb.binning.binarize import ROWS_PER_MASK
from hgb.binning.features import Feature
from hgb.dataset.bin_mapper import level_totals
from hgb.dataset.storage.array_packing import Packed, pack, unpack
from hgb.dataset.storage.paged_partitions import LocalTransport, Page, PagedPartitions, ResourceLimits, WorkerPages
from hgb.dataset.storage.paged_table import TARGET_ARRAYS, PagedData, page_rows
from hgb.dataset.storage.spill import MappedFile, SpilledArray
from hgb.errors import InputError
from hgb.io.formats.arrays import array_source
from hgb.io.targets import Targets
from hgb.jit.structs import CACHE_LINE, round_up
from hgb.params import FINEST_BINS
from hgb.table.raw_columns import MOMENT
from hgb.table.table import (
    Categories,
    Column,
    ColumnSpec,
    Dates,
    Numbers,
    Schema,
    Table,
    Vocabulary,
    are_levels,
    in_use,
)
from hgb.utils import array_container
from hgb.utils.array_container import is_names, require
from hgb.utils.atomic_write import replacing

FORMAT = array_container.Format(b"HGBTABLE", version=3, noun="Dataset")

_LENGTH = struct.Struct("<Q")
_CHECKED_BYTES = 1 << 22
_NAMES = ("names", "offset_name", "weight_name", "group_name")
_FEATURE_KINDS = {"number", "large_integer", "calendar", "levels", "rank", "text_length"}
_SPARSE_ARRAYS = ("data", "indices", "indptr")
_loaded_files: weakref.WeakSet[MappedFile] = weakref.WeakSet()


class _Writer:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self.size, self.checksum = file, 0, 0
        self._write(FORMAT.magic)

    def _write(self, content: Any) -> None:
        for part in content, bytes(-len(content) % CACHE_LINE):
            self._file.write(part)
            self.size, self.checksum = self.size + len(part), zlib.crc32(part, self.checksum)

    def add(self, array: np.ndarray | None, packed: bool = True) -> list[Any] | None:
        """Returns the array's entry in the index."""
        if array is None:
            return None
        array = array.astype(np.float64) if array.itemsize > 8 else array
        values, dtype, decimals = pack(array) if packed else Packed(array, array.dtype)
        values = np.ascontiguousarray(values, values.dtype.newbyteorder("<"))
        entry = [self.size, values.dtype.str, values.shape, dtype.newbyteorder("<").str, decimals]
        self._write(values.reshape(-1).view(np.uint8).data)
        return entry

    def column(self, column: Column, levels: list[str] | None) -> list[Any]:
        if isinstance(column, Numbers):
            return [self.add(column.values), self.add(column.missing)]
        if isinstance(column, Dates):
            return [self.add(column.values.view(np.int64)), None]
        if levels is None:  # a page has its own texts
            column = in_use(column)
            texts = "".join(column.levels).encode(errors="surrogatepass")
            lengths = np.fromiter(map(len, column.levels), np.int64, len(column.levels))
            return [self.add(column.codes), None, self.add(np.frombuffer(texts, np.uint8), False), self.add(lengths)]
        if column.levels == levels:
            return [self.add(column.codes), None]
        places = np.searchsorted(np.array(levels, object), np.array(column.levels, object))  # a worker's own levels
        return [self.add(np.append(places, -1).astype(np.int32)[column.codes]), None]


def _contents(worker_pages: WorkerPages, start: int, names: list[str]) -> list[tuple[Any, ...]]:
    return [
        ([page.columns[name]() for name in names], {n: page.get(n) for n in (*TARGET_ARRAYS, "bins")}, page.labels)
        for page in worker_pages.pages
        if page.start == start
    ]


def save(path: str | os.PathLike[str], paged: PagedData, features: list[Feature], max_bins: int, sparse: Any) -> None:
    """A `sparse` matrix takes the place of the columns and the bins."""
    schema, partitions = paged.table.schema, paged.partitions
    levels = [
        level_totals(partitions, schema, at)[0] if spec.kind == "category" else None
        for at, spec in enumerate(schema.columns)
    ]
    with replacing(path, _release) as file:
        writer, pages = _Writer(file), []
        for start in partitions.map(lambda page: page.start, every=True):
            found = partitions.call(_contents, start, schema.names if sparse is None else [], changes=False)
            columns, arrays, labels = next(filter(None, found))[0]
            entries = {name: writer.add(array, name != "bins") for name, array in arrays.items()}
            pages.append(
                entries | {"labels": labels, "columns": list(map(writer.column, columns, levels, strict=False))}
            )
        matrix = None if sparse is None else [sparse.format, *(writer.add(getattr(sparse, n)) for n in _SPARSE_ARRAYS)]
        document = {
            "schema": schema.to_json(),
            "features": [feature.to_json() for feature in features],
            "max_bins": max_bins,
            "roles": {name: getattr(paged.like, name) for name in _NAMES},
            "levels": levels,
            "pages": pages,
            "sparse": matrix,
            "checksum": writer.checksum,
        }
        index = array_container.pack(FORMAT, document)
        file.write(index + _LENGTH.pack(len(index)))


def _release(path: Path) -> None:
    """Move the Datasets that were loaded from `path` to a temporary copy of it."""
    for file in list(_loaded_files):
        if not file.stream.closed and os.path.samestat(os.fstat(file.stream.fileno()), path.stat()):
            copy = tempfile.TemporaryFile(prefix="hgb-")  # noqa: SIM115
            file.stream.seek(0)
            shutil.copyfileobj(file.stream, copy)
            copy.flush()
            file.switch_to(copy)


def load(
    path: str | os.PathLike[str], limit: int | None, limits: ResourceLimits
) -> tuple[PagedData | tuple[Table, Targets], list[Feature], int]:
    """The rows, the features and `max_bins`."""
    file = MappedFile(open(os.path.expanduser(path), "rb", buffering=0))  # noqa: SIM115
    _loaded_files.add(file)
    try:
        return _Reader(file).read(limit, limits)
    except array_container.DamagedError as error:
        fault = str(error)
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
        fault = f"is not a sound hgb Dataset: {error!s:.200}"
    file.close()
    raise InputError(f"{os.fspath(path)!r} {fault}.")


class _Reader:
    """Kernels do not check indices, so every shape and every bin is checked here."""

    def __init__(self, file: MappedFile) -> None:
        self._file, size = file, os.fstat(file.stream.fileno()).st_size
        if self._bytes(0, min(size, len(FORMAT.magic))).tobytes() != FORMAT.magic:
            raise array_container.DamagedError("is not an hgb Dataset file" if size else "is empty")
        self._end = size - _LENGTH.size - _LENGTH.unpack(self._bytes(size - _LENGTH.size, size).tobytes())[0]
        damaged = array_container.DamagedError("is cut short or damaged: its checksum does not match")
        if self._end < CACHE_LINE or self._bytes(self._end, self._end + len(FORMAT.magic)).tobytes() != FORMAT.magic:
            raise damaged
        self._document, checksum = (
            array_container.unpack(FORMAT, self._bytes(self._end, size - _LENGTH.size).tobytes()),
            0,
        )
        for start in range(0, self._end, _CHECKED_BYTES):
            checksum = zlib.crc32(self._bytes(start, min(start + _CHECKED_BYTES, self._end)).data, checksum)
        if checksum != self._document["checksum"]:
            raise damaged

    def _bytes(self, start: int, stop: int) -> np.ndarray:
        return self._file.view(start, np.dtype(np.uint8), (stop - start,))

    def _stored(self, entry: Any) -> SpilledArray:
        offset, kind, shape, dtype, decimals = entry
        whole = all(type(number) is int and number >= 0 for number in (offset, decimals, *shape))
        require(
            whole and {kind, dtype} <= array_container.DTYPES and decimals < 20, "an array's type or shape is invalid"
        )
        require(kind == dtype or np.dtype(kind).kind == "i", "an array's packing is invalid")
        size = np.prod(shape, dtype=object) * np.dtype(kind).itemsize
        require(offset + size <= self._end and not offset % CACHE_LINE, "an array lies outside the file")
        return SpilledArray(self._file, offset, np.dtype(kind), tuple(shape))

    def _loader(self, entry: Any, rows: slice = slice(None)) -> Callable[[], np.ndarray]:
        stored, dtype = self._stored(entry), np.dtype(entry[3]).newbyteorder("=")
        return lambda: unpack(Packed(stored.view()[rows], dtype, entry[4]))

    def read(self, limit: int | None, limits: ResourceLimits) -> tuple[Any, list[Feature], int]:
        document = self._document
        schema, max_bins, roles = Schema.from_json(document["schema"]), document["max_bins"], document["roles"]
        features = [Feature.from_json(item) for item in document["features"]]
        kinds = {feature.kind for feature in features} - _FEATURE_KINDS
        require(features and not kinds and all(f.is_valid(schema) for f in features), "a feature is invalid")
        require(type(max_bins) is int and 2 <= max_bins <= FINEST_BINS, "max_bins is invalid")
        named = all(isinstance(roles[name], str | None) or is_names(roles[name]) for name in _NAMES)
        require(named and not isinstance(roles["names"], str), "the targets' names are malformed")
        partitions = PagedPartitions(LocalTransport(), limits)
        partitions.call(self._fill, schema, features, limit)
        paged = PagedData.numbered(partitions, schema, Targets(np.zeros(0), **{name: roles[name] for name in _NAMES}))
        if document["sparse"] is None:
            return paged, features, max_bins
        from scipy import sparse

        layout, *entries = document["sparse"]
        arrays, shape = tuple(self._loader(entry)() for entry in entries), (paged.table.rows, len(schema.columns))
        matrix = array_source({"csr": sparse.csr_array, "csc": sparse.csc_array}[layout](arrays, shape=shape)).matrix
        require(schema.all_numbers, "a sparse matrix holds only numbers")
        return (Table(schema, shape[0], matrix=matrix), paged.all_targets()), features, max_bins

    def _fill(self, worker_pages: WorkerPages, schema: Schema, features: list[Feature], limit: int | None) -> None:
        levels = [own if own is None else Vocabulary(own) for own in self._document["levels"]]
        require(all(own is None or (are_levels(own) and own == sorted(own)) for own in levels), "levels are malformed")
        size = page_rows(limit, len(schema.columns), worker_pages.threads)
        n_bins = [feature.n_bins for feature in features]
        start, saved_pages = 0, self._document["pages"]
        rows = sum(saved["y"][2][0] for saved in saved_pages)
        require(len({_layout(saved) for saved in saved_pages}) == 1, "the pages have different roles")
        for saved in saved_pages:
            count, kept = saved["y"][2][0], 0
            bins = None if saved["bins"] is None else self._stored(saved["bins"])
            step = -(-count // -(-count // size))
            for first in range(0, count, step):
                span = slice(first, min(first + step, count))
                page = Page(worker_pages.spill_file, start + first, span.stop - first, labels=saved["labels"])
                n_weighted = self._add_targets(page, saved, span, rows)
                if self._document["sparse"] is None:
                    for spec, entries, own in zip(schema.columns, saved["columns"], levels, strict=True):
                        page.columns[spec.name] = self._column(spec, entries, own, span, count)
                    if n_weighted:
                        page.arrays["bins"] = _checked_bins(page, bins, kept, n_weighted, n_bins)
                kept += n_weighted
                worker_pages.pages.append(page)
            start += count

    def _add_targets(self, page: Page, saved: dict[str, Any], span: slice, rows: int) -> int:
        """Returns how many of the page's rows have weight."""
        arrays = {name: self._loader(saved[name], span)() for name in TARGET_ARRAYS if saved[name] is not None}
        for name, array in arrays.items():
            shaped = (
                len(array) == page.all_rows
                and array.size
                and array.ndim in ((1, 2) if name in ("y", "offset") else (1,))
            )
            typed = name == "y" or array.dtype == (np.int32 if name == "group" else np.float64)
            require(shaped and typed and np.isfinite(array).all(), f"{name!r} is malformed")
            require(name in ("y", "offset") or array.min() >= 0, f"{name!r} is negative")
            require(name != "group" or array.max() < rows, "a group is out of range")
            page.arrays[name] = page.spill_file.put(array, cold=True)
        if page.labels is not None:
            y = arrays["y"]
            require(is_names(page.labels) and y.dtype.kind == "i", "the labels are malformed")
            require(y.min() >= 0 and y.max() < len(page.labels), "a label is out of range")
        return int(np.count_nonzero(arrays["weight"])) if "weight" in arrays else page.all_rows

    def _column(self, spec: ColumnSpec, entries: Any, levels: Any, span: slice, count: int) -> Callable[[], Column]:
        require(all(entry is None or entry[2] == [count] for entry in entries[:2]), "a column has the wrong length")
        values, missing = self._loader(entries[0], span), entries[1] and self._loader(entries[1], span)
        if spec.kind == "number":
            require(entries[1] is None or entries[1][3] == "|b1", "a mask is malformed")
            return lambda: Numbers(values(), missing and missing())
        require(entries[0][3] == ("<i8" if spec.kind == "date" else "<i4"), "a column has the wrong type")
        if spec.kind == "date":
            return lambda: Dates(values().view(MOMENT))
        texts = partial(_texts, *map(self._loader, entries[2:])) if spec.kind == "text" else None
        codes = values()
        require(codes.min() >= -1 and codes.max() < len(texts() if texts else levels), "a level is out of range")
        return lambda: in_use(Categories(values(), texts())) if texts else Categories(values(), levels)


def _texts(content: Callable[[], np.ndarray], lengths: Callable[[], np.ndarray]) -> list[str]:
    joined = content().tobytes().decode(errors="surrogatepass")
    return [joined[first:stop] for first, stop in pairwise([0, *np.cumsum(lengths()).tolist()])]


def _layout(saved: dict[str, Any]) -> tuple[Any, ...]:
    return saved["labels"] is None, *(saved[name] and tuple(saved[name][2][1:]) for name in TARGET_ARRAYS)


def _checked_bins(page: Page, stored: Any, first: int, rows: int, n_bins: list[int]) -> Any:
    """A copy, so that no later change to the file can reach a kernel."""
    shaped = stored.dtype == np.uint8 and len(stored.shape) == 2 and stored.shape[0] == len(n_bins)
    require(shaped and first + rows <= stored.shape[1], "the bins are malformed")
    bins = np.zeros((len(n_bins), round_up(rows, ROWS_PER_MASK)), np.uint8)
    bins[:, :rows] = stored.view()[:, first : first + rows]
    require((bins.max(axis=1) < n_bins).all(), "a bin is out of range")
    return page.spill_file.put(bins, cold=True)
