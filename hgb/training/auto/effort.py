"""How much work each preset spends on its trials and on its final run."""

from dataclasses import dataclass

import numpy as np

from hgb.training.auto import presets
from hgb.training.training_set import TrainingSet

WIDE_FEATURES = 2000  # histograms, not rows, take a wide table's time and memory, so it gets fewer folds and no pairs
EFFECTIVE_ROWS, UNEVEN_CELLS = 400, 3e6  # up to this size, a table whose loss few rows hold gets more folds
SPAN, SPANS = 0.12, 3  # with `time`, trials hold out this share of the rows, then twice that, and so on
LEAF_ROWS = 150  # that take as long as a leaf's search for a split


@dataclass(frozen=True)
class Effort:
    held_out_rows: int  # smaller tables use more folds, to measure on about this many rows
    most_folds: int
    trial_rate: float  # the lowest
    patience: int
    race_cells: float  # larger tables try no alternatives to the rules
    most_models: int
    final_work: float  # cells that the final models may visit in all, within `tree_budget`
    tree_budget: tuple[float, float]  # the fewest and the most trees in all, in models at the starting rate

    def folds(self, rows: int, features: int, fraction: float, at_least: int = 1) -> int:
        wanted = max(round(self.held_out_rows / (fraction * rows)), at_least)
        return max(1, min(wanted, self.most_folds, int(1 / fraction), WIDE_FEATURES // features))

    def folds_for(self, train_set: TrainingSet, fraction: float) -> int:
        uneven = 1
        if train_set.bins.cells < UNEVEN_CELLS:
            uneven = round(EFFECTIVE_ROWS / (fraction * presets.effective_rows(train_set)))
        return self.folds(train_set.bins.rows, len(train_set.features), fraction, uneven)


EFFORTS = {
    "fast": Effort(1000, 3, 0.25, 8, race_cells=0, most_models=1, final_work=0, tree_budget=(1, 1)),
    "balanced": Effort(2500, 5, 0.15, 15, race_cells=3e7, most_models=4, final_work=1e9, tree_budget=(1, 2)),
    "best": Effort(5000, 5, 0.12, 15, race_cells=3e8, most_models=10, final_work=5e9, tree_budget=(2, 6)),
}


def held_out_fraction(rows: int) -> float:
    return float(np.clip(30_000 / rows, 0.03, 0.2))


def spans(features: int, fraction: float) -> int:
    """Each is predicted from a third of the rows at least."""
    return max(1, min(SPANS, int(2 / 3 / fraction), WIDE_FEATURES // features))
