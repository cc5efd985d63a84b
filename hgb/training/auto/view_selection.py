"""Choosing which of the trials' settings the final models have, by how well their held-out scores average."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from hgb.params import PARAMETERS, VIEW_PARAMETERS

VIEW_GAIN = 0.002  # from which different views repay more models
_SHARED = "vector_leaves", "trend", "trend_damping"  # which no view can change
_REPEAT_PENALTY = 60  # in rows' worth of loss; few held-out rows say little, and variety is the better guess


@dataclass(frozen=True)
class Candidate:
    params: dict[str, Any]
    steps: float  # its best round times its rate
    features: int
    scores: np.ndarray  # of the held-out rows, at that round; empty if it cannot be averaged with others


class Selection(NamedTuple):
    chosen: list[Candidate]
    gain: float  # the share by which their average's loss is below the first one's

    @property
    def pays(self) -> bool:
        return self.gain > VIEW_GAIN


@dataclass
class Candidates:
    """`loss` measures held-out scores."""

    loss: Callable[[np.ndarray], float] = lambda _: 0.0
    tried: list[Candidate] = field(default_factory=list)

    def select(self, first: Candidate, count: int) -> Selection:
        """Go on adding the one that lowers the loss of the average most (Caruana's ensemble selection)."""
        if not first.scores.size:
            return Selection([first] * count, 0.0)
        alike = [own for own in self.tried if all(own.params.get(name) == first.params.get(name) for name in _SHARED)]
        chosen, total = [first], first.scores
        alone = averaged = self.loss(total)
        for size in range(2, count + 1):
            losses = np.array([self.loss((total + own.scores) / size) for own in alike])
            repeats = np.array([sum(own is other for other in chosen) for own in alike])
            penalties = abs(alone) * _REPEAT_PENALTY / total.shape[1] * repeats / size**2
            best = int(np.argmin(np.nan_to_num(losses + penalties, nan=np.inf)))
            chosen.append(alike[best])
            total, averaged = total + alike[best].scores, losses[best]
        return Selection(chosen, float((alone - averaged) / abs(alone)) if alone else 0.0)


def views_of(chosen: Sequence[Candidate], shared: dict[str, Any], steps: float | None) -> dict[str, Any]:
    """The parameter `views`, if any differs from the `shared` parameters.

    With `steps`, each has the rate at which it reaches its best when a run of so many does.
    """
    views = []
    for candidate in chosen:
        values = {name: candidate.params.get(name, PARAMETERS[name].default) for name in VIEW_PARAMETERS}
        view = {name: own for name, own in values.items() if own != shared.get(name, PARAMETERS[name].default)}
        if steps and (factor := float(f"{candidate.steps / steps:.2g}")) not in (0, 1):
            view["rate_factor"] = factor
        views.append(view)
    if len(views) == 1:  # fewer bins do only for an average, whose models have all the edges between them
        views[0].pop("max_bins", None)
    return {"views": views} if any(views) else {}
