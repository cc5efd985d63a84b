"""How much work each preset spends on its trials and on its final run."""

from dataclasses import dataclass

import numpy as np

from hgb.training.auto import presets
from hgb.training.training_set import TrainingSet

WIDE_FEATURES = 2000  # histograms, not rows, take a wide table's time and memory, so it gets fewer folds and no pairs
EFFECTIVE_ROWS, UNEVEN_CELLS = 400, 3e6  # a table of up to this size in which few rows hold most of the loss


@dataclass(frozen=True)
class Effort:
    held_out_rows: int  # smaller tables use more folds, to measure on about this many rows
    most_folds: int
    trial_rate: float  # the lowest
    patience: int
    race_cells: float  # larger tables try no alternatives to the rules
    most_models: int
    tree_budget: float  # the most trees in all, as a multiple of those of one model at the starting rate

    def folds(self, rows: int, features: int, fraction: float, at_least: int = 1) -> int:
        wanted = max(round(self.held_out_rows / (fraction * rows)), at_least)
        return max(1, min(wanted, self.most_folds, int(1 / fraction), WIDE_FEATURES // features))

    def folds_for(self, train_set: TrainingSet, fraction: float) -> int:
        uneven = 1
        if train_set.bins.cells < UNEVEN_CELLS:
            uneven = round(EFFECTIVE_ROWS / (fraction * presets.effective_rows(train_set)))
        return self.folds(train_set.bins.rows, len(train_set.features), fraction, uneven)


EFFORTS = {
    "fast": Effort(1000, 3, 0.25, 8, race_cells=0, most_models=1, tree_budget=1),
    "balanced": Effort(2500, 5, 0.15, 15, race_cells=3e7, most_models=4, tree_budget=2),
    "best": Effort(12_000, 5, 0.1, 20, race_cells=3e8, most_models=10, tree_budget=8),
}


def held_out_fraction(rows: int) -> float:
    return float(np.clip(30_000 / rows, 0.03, 0.2))
