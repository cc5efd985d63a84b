"""Typed columns from any source: all at once for training, or block by block with specs that are known."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np

from hgb.errors import InputError
from hgb.io.formats.arrays import InMemorySource
from hgb.io.read_options import ReadOptions
from hgb.io.source import BadValue, Block, ParseHint, Source
from hgb.io.types.casting import convert, convert_all, join_text, needs_spelling
from hgb.io.types.na_values import NaValues, without_na
from hgb.io.types.type_inference import TypeCounts, common_mark, decide, decimal_mark, first_given
from hgb.table.levels import common_order, declared_order
from hgb.table.raw_columns import Decimals, Raw, Text
from hgb.table.table import Categories, Column, ColumnSpec, Kind, Numbers

ColumnParts = dict[str, list[Raw]]  # each column's blocks


def bad_value(source: Source, name: str, bad: BadValue, start: int = 0) -> InputError:
    return InputError(f"Column {name!r}, {source.where(start + bad.row)}: {bad.problem}.")


class SchemaInference:
    """One pass over some columns, which gathers the counts that decide their kinds."""

    def __init__(
        self,
        source: Source,
        names: Iterable[str],
        kinds: Mapping[str, Kind],
        skip_blank: bool,
        na_values: NaValues | None = None,
    ) -> None:
        self.source, self.kinds, self.skip_blank, self.na_values = source, kinds, skip_blank, na_values or {}
        self.type_counts = {name: TypeCounts() for name in names}
        self.orders: dict[str, set[tuple[str, ...]]] = defaultdict(set)  # that the blocks declare
        self.rows = 0

    def blocks(self) -> Iterator[Block]:
        as_written = {name for name, kind in self.kinds.items() if kind in ("category", "text")}
        hints: dict[str, ParseHint] = {name: "text" if name in as_written else "auto" for name in self.type_counts}
        for block in self._blocks(hints):
            for name, raw in block.columns.items():
                if name not in as_written:
                    self.type_counts[name].add(raw)
                    self.orders[name].add(declared_order(raw))
                    hints[name] = self.type_counts[name].hint()
            self.rows += block.rows
            yield block

    def _blocks(self, hints: Mapping[str, ParseHint]) -> Iterator[Block]:
        for block in self.source.blocks(hints, self.skip_blank):
            yield without_na(block, self.na_values)

    def specs(self, options: ReadOptions, known: Mapping[str, ColumnSpec]) -> dict[str, ColumnSpec]:
        specs = decide(self.type_counts, self.kinds, options)
        for name, orders in self.orders.items():
            if specs[name].kind == "category":
                specs[name] = replace(specs[name], order=common_order(orders))
        for name in self.na_values.keys() & specs.keys():
            specs[name] = replace(specs[name], na_values=self.na_values[name])
        return specs | adapt(known, self.type_counts, options)

    def read(
        self, keep: Callable[[Iterator[Block]], ColumnParts], options: ReadOptions, known: Mapping[str, ColumnSpec]
    ) -> tuple[dict[str, ColumnSpec], ColumnParts]:
        """`keep` every block, in memory or elsewhere. A file's column that was parsed as another kind is kept anew."""
        parts = keep(self.blocks())
        specs = self.specs(options, known)
        if isinstance(self.source, InMemorySource):
            return specs, parts
        if stale := [name for name, raws in parts.items() if any(needs_spelling(raw, specs[name]) for raw in raws)]:
            parts |= keep(self._as_text(stale))
        return specs, parts

    def _as_text(self, names: list[str]) -> Iterator[Block]:
        rows = 0
        for block in self._blocks(dict.fromkeys(names, "text")):
            rows += block.rows
            yield block
        if rows != self.rows:
            raise InputError(f"{self.source.label} changed while it was being read.")


def read_whole(
    inference: SchemaInference, options: ReadOptions, known: Mapping[str, ColumnSpec], labels: Collection[str] = ()
) -> tuple[dict[str, ColumnSpec], dict[str, Column | Text]]:
    """Every row of the columns that `inference` reads, in memory."""
    specs, parts = inference.read(gather, options, known)

    def finish(name: str) -> Column | Text:
        try:
            return typed(parts.pop(name), specs[name], name in labels)  # blocks are freed as columns are built
        except BadValue as bad:
            raise bad_value(inference.source, name, bad) from None

    names = list(parts)
    if isinstance(inference.source, InMemorySource):
        return specs, {name: finish(name) for name in names}
    with ThreadPoolExecutor(options.threads, "hgb-read") as executor:
        return specs, dict(zip(names, executor.map(finish, names), strict=True))


def typed(raws: list[Any], spec: ColumnSpec, is_label: bool) -> Column | Text:
    """A column from its blocks. Labels stay as they are written if they are text."""
    is_text = is_label and all(isinstance(raw, Text) for raw in raws)
    if is_text and (spec.has_strings or raws[0].origin != "untyped"):
        return join_text(raws)
    return convert_all(raws, spec)


def gather(blocks: Iterable[Block]) -> ColumnParts:
    runs: dict[str, list[_NumberBuffer]] = defaultdict(list)
    for block in blocks:
        for name, raw in block.columns.items():
            if not (runs[name] and runs[name][-1].extend(raw)):
                runs[name].append(_NumberBuffer(raw))
    return {name: [run.whole() for run in column] for name, column in runs.items()}


class _NumberBuffer:
    """Consecutive blocks of numbers of one type. They grow in place: joining them at the end would double memory."""

    def __init__(self, first: Raw) -> None:
        self.first = first
        self.values, self.missing = bytearray(), bytearray()

    def extend(self, raw: Raw) -> bool:
        first = self.first
        if not (isinstance(first, Numbers) and isinstance(raw, Numbers) and _layout(first) == _layout(raw)):
            return False
        for part in (raw,) if self.values else (first, raw):
            if part.missing is not None:
                self._pad_mask(part.values.itemsize)
                self.missing += part.missing.tobytes()
            self.values += np.ascontiguousarray(part.values).data
        return True

    def _pad_mask(self, itemsize: int) -> None:
        self.missing += bytes(len(self.values) // itemsize - len(self.missing))

    def whole(self) -> Raw:
        if not (self.values and isinstance(self.first, Numbers)):
            return self.first
        values = np.frombuffer(self.values, self.first.values.dtype)
        if not self.missing:
            return replace(self.first, values=values)
        self._pad_mask(values.itemsize)
        return Numbers(values, np.frombuffer(self.missing, bool))


def _layout(numbers: Numbers) -> tuple[np.dtype, str | None]:
    return numbers.values.dtype, numbers.mark if isinstance(numbers, Decimals) else None


def adapt(
    specs: Mapping[str, ColumnSpec], type_counts: Mapping[str, TypeCounts], options: ReadOptions
) -> dict[str, ColumnSpec]:
    """The specs for new data. Kinds never change, but its values may prove that it was saved in another locale."""
    seen = {name: type_counts[name] for name in specs if name in type_counts}
    common = common_mark(found for name, found in seen.items() if specs[name].kind == "number")
    adapted = dict(specs)
    for name, found in seen.items():
        spec = specs[name]
        if spec.kind == "number":
            mark = options.decimal or decimal_mark(name, found, common, spec.decimal)
            adapted[name] = replace(spec, decimal=mark)
        elif spec.kind == "date":
            adapted[name] = replace(spec, dayfirst=first_given(options.dayfirst, spec.dayfirst, found.dayfirst))
    return adapted


def read_blocks(
    source: Source,
    specs: Mapping[str, ColumnSpec],
    keep: Collection[str],
    offsets: Collection[str],
    na_values: NaValues,
    options: ReadOptions,
) -> Iterator[tuple[int, list[Column], list[Column]]]:
    """Each block's row count, its columns in the order of `specs`, and those in `keep` as they are written.

    Of those, only the `offsets` lose their `na_values`.
    """
    hints: dict[str, ParseHint] = {name: "text" if spec.has_strings else "auto" for name, spec in specs.items()}
    hints |= dict.fromkeys(keep, "text")
    start = 0
    # If a file holds nothing but features, a row of bare separators may be a row with every feature missing.
    for written in source.blocks(hints, skip_blank=any(name not in specs for name in source.names)):
        block = without_na(written, na_values)
        if not start:
            specs = _tune(specs, block, hints, options)
        columns = []
        for name, spec in specs.items():
            try:
                columns.append(convert(block.columns[name], spec))
            except BadValue as bad:
                raise bad_value(source, name, bad, start) from None
        yield block.rows, columns, [_as_written((block if name in offsets else written).columns[name]) for name in keep]
        start += block.rows


def _tune(
    specs: Mapping[str, ColumnSpec], first: Block, hints: dict[str, ParseHint], options: ReadOptions
) -> Mapping[str, ColumnSpec]:
    """Learns from the first block how its numbers and dates are written."""
    type_counts = {}
    for name, raw in first.columns.items():
        if isinstance(raw, Text | Decimals) and name in specs and not specs[name].has_strings:
            type_counts[name] = TypeCounts()
            type_counts[name].add(raw)
            if hints[name] == "auto":
                hints[name] = type_counts[name].hint()
    return adapt(specs, type_counts, options) if type_counts else specs


def _as_written(raw: Raw) -> Column:
    return Categories(raw.codes, [str(value) for value in raw.as_list()]) if isinstance(raw, Text) else raw
