"""Importances that the trees alone give, by input column."""

import numpy as np

from hgb.model.model import Model
from hgb.model.trees import Trees

TREE_KINDS = ("gain", "split", "cover")


def split_nodes(trees: Trees) -> np.ndarray:
    """For each split, the place in `trees.nodes` of the node that it divides."""
    roots = 2 * trees.starts["split"][:-1] + np.arange(len(trees))
    return np.repeat(roots, trees.headers["splits"]) + trees.splits["node"]


def covers(nodes: np.ndarray) -> np.ndarray:
    """Each node's training rows. XGBoost's files have no counts, so there the hessian stands in."""
    return np.where(nodes["count"] > 0, nodes["count"], nodes["hessian"])


def tree_importance(model: Model, kind: str) -> np.ndarray:
    """The total gain, number or cover of each column's splits. A feature of several columns is shared among them."""
    trees = model.trees
    weights = (
        None
        if kind == "split"
        else (trees.nodes["gain"] if kind == "gain" else covers(trees.nodes))[split_nodes(trees)]
    )
    totals = np.zeros(len(model.schema.columns))
    by_feature = np.bincount(trees.splits["feature"], weights, len(model.features))
    for feature, total in zip(model.features, by_feature.tolist(), strict=True):
        totals[list(feature.inputs)] += total * feature.shares
    return totals
