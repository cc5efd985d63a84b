"""Choosing which of the trials' settings the final models have, by how well their held-out scores average."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hgb.params import PARAMETERS, VIEW_PARAMETERS


@dataclass(frozen=True)
class Candidate:
    params: dict[str, Any]
    steps: float  # its best round times its rate
    scores: np.ndarray  # of the held-out rows, at that round


def select(
    candidates: Sequence[Candidate], first: Candidate, count: int, loss: Callable[[np.ndarray], float]
) -> tuple[list[Candidate], list[float]]:
    """Add the one that lowers the loss of the average most, `count` times over. Also gives the loss after each."""
    chosen, total, losses = [first], first.scores, [loss(first.scores)]
    for size in range(2, count + 1):
        found = [loss((total + candidate.scores) / size) for candidate in candidates]
        best = int(np.argmin(np.nan_to_num(found, nan=np.inf)))
        chosen.append(candidates[best])
        losses.append(found[best])
        total = total + candidates[best].scores
    return chosen, losses


def views_of(chosen: Sequence[Candidate], shared: dict[str, Any], steps: float | None) -> list[dict[str, Any]] | None:
    """What each changes in the `shared` parameters, with the rate at which it ends when a run of `steps` does."""
    views = []
    for candidate in chosen:
        values = {name: candidate.params.get(name, PARAMETERS[name].default) for name in VIEW_PARAMETERS}
        view = {name: own for name, own in values.items() if own != shared.get(name, PARAMETERS[name].default)}
        if steps and (factor := float(f"{candidate.steps / steps:.2g}")) != 1:
            view["rate_factor"] = factor
        views.append(view)
    return views if any(views) else None
