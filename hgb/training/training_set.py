"""What a fit learns from and is measured on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from hgb.binning.binarize import MAX_BINS
from hgb.binning.binned_matrix import Bins
from hgb.binning.features import Feature, Levels, Number
from hgb.binning.text_features import TextLength
from hgb.builders.row_state.partitioned_labels import PartitionedLabels, page_labels, set_labels
from hgb.builders.row_state.row_groups import assign_batches
from hgb.builders.row_state.train_masks import TrainMask, page_mask, row_draws
from hgb.dataset.bin_mapper import level_totals
from hgb.dataset.bin_table import bin_table
from hgb.dataset.dataset import Dataset
from hgb.dataset.duplicates import mark_copies
from hgb.dataset.labelled_table import without_weightless
from hgb.dataset.partitions import InMemoryPartitions, Partitions, concatenated
from hgb.dataset.storage.paged_partitions import Page
from hgb.dataset.storage.paged_table import as_sorted, within
from hgb.errors import InputError
from hgb.io.targets import Targets
from hgb.jit.thread_pool import ThreadPool
from hgb.losses.loss import Labels, Loss, Summable
from hgb.losses.loss_registry import choose_loss
from hgb.model.model import Model
from hgb.model.prediction_input import check_offset
from hgb.model.trees import Tree, Trees
from hgb.model.trend import Trend
from hgb.table.levels import level
from hgb.table.table import Schema, Table
from hgb.utils.system_memory import NEGLIGIBLE

PERIODS = 4096

_BYTES_A_BATCHED_ROW, _FEWEST_BATCHED_ROWS = 1500, 10_000  # a batch is to take only a small part of what is spare
_BYTES_A_QUERY_ROW = 120


@dataclass(frozen=True)
class LabelledRows:
    """A table with its labels, in memory."""

    name: str
    table: Table
    labels: Labels


@dataclass(frozen=True)
class PartitionedRows:
    """A table with its labels. The labels' partitions are this fit's own branch."""

    name: str
    table: Table
    labels: PartitionedLabels


class TimeOrder(NamedTuple):
    name: str | None  # of the column that orders the rows; None for an array


class BinsSize(NamedTuple):
    rows: int
    cells: int


@dataclass(frozen=True)
class TrainingSet:
    """The same class serves rows in memory, in pages and on workers: it reaches them only through `partitions`."""

    train: PartitionedRows
    features: list[Feature]
    bins: BinsSize
    loss: Loss
    classes: np.ndarray | None
    outputs: int
    targets: Targets  # of rows in pages, only enough to tell which roles there are
    # `partitions` branch from these, so all copies of the training set see what is added to them.
    root_partitions: Partitions
    evals: Sequence[PartitionedRows] = ()
    init_model: Model | None = None  # whose trees this fit adds to
    memo: dict[str, Any] = field(default_factory=dict)  # shared with copies that have the same rows
    spare: float = np.inf  # bytes that this process may use
    start_trees: Sequence[Tree] = ()  # which the first rounds add in place of grown ones
    trend: Trend | None = None  # which boosting starts from
    time: TimeOrder | None = None  # if the rows to predict come later. The pages then have an array "period"

    @property
    def schema(self) -> Schema:
        return self.train.table.schema

    @property
    def partitions(self) -> Partitions:
        return self.train.labels.partitions

    def remembered[Result](self, key: str, find: Callable[[], Result]) -> Result:
        if key not in self.memo:
            self.memo[key] = find()
        return self.memo[key]

    @property
    def count(self) -> int:
        """The rows, with their repeats: whole weights count as that many rows."""
        return self.remembered("count", self._mark_repeats)

    def _mark_repeats(self) -> int:
        if self.targets.weight is None:
            return self.bins.rows
        not_one, fractional = self.root_partitions.sum(_count_odd_weights)
        return (
            self.bins.rows if fractional or not not_one else int(self.root_partitions.sum(_add_repeats, self.bins.rows))
        )

    def mark_groups(self) -> bool:
        """Whether some rows must not inform each other's targets: those of a group, or copies of one row.

        If so, the pages have an array "group_ids", with a number that such rows share.
        """
        return self.remembered("has groups", self._find_group_ids)

    def _find_group_ids(self) -> bool:
        if self.targets.group is None:
            return mark_copies(self.root_partitions, self.train.table, self.exact_columns)
        self.root_partitions.map(lambda page: page.arrays.update(group_ids=page.arrays["label group"]))
        return True

    def set_group_ids(self, group_ids: np.ndarray | None) -> None:
        self.memo["has groups"] = group_ids is not None
        if group_ids is not None:
            self.root_partitions.map(lambda page: page.__setitem__("group_ids", page.own(group_ids)))

    @property
    def group_ids(self) -> np.ndarray | None:
        """Every row's, in memory."""
        return concatenated(self.partitions.map(Page.__getitem__, "group_ids")) if self.mark_groups() else None

    def group_ids_of(self, rows: np.ndarray) -> np.ndarray:
        """Only if `mark_groups` has found some."""
        return self._gather(rows, lambda page, own: page["group_ids"][own])

    def in_time_order(self, time: TimeOrder, periods: np.ndarray) -> TrainingSet:
        """`periods` has each row's, numbered from 0 to below `PERIODS` in the order of time."""
        self.root_partitions.map(lambda page: page.__setitem__("period", page.own(periods).astype(np.int16)))
        return replace(self, time=time)

    def period_sizes(self, train_mask: TrainMask | None = None) -> np.ndarray:
        """The rows of each period that `train_mask` marks."""
        return self.partitions.sum(_count_periods, train_mask)

    def time_buckets(self, count: int, train_mask: TrainMask | None) -> np.ndarray | None:
        """For each period, its place among `count` spans that have about as many training rows. None without time."""
        if self.time is None:
            return None
        sizes = self.period_sizes(train_mask)
        return np.minimum(count * (np.cumsum(sizes) - sizes / 2) // sizes.sum(), count - 1).astype(np.uint8)

    def last_dates(self) -> list[list[int]]:
        """Each date column that has values, with its latest in microseconds."""
        dates = [(at, spec.name) for at, spec in enumerate(self.schema.columns) if spec.kind == "date"]

        def find() -> list[list[int]]:
            latest = ([at, max(self.partitions.map(_latest, name))] for at, name in dates)
            return [pair for pair in latest if pair[1] > np.iinfo(np.int64).min]

        return self.remembered("last dates", find)

    def level_counts(self, column: int) -> tuple[list[str], np.ndarray]:
        """A category column's levels, and the rows of each."""
        return self.remembered(f"levels {column}", lambda: level_totals(self.root_partitions, self.schema, column))

    @property
    def exact_columns(self) -> list[int]:
        """Those whose bins merge values that tell rows apart: texts, categories and two columns of many numbers."""
        numbers = [own.column for own in self.features if type(own) is Number and own.n_bins > 0.9 * MAX_BINS]
        categories = [own.column for own in self.features if isinstance(own, Levels)]
        repeating = [column for column in categories if len(self.level_counts(column)[0]) < self.bins.rows]
        return numbers[:2] + repeating + [own.column for own in self.features if isinstance(own, TextLength)]

    def map_rows[Result](self, rising: np.ndarray, read: Callable[[Page, np.ndarray], Result]) -> list[Result]:
        """`read(page, those of the rows that are its own)` for each page."""
        return self.partitions.map(lambda page: read(page, within(rising, page.first_row, page.rows)))

    def _gather(self, rows: np.ndarray, read: Callable[[Page, np.ndarray], np.ndarray]) -> np.ndarray:
        rising, order = as_sorted(rows, self.bins.rows)
        return concatenated(self.map_rows(rising, read))[order]

    def data_rows(self, rows: np.ndarray) -> np.ndarray:
        """Some row numbers as the user counts them."""
        return self._gather(rows, lambda page, own: page.row_numbers(own))

    def on(self, branch: Partitions) -> TrainingSet:
        """With the labels and the bins that a branch of its partitions has."""
        return replace(self, train=replace(self.train, labels=replace(self.train.labels, partitions=branch)))

    def without(self, rows: np.ndarray) -> TrainingSet:
        """With a weight of 0 for some rising rows."""

        def drop(page: Page, own: np.ndarray) -> None:
            page["label weight"] = page_labels(page).weights_without(own)

        rest = self.on(self.partitions.branch())
        rest.map_rows(rows, drop)
        return rest

    def weigh_classes(self, class_weight: Any) -> None:
        """Multiply the labels' weights, in the evaluation sets too."""
        factors = class_factors(class_weight, self.train.labels, self.classes)
        for rows in (self.train, *self.evals) if factors is not None else ():
            rows.labels.partitions.map(_weigh_classes, factors)

    def sample(self, seed: int, stream: int, fraction: float) -> np.ndarray:
        """The numbers of about this fraction of the rows, each with its group."""
        self.mark_groups()
        return concatenated(
            self.partitions.map(lambda page: page.first_row + np.flatnonzero(row_draws(page, seed, stream) < fraction))
        )

    def subset(self, rows: np.ndarray, pool: ThreadPool) -> TrainingSet:
        """In memory."""
        rising, order = as_sorted(rows, self.bins.rows)
        targets = self.targets.joined(self.map_rows(rising, lambda page, own: page.targets().take(own))).take(order)
        table = self.train.table.take(rows)
        bins = bin_table(self.features, table, pool)
        resident = InMemoryPartitions.of(table, targets, bins, self.data_rows(rows))
        set_labels(resident.page, self.train.labels.take(rows))
        labels = PartitionedLabels(resident, table.rows, self.train.labels.has_offset)
        part = replace(
            self,
            train=PartitionedRows(self.train.name, table, labels),
            bins=BinsSize(bins.rows, bins.cells),
            targets=targets,
            root_partitions=resident,
            evals=(),
            memo={},
            spare=np.inf,
        )
        part.set_group_ids(self.group_ids_of(rows) if self.mark_groups() else None)
        return part.in_time_order(self.time, self._gather(rows, _periods)) if self.time else part

    def model(self, features: list[Feature], trees: Trees, base_score: np.ndarray) -> Model:
        offset = self.targets.offset_name or self.targets.offset is not None
        model = Model(self.schema, features, trees, base_score, self.loss, self.classes, self.targets.names, offset)
        return replace(model, trends=(self.trend,)) if self.trend else model


def _latest(page: Page, name: str) -> int:
    column: Any = page.column(name)
    return int(column.values.view(np.int64).max())  # NaT is the least


def _periods(page: Page, rows: np.ndarray) -> np.ndarray:
    return page["period"][rows]


def _count_periods(page: Page, train_mask: TrainMask | None) -> np.ndarray:
    periods = page["period"] if train_mask is None else page["period"][page_mask(page, train_mask)]
    return np.bincount(periods, minlength=PERIODS)


def _count_odd_weights(page: Page) -> np.ndarray:
    weight = page["weight"]
    return np.array([np.count_nonzero((weight != 1) & (weight != 0)), np.count_nonzero(weight != np.rint(weight))])


def _add_repeats(page: Page, rows: int) -> int:
    """The count shares 63 bits with the hessian."""
    weight = page["weight"]
    page["repeats"] = np.minimum(weight[weight > 0], max(2**28 // rows, 20)).astype(np.int32)
    return int(page["repeats"].sum())


def _weigh_classes(page: Page, factors: np.ndarray) -> None:
    page["label weight"] = page_labels(page).class_weights(factors)


class Objective(NamedTuple):
    loss: Loss
    classes: np.ndarray | None
    outputs: int


def resolve_loss(targets: Targets, schema: Schema, params: dict[str, Any], init_model: Model | None) -> Objective:
    """`params` holds only what the user set."""
    if init_model and params.get("objective", "auto") == "auto":
        params = {**init_model.loss.to_json(), **params, "objective": init_model.loss.name}
    loss = choose_loss(params, targets)
    if init_model:
        _check_resumable(init_model, loss, targets, schema)
    classes = init_model.classes if init_model else loss.find_classes(targets)
    return Objective(loss, classes, loss.outputs(Labels(targets.y), classes))


class UnencodedRows(NamedTuple):
    """The rows of a table that have weight, before their targets are encoded."""

    partitions: Partitions
    table: Table
    targets: Targets  # as in `TrainingSet`

    @classmethod
    def resident(
        cls, table: Table, targets: Targets, bins: Bins | None = None, data_rows: np.ndarray | None = None
    ) -> UnencodedRows:
        return cls(InMemoryPartitions.of(table, targets, bins, data_rows), table, targets)


def build_training_set(
    dataset: Dataset,
    params: dict[str, Any],
    evals: Sequence[tuple[Table, Targets]],
    init_model: Model | None,
    table: Table | None = None,
    objective: Objective | None = None,
) -> TrainingSet:
    """With the rows in memory. The columns of a Dataset in pages stay there, unless `table` holds them."""
    weight = dataset.all_targets.weight
    data_rows = None if weight is None or weight.all() else np.flatnonzero(weight)
    sets = [UnencodedRows.resident(table or dataset.training_table, dataset.targets, dataset.bins, data_rows)]
    sets += [UnencodedRows.resident(*without_weightless(*pair)) for pair in evals]
    objective = objective or resolve_loss(dataset.targets, dataset.schema, params, init_model)
    return training_set_on(sets, dataset.features, dataset.bins.cells, objective, params, init_model)


def training_set_on(
    sets: Sequence[UnencodedRows],
    features: list[Feature],
    cells: int,
    objective: Objective,
    params: dict[str, Any],
    init_model: Model | None,
    spare: float = np.inf,
) -> TrainingSet:
    """`sets` are the training rows, whose bins have `cells`, and then the evaluation sets."""
    loss, outputs = objective.loss, objective.outputs
    targets, labelled = sets[0].targets, []
    for index, own in enumerate(sets):
        name = f"eval_{index - 1}" if index else "training"
        if own.targets.y.shape[1:] != targets.y.shape[1:]:
            raise InputError(f"eval_set {index - 1} does not have as many target columns as the training data.")
        own.partitions.map(_encode, objective, name, own.table.rows)
        if init_model and outputs != len(init_model.base_score):
            raise InputError(f"init_model has {len(init_model.base_score)} outputs, but this target has {outputs}.")
        check_offset(loss.broadcast_offset(own.targets.offset), targets.offset is not None, outputs, name)
        batches = 0
        if own.targets.group is not None and not isinstance(own.partitions, InMemoryPartitions):
            batch_rows = max(int(spare / _BYTES_A_BATCHED_ROW), _FEWEST_BATCHED_ROWS)
            most_rows = max(spare, NEGLIGIBLE) / _BYTES_A_QUERY_ROW if loss.kind(outputs) == "ranking" else np.inf
            batches = assign_batches(own.partitions, batch_rows, most_rows)
        labels = PartitionedLabels(own.partitions, own.table.rows, own.targets.offset is not None, batches)
        labelled.append(PartitionedRows(name, own.table, labels))
    size, root_partitions = BinsSize(sets[0].table.rows, cells), sets[0].partitions
    train_set = TrainingSet(
        labelled[0], features, size, *objective, targets, root_partitions, labelled[1:], init_model, spare=spare
    )
    train_set.weigh_classes(params.get("class_weight"))
    return train_set


def _encode(page: Page, objective: Objective, name: str, rows: int) -> None:
    try:
        set_labels(page, objective.loss.encode(page.targets(), objective.classes))
    except InputError as error:
        if page.rows == rows:
            raise
        raise InputError(
            f"Among the {name} rows from row {page.start:,} on, and counting from there: {error}"
        ) from None


def _check_resumable(init_model: Model, loss: Loss, targets: Targets, schema: Schema) -> None:
    if loss.to_json() != init_model.loss.to_json():
        raise InputError(f"init_model was trained for the objective {init_model.loss.to_json()}, not {loss.to_json()}.")
    if bool(init_model.offset) != (targets.offset is not None):
        raise InputError("`offset` must be given if, and only if, init_model was trained with one.")
    if [(c.name, c.kind) for c in schema.columns] != [(c.name, c.kind) for c in init_model.schema.columns]:
        raise InputError("The data must have the same feature columns as init_model, in the same order.")


def class_factors(class_weight: Any, labels: Summable, classes: np.ndarray | None) -> np.ndarray | None:
    if class_weight is None:
        return None
    if classes is None:
        raise InputError("class_weight cannot take effect: the target has no classes. Use sample_weight.")
    totals = labels.class_totals(len(classes))
    if isinstance(class_weight, str):
        return totals.sum() / len(classes) / np.where(totals > 0, totals, 1)
    numbers, factors = {level(label): number for number, label in enumerate(classes.tolist())}, np.ones(len(classes))
    for label, factor in class_weight.items():
        if level(label) not in numbers:
            raise InputError(f"class_weight names {label!r}, but the classes are {classes.tolist()[:20]}.")
        if not isinstance(factor, int | float | np.number) or not 0 < factor < np.inf:
            raise InputError(f"class_weight[{label!r}] must be a number above 0; got {factor!r}.")
        factors[numbers[level(label)]] = factor
    return factors / min(1, np.average(factors, weights=totals))  # as for sample weights: the mean stays at 1 or more
