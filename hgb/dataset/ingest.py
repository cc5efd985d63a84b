"""From blocks of raw columns to typed pages, without holding the table.

Text is parsed once. Blocks wait in the spill file until every row has been counted towards the columns' kinds.
"""

import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field, fields, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from hgb.dataset.storage.array_packing import Packed, pack, unpack
from hgb.dataset.storage.paged_partitions import (
    LocalTransport,
    Page,
    PagedPartitions,
    ResourceLimits,
    WorkerPages,
    in_order,
)
from hgb.dataset.storage.paged_table import PagedData, keep_targets
from hgb.dataset.storage.spill import MaybeSpilled, view
from hgb.errors import InputError
from hgb.io.read_columns import ColumnParts, bad_value, gather, typed
from hgb.io.read_options import ReadOptions
from hgb.io.read_table import ColumnRoles
from hgb.io.source import BadValue, Block, Source
from hgb.io.targets import (
    RefusedRows,
    RoleColumns,
    Targets,
    build_targets,
    given_arrays,
    numbered_groups,
    role_values,
    weight_scaler,
)
from hgb.io.types.casting import convert, convert_all, join_text, needs_spelling
from hgb.table.levels import categories
from hgb.table.raw_columns import Decimals, Raw, Text, rows_of
from hgb.table.table import Categories, ColumnSpec, Vocabulary
from hgb.utils.progress import Bar

_PAGE_TEXT, _FEWEST_TEXT_ROWS = 32 << 20, 1024
_TEXT_COPIES = 40  # that reading and tokenising a page make, with room to spare
_NO_ROWS = np.zeros(0, np.int32)


class BlockColumn(NamedTuple):
    """A column of a block. `like` has its type and no rows."""

    like: Raw
    load: Callable[[], Raw]


@dataclass
class IngestState:
    """A worker's state while it is filled."""

    page_rows: int
    parts: dict[int, dict[str, dict[int, list[BlockColumn]]]] = field(default_factory=dict)  # by page, column and block
    given: dict[int, dict[str, list[Any]]] = field(default_factory=dict)  # by page: roles that are not columns
    pages: dict[int, Page] = field(default_factory=dict)  # by block
    groups: dict[int, Callable[[], Categories]] = field(default_factory=dict)  # by page

    def parts_of(self, page: Page, name: str) -> list[BlockColumn]:
        return [part for parts in self.parts[page.start][name].values() for part in parts]


def _unspill(kept: MaybeSpilled) -> Raw:
    kind, values = pickle.loads(view(kept).data)  # from this process's own unnamed file
    return kind(*(unpack(value) if isinstance(value, Packed) else value for value in values))


def _spill(worker_pages: WorkerPages, raw: Any) -> Callable[[], Any]:
    if not worker_pages.spill_file.spills:
        return lambda: raw
    values = [getattr(raw, item.name) for item in fields(raw)]
    packed = [pack(value) if isinstance(value, np.ndarray) else value for value in values]
    return partial(
        _unspill, worker_pages.spill_file.put(np.frombuffer(pickle.dumps((type(raw), packed), 5), np.uint8), cold=True)
    )


def add_blocks(
    worker_pages: WorkerPages, blocks: list[Block], start: int, given: Mapping[str, list[Any]] | None = None
) -> None:
    """Consecutive blocks that fit a page together, or one that may not. Columns that were added before are replaced."""
    ingest: IngestState = worker_pages.state
    count, columns = sum(block.rows for block in blocks), gather(blocks)
    pieces = -(-count // ingest.page_rows)
    for piece in range(pieces):
        first, stop = piece * count // pieces, (piece + 1) * count // pieces
        if start + first not in ingest.pages:
            last = worker_pages.pages[-1] if worker_pages.pages and not given else None
            if (
                not last
                or last.start + last.all_rows != start + first
                or last.all_rows + stop - first > ingest.page_rows
            ):
                worker_pages.pages.append(last := Page(worker_pages.spill_file, start + first, 0))
            last.all_rows += stop - first
            ingest.pages[start + first] = last
        page, rows = ingest.pages[start + first], slice(first, stop)
        for name, raws in columns.items():
            own = [rows_of(raws[0], rows)] if pieces > 1 else raws
            texts = [raw for raw in own if isinstance(raw, Text) and raw.origin == "untyped"]
            parts = [_part(worker_pages, raw) for raw in ([join_text(texts)] if len(texts) == len(own) else own)]
            ingest.parts.setdefault(page.start, {}).setdefault(name, {})[start + first] = parts
        ingest.given[page.start] = _given_rows(given or {}, rows)


def _given_rows(given: Mapping[str, list[Any]], rows: slice) -> dict[str, list[Any]]:
    return {role: [rows_of(raw, rows) for raw in own] for role, own in given.items()}


def _part(worker_pages: WorkerPages, raw: Raw) -> BlockColumn:
    like = Text(_NO_ROWS, [], raw.origin) if isinstance(raw, Text) else rows_of(raw, _NO_ROWS)
    return BlockColumn(like, _spill(worker_pages, raw))


def begin(worker_pages: WorkerPages, page_rows: int) -> None:
    worker_pages.state = IngestState(page_rows)


def read_files(
    plan: ColumnRoles, options: ReadOptions, limits: ResourceLimits, page_rows: int, verbose: int | None
) -> PagedData:
    partitions = PagedPartitions(LocalTransport(), limits)
    try:
        partitions.call(begin, page_rows)
        inference = plan.inference()
        specs, _ = inference.read(partial(_keep_blocks, partitions, options, verbose), options, plan.known)
        return finish(partitions, plan.without_empty_spares(specs), specs, inference.rows)
    except BaseException:
        partitions.close()
        raise


def _keep_blocks(partitions: PagedPartitions, options: ReadOptions, verbose: int | None, blocks: Any) -> ColumnParts:
    """What it returns has the blocks' types, and no rows."""
    rows = 0
    with closing(blocks), Bar("Reading rows", None, verbose) as bar:
        first = [next(blocks)]  # popped below, so that it is freed like the others
        [page_rows] = partitions.call(_allow_for_text, first[0], options)
        for group in _grouped(chain((first.pop() for _ in range(1)), blocks), page_rows // 4):
            partitions.call(add_blocks, group, rows)
            rows += sum(block.rows for block in group)
            group.clear()
            bar.update(rows)
    return partitions.call(_column_types)[0]


def _allow_for_text(worker_pages: WorkerPages, first: Block, options: ReadOptions) -> int:
    """Pages of long texts get fewer rows. Returns how many."""
    ingest: IngestState = worker_pages.state
    size = sum(getattr(raw.values, "nbytes", 0) for raw in first.columns.values() if isinstance(raw, Text))
    if size and not worker_pages.pages:
        room = min(_PAGE_TEXT, (options.memory_limit or np.inf) / _TEXT_COPIES / options.threads)
        ingest.page_rows = min(ingest.page_rows, max(int(room / size * first.rows), _FEWEST_TEXT_ROWS))
    return ingest.page_rows


def _column_types(worker_pages: WorkerPages) -> ColumnParts:
    ingest, pages = worker_pages.state, worker_pages.pages
    names = ingest.parts.get(0, ())
    return {name: [part.like for page in pages for part in ingest.parts_of(page, name)] for name in names}


def _grouped(blocks: Iterable[Block], most_rows: int) -> Iterator[list[Block]]:
    """Whatever is put in the spill file has a fixed cost in time and in memory, so small blocks go together."""
    group: list[Block] = []
    for block in blocks:
        if group and sum(own.rows for own in group) + block.rows > most_rows:
            yield group
            group = []
        group.append(block)
    yield group


def finish(partitions: PagedPartitions, plan: ColumnRoles, specs: dict[str, ColumnSpec], rows: int) -> PagedData:
    """Type the columns and check the targets of pages that hold all the blocks."""
    plan.require_rows(rows)
    if set(plan.features) & set(plan.labels):
        raise InputError("The target is also one of the model's features.")
    names = plan.schema.names if plan.schema else plan.features
    outcomes = partitions.call(
        _type_columns, {own: specs[name] for own, name in zip(names, plan.features, strict=True)}, plan.features
    )
    levels = {}
    for name, *found in zip(plan.features, *outcomes, strict=True):
        if faults := [bad for bad in found if isinstance(bad, BadValue)]:
            raise bad_value(plan.source, name, min(faults, key=lambda bad: bad.row))
        if specs[name].kind == "category" and not plan.schema:
            levels[name] = found[0] if len(found) == 1 else sorted(set().union(*found))
    named = _add_targets(partitions, plan, specs, rows)
    partitions.call(lambda worker_pages: setattr(worker_pages, "state", None))
    paged = PagedData.numbered(partitions, plan.table_schema((specs[name] for name in names), levels), named)
    if plan.needs_two_classes(paged.like.y):
        require_two_classes(paged)
    return paged


def require_two_classes(paged: PagedData) -> None:
    if paged.like.y.shape == (1,):
        Targets(np.broadcast_to(paged.like.y, paged.rows)).require_two_classes()


def _joined(parts: list[BlockColumn], spec: ColumnSpec) -> Any:
    return convert_all([part.load() for part in parts], spec)


def _type_columns(worker_pages: WorkerPages, specs: dict[str, ColumnSpec], sources: list[str]) -> list[Any]:
    """For each column its levels, or None, or its first `BadValue`."""

    def one(pair: tuple[str, str], _: int) -> Any:
        (name, source), spec = pair, specs[pair[0]]
        pages = [(page, worker_pages.state.parts_of(page, source)) for page in worker_pages.pages]
        try:
            if spec.kind == "category":
                return _type_levels(worker_pages, name, spec, pages)
            for page, parts in pages:
                page.columns[name] = partial(_joined, parts, spec)
                if spec.kind == "number" and any(isinstance(part.like, Decimals) for part in parts):
                    page.floats.add(name)
                if any(needs_spelling(part.like, spec) or isinstance(part.like, Text) for part in parts):
                    page.columns[name] = _spill(worker_pages, _from_row(page.start, page.columns[name]))
        except BadValue as bad:
            return bad
        return None

    return worker_pages.parallel_map(one, list(zip(specs, sources, strict=True)))


def _from_row(start: int, make: Callable[[], Any]) -> Any:
    try:
        return make()
    except BadValue as bad:
        raise BadValue(start + bad.row, bad.problem) from None


def _levelled(load: Callable[[], Text], levels: Categories) -> Categories:
    """A page's column, from codes for the values as written. `levels` has an entry for each of these values."""
    return Categories(levels.codes.take(load().codes), levels.levels)


def _type_levels(
    worker_pages: WorkerPages, name: str, spec: ColumnSpec, pages: list[tuple[Page, list[BlockColumn]]]
) -> list[str]:
    """Values are numbered as they first appear, and spelled as levels only once."""
    known: list[Text] = []
    waiting: list[tuple[Page, Text]] = []
    numbered, used = [], np.zeros(0, bool)
    for at, (page, parts) in enumerate(pages):
        waiting.append((page, _from_row(page.start, partial(_as_text, parts, spec))))
        # Each merge hashes the known values again, so it waits for as many rows.
        if at == len(pages) - 1 or sum(len(text.codes) for _, text in waiting) >= len(used):
            merged = join_text([*known, *(text for _, text in waiting)])
            used = np.append(used, np.zeros(len(merged.values) - len(used), bool)) | (merged.counts() > 0)
            ends = np.cumsum([len(text.codes) for _, text in waiting[:-1]], dtype=np.int64)
            for (own, _), codes in zip(waiting, np.split(merged.codes, ends), strict=True):
                numbered.append((own, _spill(worker_pages, Text(codes, [], "category"))))
            known, waiting = [replace(merged, codes=merged.codes[:0])], []
    if not known:
        return []
    values = replace(known[0], codes=np.where(used, np.arange(len(used), dtype=np.int32), -1))
    found: Any = convert(values, spec) if used.any() else categories(values)
    levels = Categories(np.append(found.codes, np.int32(-1)), Vocabulary(found.levels))
    for page, load in numbered:
        page.columns[name] = partial(_levelled, load, levels)
    return levels.levels


def _as_text(parts: list[BlockColumn], spec: ColumnSpec) -> Text:
    """With each value once, so that merging more values in cannot change their numbers."""
    raws: list[Any] = [part.load() for part in parts]
    if not all(isinstance(raw, Text) for raw in raws):
        column: Any = convert_all(raws, spec)
        return Text(column.codes, list(column.levels), "category")
    return join_text([*raws, replace(raws[0], codes=raws[0].codes[:0], values=raws[0].values[:0])])


def _add_targets(partitions: PagedPartitions, plan: ColumnRoles, specs: dict[str, ColumnSpec], rows: int) -> Targets:
    given = {role: values.columns for role, values in given_arrays(plan.given, rows).items()}
    wanted = {name: specs[name] for name in plan.taken}
    outcomes = in_order(partitions.call(_check_targets, plan.roles, wanted, plan.labels, given, plan.drops_unlabelled))
    if faults := [outcome for outcome in outcomes if not isinstance(outcome, Targets)]:
        raise _fault(plan, faults, rows)
    named: Targets = replace(outcomes[0], unlabelled=sum(outcome.unlabelled for outcome in outcomes))
    if named.unlabelled == rows:
        raise InputError("The target is missing in every row.")
    if named.unlabelled:
        partitions.map(_weigh_evenly, every=True)
    if named.weight is not None:
        _scale_weights(partitions, rows, plan.roles.get("sample_weight"))
    if named.group is not None:
        _number_groups(partitions)
    return named


def _weigh_evenly(page: Page) -> None:
    """Once some pages have rows of weight 0, all need weights."""
    if page.get("weight") is None:
        page.keep_cold("weight", np.ones(page.all_rows))


def _check_targets(
    worker_pages: WorkerPages,
    roles: dict[str, list[str]],
    specs: dict[str, ColumnSpec],
    labels: list[str],
    given: dict[str, list[Any]],
    drop: bool,
) -> list[tuple[int, Any]]:
    """For each page, its targets without rows; or what is wrong, and where."""

    def one(page: Page, _: int) -> tuple[int, Any]:
        def where(row: int) -> str:
            return f"row {page.start + row}"

        columns = {}
        for name, spec in specs.items():
            raws = [part.load() for part in worker_pages.state.parts_of(page, name)]
            try:
                columns[name] = typed(raws, spec, name in labels)
            except BadValue as bad:
                return page.start, (bad, (name, page.start))
        found = _given_rows(given, slice(page.start, page.start + page.all_rows))
        found |= worker_pages.state.given[page.start]
        arrays = {role: RoleColumns(role, own, None, where) for role, own in found.items()}
        y, weight, group, offset = role_values(roles, columns, arrays, where)
        try:
            targets = build_targets(y, weight, group, offset, whole=False, drop=drop)
        except RefusedRows as refused:
            return page.start, (refused, page.start)
        keep_targets(page, replace(targets, group=None), cold=worker_pages.spill_file.spills)
        if group:
            worker_pages.state.groups[page.start] = _spill(worker_pages, numbered_groups(group))
        return page.start, targets.take(np.arange(0))

    return worker_pages.parallel_map(one, worker_pages.pages)


def _number_groups(partitions: PagedPartitions) -> None:
    """Continue each page's numbering through the table. It takes memory for each group, and none for each row."""
    places, *others = partitions.call(_places_of_groups)
    for other in others:
        for name, place in other.items():
            places[name] = min(place, places.get(name, place))
    for number, name in enumerate(sorted(places, key=places.__getitem__)):
        places[name] = number
    partitions.call(_keep_groups, places)


def _places_of_groups(worker_pages: WorkerPages) -> dict[str, int]:
    """Numbers that rise as the groups first appear. A page has no more groups than rows."""
    places: dict[str, int] = {}
    for page in worker_pages.pages:
        for place, name in enumerate(worker_pages.state.groups[page.start]().levels, page.start):
            places.setdefault(name, place)
    return places


def _keep_groups(worker_pages: WorkerPages, numbers: dict[str, int]) -> None:
    for page in worker_pages.pages:
        column = worker_pages.state.groups[page.start]()
        page.keep_cold("group", np.array([numbers[name] for name in column.levels], np.int32)[column.codes])


def _fault(plan: ColumnRoles, faults: list[tuple[Any, Any]], rows: int) -> InputError:
    first, place = faults[0]
    if isinstance(first, BadValue):
        return bad_value(plan.source, place[0], first, place[1])
    alike = [fault for fault, _ in faults if isinstance(fault, RefusedRows) and fault.args[0] == first.args[0]]
    row = place + first.args[3]
    return RefusedRows(first.args[0], sum(fault.args[1] for fault in alike), rows, row, plan.source.where(row))


def _scale_weights(partitions: PagedPartitions, rows: int, names: list[str] | None) -> None:
    def map_parts(function: Callable[[np.ndarray], Any]) -> list[Any]:
        return partitions.map(lambda page: function(page["weight"]), every=True)

    def change(page: Page, scale: Callable[[np.ndarray], np.ndarray]) -> None:
        page["weight"] = scale(page["weight"])

    if scale := weight_scaler(RoleColumns("sample_weight", [], names, Source().where), rows, map_parts):
        partitions.map(change, scale, every=True)
