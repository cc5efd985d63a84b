"""The shapes of table on which training speed is measured."""

from dataclasses import dataclass

from bench.peers import Work
from bench.tables import synthetic


@dataclass(frozen=True)
class Cell:
    rows: int
    columns: int
    task: str
    kind: str
    work: Work

    def split(self, seed=0):
        return synthetic(self.rows, self.columns, self.task, self.kind, seed)

    @property
    def name(self):
        rows = f"{self.rows // 10**6}M" if self.rows >= 10**6 else f"{self.rows // 1000}k"
        shape = f"depth {self.work.depth}" if self.work.depth else f"{self.work.leaves} leaves"
        sampled = f", {self.work.sample:.0%} sampled" if self.work.sample else ""
        return f"{rows} × {self.columns} {self.kind}, {self.task}, {shape}{sampled}"


CELLS = [
    Cell(2_000, 10, "regression", "continuous", Work(31)),
    Cell(2_000, 100, "binary", "missing", Work(31)),
    Cell(20_000, 10, "multiclass", "continuous", Work(31)),
    Cell(20_000, 30, "binary", "categorical", Work(63)),
    Cell(20_000, 100, "regression", "few", Work(depth=6)),
    Cell(20_000, 1000, "binary", "continuous", Work(31)),
    Cell(200_000, 10, "binary", "few", Work(31)),
    Cell(200_000, 30, "regression", "continuous", Work(255)),
    Cell(200_000, 30, "multiclass", "missing", Work(depth=6)),
    Cell(200_000, 100, "binary", "continuous", Work(63)),
    Cell(1_000_000, 30, "binary", "continuous", Work(63)),
    Cell(1_000_000, 30, "regression", "categorical", Work(depth=6)),
    Cell(1_000_000, 100, "binary", "few", Work(31)),
    Cell(1_000_000, 30, "binary", "missing", Work(255)),
    Cell(5_000_000, 10, "regression", "continuous", Work(63)),
    Cell(1_000_000, 30, "binary", "continuous", Work(63, sample=0.2)),
]
