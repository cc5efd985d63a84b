"""The model file. docs/model-format.md describes it."""

import os
from dataclasses import fields
from typing import Any

import numpy as np

from hgb.binning import derived_features, imported_features, joint_features, text_features  # noqa: F401 (to register)
from hgb.binning.features import Feature
from hgb.errors import ModelFileError
from hgb.losses.loss_registry import loss_from_json
from hgb.model.model import Model
from hgb.model.trees import HEADER, NODE, SET_BYTES, SPLIT, Trees
from hgb.model.trend import Trend
from hgb.table.table import Schema
from hgb.utils import array_container
from hgb.utils.array_container import is_names, require
from hgb.utils.atomic_write import replacing

FORMAT = array_container.Format(b"HGBMODEL", version=4, noun="model")

_STORED_SPLIT = ["node", "feature", "cut", "missing_right", "set"]


def _as_matrix(records: np.ndarray) -> np.ndarray:
    return records.view(records.dtype[0]).reshape(len(records), len(records.dtype.descr))


def to_bytes(model: Model) -> bytes:
    trees, classes = model.trees, model.classes
    document = {
        "schema": model.schema.to_json(),
        "features": [feature.to_json() for feature in model.features],
        "trees": {
            "headers": _as_matrix(trees.headers),
            "splits": _as_matrix(trees.splits)[:, : len(_STORED_SPLIT)],
            "sets": trees.sets,
            "nodes": _as_matrix(trees.nodes),
            "leaves": trees.leaves,
        },
        "base_score": model.base_score,
        "loss": model.loss.to_json(),
        "classes": classes.tolist() if classes is not None and classes.dtype.kind in "OU" else classes,
        "target_names": model.target_names,
        "offset": model.offset,
        "notes": model.metadata,
        "trends": [{item.name: getattr(trend, item.name) for item in fields(trend)} for trend in model.trends],
    }
    return array_container.pack(FORMAT, document)


def from_bytes(content: bytes, label: str = "The pickled model") -> Model:
    try:
        return _model(array_container.unpack(FORMAT, content))
    except array_container.DamagedError as error:
        raise ModelFileError(f"{label} {error}.") from None
    except (ValueError, TypeError, KeyError, IndexError, AttributeError, OverflowError, RecursionError) as error:
        raise ModelFileError(f"{label} is not a sound hgb model: {error!s:.200}.") from None


def save(model: Model, path: str | os.PathLike[str]) -> None:
    content = to_bytes(model)
    with replacing(path) as file:
        file.write(content)


def load(path: str | os.PathLike[str]) -> Model:
    with open(os.path.expanduser(path), "rb") as file:
        start = file.read(len(FORMAT.magic))  # a wrong file may be huge
        return from_bytes(start + (file.read() if start == FORMAT.magic else b""), repr(os.fspath(path)))


def _is_curve(curve: Any) -> bool:
    return len(curve) == 3 and is_names(curve[:2]) and curve[2].dtype == np.float64 and curve[2].ndim == 1


def _model(document: dict[str, Any]) -> Model:
    schema = Schema.from_json(document["schema"])
    features = [Feature.from_json(item) for item in document["features"]]
    require(all(feature.is_valid(schema) for feature in features), "a feature is invalid")
    base_score, classes, offset, names = (document[key] for key in ("base_score", "classes", "offset", "target_names"))
    require(base_score.dtype == np.float64 and base_score.ndim == 1 and len(base_score), "base_score is malformed")
    require(np.isfinite(base_score).all(), "base_score is not finite")
    loss = loss_from_json(document["loss"])
    classes = np.array(classes, object) if is_names(classes) else classes
    require(classes is None or classes.ndim == 1, "the classes are malformed")
    require(loss.fits(len(base_score), None if classes is None else len(classes)), "the loss does not fit the outputs")
    require(isinstance(offset, bool | str) or is_names(offset), "the offset is malformed")
    require((names is None or is_names(names)) and isinstance(document["notes"], dict), "the notes are malformed")
    require(all(map(_is_curve, document["notes"].get("history", []))), "the history is malformed")
    for index, last in document["notes"].get("last_dates", []):
        require(type(last) is int and abs(last) < 2**63 and schema.columns[index].kind == "date", "a date is malformed")
    trees = _trees(document["trees"], len(base_score), np.array([feature.categorical for feature in features], bool))
    trends = tuple(Trend(**item) for item in document.get("trends", ()))  # from version 4
    require(all(trend.is_valid(schema, len(base_score)) for trend in trends), "a trend is invalid")
    return Model(schema, features, trees, base_score, loss, classes, names, offset, document["notes"], trends)


def _records(matrix: np.ndarray, dtype: np.dtype, columns: int | None = None) -> np.ndarray:
    require(
        matrix.dtype == dtype[0] and matrix.shape[1:] == (columns or len(dtype.descr),), "a tree array is malformed"
    )
    records = np.zeros(len(matrix), dtype)
    _as_matrix(records)[:, : matrix.shape[1]] = matrix
    return records


def _within(values: np.ndarray, low: Any, high: Any) -> bool:
    return bool(((values >= low) & (values <= high)).all())


def _trees(stored: dict[str, np.ndarray], outputs: int, categorical: np.ndarray) -> Trees:
    """Kernels do not check indices, so every one is checked here."""
    headers, splits = _records(stored["headers"], HEADER), _records(stored["splits"], SPLIT, len(_STORED_SPLIT))
    nodes, sets, leaves = _records(stored["nodes"], NODE), stored["sets"], stored["leaves"]
    require(sets.dtype == np.uint8 and sets.shape[1:] == (SET_BYTES,), "the category sets are malformed")
    require(leaves.dtype == np.float64 and leaves.shape[1:] in ((1,), (outputs,)), "the leaves are malformed")
    require(np.isfinite(leaves).all(), "a leaf value is not finite")
    sizes, count = headers["splits"], len(headers)
    require(_within(sizes, 0, len(splits)) and _within(headers["sets"], 0, len(sets)), "a tree's size is out of range")
    lengths = len(splits), len(sets), len(leaves) - count, len(nodes) - count
    require(
        lengths == (sizes.sum(), headers["sets"].sum(), len(splits), 2 * len(splits)), "the trees' sizes do not add up"
    )
    require(_within(headers["output"], 0, outputs - leaves.shape[1]), "an output is out of range")
    require(
        _within(np.diff(headers["round"], prepend=0), 0, 1) and not headers["round"][:1].any(),
        "the rounds are out of order",
    )
    tree = np.repeat(np.arange(count), sizes)
    first = (np.cumsum(sizes) - sizes)[tree]
    require(_within(splits["node"], 0, 2 * (np.arange(len(splits)) - first)), "a child index is out of range")
    require(np.bincount(2 * first + splits["node"]).max(initial=0) <= 1, "a node is split twice")
    require(_within(splits["feature"], 0, len(categorical) - 1), "a feature index is out of range")
    by_set = categorical[splits["feature"]]
    require(_within(splits["set"], by_set - 1, by_set * headers["sets"][tree] - 1), "a category set is out of range")
    require(_within(splits["cut"], 1 - by_set, 255) and _within(splits["missing_right"], 0, 1), "a cut is out of range")
    trees = Trees(headers, splits, sets, nodes, leaves)
    trees.link()
    return trees
