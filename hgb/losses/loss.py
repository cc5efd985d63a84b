"""What every loss provides."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from hgb.errors import InputError
from hgb.io.targets import Targets
from hgb.jit.exact_sum import exact_sums, round_for_exact_sum, rounded
from hgb.jit.structs import aligned, round_up
from hgb.jit.thread_pool import ThreadPool

LOSSES: dict[str, type[Loss]] = {}
LARGEST_TARGET = 1e30  # gradients are float32

Terms = Callable[["Labels"], Iterable[np.ndarray]]  # from some rows' labels to columns with a term for each row


class Summable:
    """Labels that may be anywhere. Their sums are exact, so they do not depend on where."""

    has_offset: Any

    def sum_parts(self, function: Callable[[Labels], Any]) -> Any:
        """The sum of `function` over the parts that have rows."""
        raise NotImplementedError

    def map_groups[Result](self, function: Callable[[Labels], Result]) -> list[Result]:
        """`function` of parts that each hold whole groups, with the rows of a group in their order."""
        raise NotImplementedError

    def in_memory(self) -> Labels | None:
        """All the rows, if they are in one piece already."""
        raise NotImplementedError

    def add_up(self, terms: Terms) -> np.ndarray:
        return rounded(self.sum_parts(lambda part: exact_sums(terms(part))))

    def row_count(self) -> int:
        return int(self.add_up(lambda part: [np.array([len(part.y)])])[0])

    def total_weight(self) -> float:
        return self.add_up(lambda part: [part.weight_sum])[0]

    def mean(self, terms: Terms) -> np.ndarray:
        """Weighted."""

        def weighted(part: Labels) -> Iterable[np.ndarray]:
            yield part.weight_sum
            yield from (column if part.weight is None else column * part.weight for column in terms(part))

        sums = self.add_up(weighted)
        return sums[1:] / sums[0]

    def class_sizes(self, count: int) -> np.ndarray:
        """The rows of each class, whatever their weights."""
        return self.add_up(lambda part: np.bincount(part.y.astype(np.int64), minlength=count)[:, None])

    def class_totals(self, count: int) -> np.ndarray:
        bound = self.total_weight()

        def totals(part: Labels) -> np.ndarray:
            weight = None if part.weight is None else round_for_exact_sum(part.weight, bound)
            return np.bincount(part.y.astype(np.int64), weight, count)[:, None]

        return self.add_up(totals)


@dataclass(frozen=True)
class Labels(Summable):
    """Targets as numbers, with what else a loss or a metric reads. Arrays have one entry, or row, for each row."""

    y: np.ndarray  # float64; the class's number when there are classes
    weight: np.ndarray | None = None
    group: np.ndarray | None = None
    offset: np.ndarray | None = None

    @property
    def has_offset(self) -> bool:
        return self.offset is not None

    @property
    def weight_sum(self) -> np.ndarray:
        """Terms that add up to the rows' weight."""
        return np.array([len(self.y)]) if self.weight is None else self.weight

    def sum_parts(self, function: Callable[[Labels], Any]) -> Any:
        return function(self)

    def map_groups[Result](self, function: Callable[[Labels], Result]) -> list[Result]:
        return [function(self)]

    def in_memory(self) -> Labels:
        return self

    def target_of(self, output: int) -> np.ndarray:
        """One target column may serve several outputs."""
        return self.y if self.y.ndim == 1 else self.y[:, output]

    def weights_without(self, rows: np.ndarray) -> np.ndarray:
        """Each row's weight, but 0 for `rows`."""
        weight = np.ones(len(self.y)) if self.weight is None else self.weight.copy()
        weight[rows] = 0
        return weight

    @classmethod
    def joined(cls, parts: Sequence[Labels]) -> Labels:
        if len(parts) == 1:
            return parts[0]
        given = [name for name, value in vars(parts[0]).items() if value is not None]
        return cls(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in given})

    def class_weights(self, factors: np.ndarray) -> np.ndarray:
        """Each row's weight times the factor of its class."""
        return factors[self.y.astype(np.int64)] * (1 if self.weight is None else self.weight)

    def take(self, rows: Any) -> Labels:
        return replace(self, **{name: value[rows] for name, value in vars(self).items() if value is not None})

    def require(self, valid: np.ndarray, needs: str) -> None:
        """Refuse the target unless it is `valid` everywhere. `needs` starts the sentence."""
        if not valid.all():
            wrong = ~valid.reshape(len(self.y), -1).all(axis=1)
            row, among = int(wrong.argmax()), "" if self.weight is None else " of those with weight"
            raise InputError(
                f"{needs}, which fails in {np.count_nonzero(wrong):,} of {len(self.y):,} rows; "
                f"the first is row {row}{among}, with {self.y[row : row + 1].tolist()[0]!r}."
            )


def columns(values: np.ndarray) -> np.ndarray:
    """(rows, columns), also when there is one."""
    return values.reshape(len(values), -1)


@dataclass(frozen=True)
class Loss:
    """A subclass with a `name` is an objective. Its fields are the parameters of `Settings` that it takes."""

    name: ClassVar[str]
    default_metric: ClassVar[str]
    peers: ClassVar[str] = ""  # other libraries' names for it
    classifies: ClassVar[bool] = False
    renews_leaves: ClassVar[bool] = False
    couples_rows: ClassVar[bool] = False  # a gradient depends on all rows, so held-out ones must get weight 0
    positive: ClassVar[bool] = False  # predictions are e to the score
    logit_scale: ClassVar[float] = 1.0  # a classifier's log odds for a score of 1
    largest_step: ClassVar[float] = np.inf  # `max_delta_step` if that is unset, where Newton steps can overshoot

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            LOSSES[cls.name] = cls

    def suited_to(self, targets: Targets) -> Loss:
        """The form of this loss that the training targets call for."""
        return self

    def kind(self, outputs: int) -> str:
        """The kind of problem, which decides the metrics that apply."""
        return "regression"

    def find_classes(self, targets: Targets) -> np.ndarray | None:
        """The training targets' classes in order, or None if the target is not one column of labels."""
        return None

    def encode(self, targets: Targets, classes: np.ndarray | None) -> Labels:
        """Check the targets of a training or evaluation set and turn them into numbers."""
        if targets.y.dtype.kind == "O":
            raise InputError(
                f"objective={self.name!r} needs numbers, but the target holds text such as {targets.y.flat[0]!r}."
            )
        y = np.ascontiguousarray(targets.y, np.float64)
        low, high = y.min(), y.max()
        if max(high, -low) > LARGEST_TARGET or 0 < high - low < 1 / LARGEST_TARGET:
            raise InputError("The target must lie within ±1e30 and vary by more than 1e-30. Rescale it.")
        return Labels(y, targets.weight, targets.group, self.broadcast_offset(targets.offset))

    def broadcast_offset(self, offset: np.ndarray | None) -> np.ndarray | None:
        """With a column for each output, if one column may stand for all."""
        return offset

    def require_one_column(self, targets: Targets) -> None:
        if targets.y.ndim != 1:
            raise InputError(f"objective={self.name!r} needs one target column, not {targets.y.shape[1]}.")

    def outputs(self, labels: Labels, classes: np.ndarray | None) -> int:
        """How many scores each row has."""
        return 1 if labels.y.ndim == 1 else labels.y.shape[1]

    def fits(self, outputs: int, classes: int | None) -> bool:
        """Whether a loaded model can have this many outputs and classes."""
        return classes is None

    def start(self, labels: Summable, outputs: int) -> np.ndarray:
        """The best constant score for each output, given the weights and the offset."""
        raise NotImplementedError

    def encoding_targets(self, labels: Labels, outputs: int) -> np.ndarray:
        """(rows, k): what the target statistics of a category should average."""
        return columns(labels.y)

    def encoder(self, labels: Summable, outputs: int) -> Callable[[Labels], np.ndarray]:
        """`encoding_targets` for any part of the training rows' `labels`."""
        return partial(self.encoding_targets, outputs=outputs)

    def gradient_writer(
        self, labels: Labels, scores: np.ndarray, planes: np.ndarray, pool: ThreadPool
    ) -> Callable[[], None]:
        """A function that writes weighted (hessian, gradient) pairs for the current `scores` into `planes`.

        `scores` is (outputs, padded rows) float64 and `planes` is (outputs, 2 × padded rows) float32. Padding rows
        and held-out rows may get any values.
        """
        raise NotImplementedError

    def renew(
        self,
        labels: Labels,
        scores: np.ndarray,
        output: int,
        leaves: np.ndarray,
        count: int,
        pool: ThreadPool | None = None,
    ) -> np.ndarray:
        """With `renews_leaves`: the best step for each of `count` leaves, given these rows' scores and leaves."""
        raise NotImplementedError

    def predict(self, scores: np.ndarray) -> np.ndarray:
        """From (rows, outputs) scores to values, or to probabilities with a column for each class or label."""
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def errors(self, labels: Labels, scores: np.ndarray) -> np.ndarray:
        """(rows, outputs): how far a regression's targets lie from what the scores predict."""
        return columns(labels.y) - columns(self.predict(scores))

    def decide(self, scores: np.ndarray) -> np.ndarray:
        """What `Booster.predict` gives when there are no classes."""
        return self.predict(scores)

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, **asdict(self)}


def gradients_at(loss: Loss, labels: Labels, scores: np.ndarray) -> np.ndarray:
    """The weighted hessians and the gradients, each as (outputs, rows) like `scores`."""
    outputs, rows = scores.shape
    padded = aligned((outputs, round_up(rows, 64)), np.float64)
    planes = aligned((outputs, 2 * padded.shape[1]), np.float32)
    padded[:, :rows] = scores
    loss.gradient_writer(labels, padded, planes, ThreadPool(1))()
    return planes[:, : 2 * rows].reshape(outputs, rows, 2).transpose(2, 0, 1).astype(np.float64)
