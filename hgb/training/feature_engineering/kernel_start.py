"""First trees that are written, not grown: fine staircases that make boosting start from the kernel scores."""

from collections import deque

import numpy as np

from hgb.losses.loss import Labels, Loss, gradients_at
from hgb.model.trees import NODE, SET_BYTES, SPLIT, Tree, Trees, leaf_nodes
from hgb.params import Settings
from hgb.training.feature_engineering.joint_fitting import Family
from hgb.training.training_set import TrainingSet

_NEWTON_STEPS = 30
_DAMPING = 0.5  # the hessians of several classes leave out how they push against each other


def _can_start(train_set: TrainingSet, channels: int, settings: Settings) -> bool:
    """Whether there is a kernel score for each output, and nothing else has a say in the start or limits its trees."""
    is_suited = train_set.loss.name in ("squared_error", "log_loss") and channels == train_set.outputs
    has_start = train_set.train.labels.has_offset or train_set.init_model or settings.base_score is not None
    return is_suited and not (has_start or settings.max_depth or settings.max_delta_step or settings.output_rates)


def start_trees(train_set: TrainingSet, family: Family, first_feature: int, settings: Settings) -> list[Tree]:
    """A tree for each output, whose leaves are the bins of its score. With vector leaves, each takes a round."""
    if not _can_start(train_set, len(family.features), settings):
        return []
    width = train_set.outputs if settings.vector_leaves else 1
    scores = family.sampled.astype(np.float64)
    labels = family.sample.labels.take(slice(scores.shape[1]))
    if train_set.classes is not None and not labels.class_sizes(len(train_set.classes)).all():
        return []
    steps, hessians = _calibrated(train_set.loss, labels, scores)
    trees = []
    for output, feature in enumerate(family.features):
        bins, scale = np.searchsorted(feature.edges, scores[output]), train_set.bins.rows / scores.shape[1]
        sums = [
            np.bincount(bins, terms) * scale for terms in (None, hessians[output], hessians[output] * steps[output])
        ]
        splits, nodes = _staircase(first_feature + output, np.array(sums))
        leaves = np.zeros((len(splits) + 1, width))
        leaves[:, output % width] = nodes["value"][leaf_nodes(splits)]
        place = (output, 0) if width == 1 else (0, output)
        trees.append(Tree(splits, np.zeros((0, SET_BYTES), np.uint8), nodes, leaves, *place))
    return trees


def _calibrated(loss: Loss, labels: Labels, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The linear function of the scores that lowers the loss most, less the best constant; and its hessians."""
    start, steps = loss.start(labels, len(scores)), np.zeros_like(scores)
    for _ in range(_NEWTON_STEPS):
        hessians, gradients = gradients_at(loss, labels, start[:, None] + steps)
        hessians += 1e-3 * hessians.mean() + 1e-12
        totals = hessians.sum(axis=1, keepdims=True)
        centred = scores - (hessians * scores).sum(axis=1, keepdims=True) / totals
        slope = (gradients * centred).sum(axis=1) / ((hessians * centred**2).sum(axis=1) + 1e-12)
        steps -= _DAMPING * (slope[:, None] * centred + gradients.sum(axis=1, keepdims=True) / totals)
    return steps, hessians


def _staircase(feature: int, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A balanced tree with a leaf for each bin, as splits and nodes. `sums` has rows, hessians and weighted steps."""
    below = np.hstack([np.zeros((3, 1)), np.cumsum(sums, axis=1)])
    ranges, splits = [(0, sums.shape[1])], []
    waiting = deque([0])
    while waiting:
        low, high = ranges[node := waiting.popleft()]
        if high - low > 1:
            splits.append((node, feature, (low + high) // 2, 0, -1, 0, 0, 0))
            waiting += [len(ranges), len(ranges) + 1]
            ranges += [(low, (low + high) // 2), ((low + high) // 2, high)]
    nodes, records = np.zeros(len(ranges), NODE), np.array(splits, SPLIT)
    nodes["count"], nodes["hessian"], moved = np.diff(below[:, ranges])[:, :, 0]
    nodes["value"] = moved / nodes["hessian"]
    nodes["similarity"] = similarity = moved * nodes["value"]
    nodes["gain"] = np.nan
    nodes["gain"][records["node"]] = np.maximum(similarity[1::2] + similarity[2::2] - similarity[records["node"]], 0)
    packed = Trees.pack([Tree(records, np.zeros(0, np.uint8), nodes, np.zeros((len(records) + 1, 1)), 0, 0)])
    packed.link()
    return packed.splits, nodes
