"""What asv follows from commit to commit."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import hgb

ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT))  # last, so that hgb stays the installed commit's

from bench.grid import CELLS  # noqa: E402
from bench.machine import FIRST_FIT  # noqa: E402
from bench.peers import Work, fit_hgb  # noqa: E402
from bench.tables import Split, synthetic  # noqa: E402


class Fit:
    params, param_names = [cell.name for cell in CELLS], ("cell",)
    number, repeat, rounds, warmup_time, timeout = 1, (1, 5, 10.0), 1, 0, 600

    def setup(self, name):
        cell = next(cell for cell in CELLS if cell.name == name)
        self.split, self.work = cell.split(), cell.work
        fit_hgb(replace(cell, rows=min(cell.rows, 20_000)).split(), replace(cell.work, rounds=2))

    def time_fit(self, _):
        fit_hgb(self.split, self.work)


class MillionRows:
    timeout = 300

    def setup(self):
        self.split = synthetic(1_000_000, 30)
        fit_hgb(synthetic(20_000, 4), Work(rounds=2))

    def time_binning(self):
        hgb.Dataset(self.split.X, self.split.y)

    def peakmem_fit(self):
        fit_hgb(self.split, Work(63))


class Predict:
    params, param_names, timeout = (100, 2000), ("trees",), 300

    def setup(self, trees):
        split = synthetic(20_000, 30)
        self.rows, self.predict = split.X_test, fit_hgb(split, Work(63, rounds=trees))
        self.predict(self.rows)
        self.predict(self.rows[:1])

    def time_batch(self, _):
        self.predict(self.rows)

    def time_one_row(self, _):
        self.predict(self.rows[:1])


class Start:
    number, repeat, rounds, timeout = 1, 3, 1, 300

    def timeraw_empty_cache(self):
        empty = "import os, tempfile; folder = tempfile.TemporaryDirectory(); os.environ['HGB_CACHE_DIR'] = folder.name"
        return FIRST_FIT["hgb"], empty

    def timeraw_later_process(self):
        return FIRST_FIT["hgb"]


class Defaults:
    timeout, unit = 300, "log loss"

    def track_flights_loss(self):
        X = pd.read_csv(ROOT / "examples" / "flights.csv.gz")
        y, tested = X.pop("late").to_numpy(np.int64), np.arange(len(X)) % 4 == 0
        split = Split("binary", X[~tested], y[~tested], X[tested], y[tested])
        return split.loss(hgb.Booster().fit(split.X, split.y).predict_proba(split.X_test))
