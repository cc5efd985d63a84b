"""Test loss and fit time with default settings: python -m bench.accuracy FOLDER [--peers catboost chimeraboost]"""

import argparse
import json
import time
from functools import partial
from pathlib import Path

import numpy as np

from bench.peers import categorical_columns, predictor
from bench.tables import real, real_names, synthetic

THREADS = 2


def fit_hgb(split, preset="balanced"):
    import hgb

    objective = "squared_error" if split.task == "regression" else "log_loss"
    return predictor(hgb.Booster(objective, preset, n_jobs=THREADS).fit(split.X, split.y), split.task)


def _fit_peer(module, prefix, split, prepare=lambda X: X, fit_options=None, **params):
    kind = getattr(__import__(module), prefix + ("Regressor" if split.task == "regression" else "Classifier"))
    predict = predictor(kind(**params).fit(prepare(split.X), split.y, **(fit_options or {})), split.task)
    return lambda X: predict(prepare(X))


def _as_text(X):
    return X.assign(**{name: X[name].astype(object).fillna("missing").astype(str) for name in categorical_columns(X)})


def _fit_on_text(module, prefix, split, **params):
    positions = [split.X.columns.get_loc(name) for name in categorical_columns(split.X)]
    return _fit_peer(module, prefix, split, _as_text, {"cat_features": positions}, thread_count=THREADS, **params)


LIBRARIES = {
    "hgb": fit_hgb,
    "hgb-best": partial(fit_hgb, preset="best"),
    "lightgbm": partial(_fit_peer, "lightgbm", "LGBM", n_jobs=THREADS, verbose=-1),
    "xgboost": partial(_fit_peer, "xgboost", "XGB", n_jobs=THREADS, enable_categorical=True),
    "catboost": partial(_fit_on_text, "catboost", "CatBoost", verbose=0, allow_writing_files=False),
    "chimeraboost": partial(_fit_on_text, "chimeraboost", "ChimeraBoost"),
}


def measure(library, split):
    began = time.perf_counter()
    predict = LIBRARIES[library](split)
    seconds = time.perf_counter() - began
    return split.loss(np.asarray(predict(split.X_test))), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="real tables with a manifest.json")
    parser.add_argument("--peers", nargs="*", default=["chimeraboost"], choices=list(LIBRARIES)[1:])
    parser.add_argument("--seed", type=int, default=0, help="of the split; peer_scores.json holds CatBoost's for 0")
    args = parser.parse_args()
    libraries, recorded = ["hgb", *args.peers], Path(args.folder) / "peer_scores.json"
    if "catboost" not in libraries and (args.seed or not recorded.exists()):
        libraries.append("catboost")
    for library in libraries:  # compile and load
        for task in "regression", "binary", "multiclass":
            LIBRARIES[library](synthetic(2_000 if library == "catboost" else 20_000, 4, task, "categorical"))
    print(f"| Loss ÷ CatBoost's (seconds) | {' | '.join(libraries)} |\n" + "|---" * (len(libraries) + 1) + "|")
    table = []
    for name in real_names(args.folder):
        split = real(args.folder, name, args.seed)
        found = {library: measure(library, split) for library in libraries}
        unit = (
            found["catboost"][0] if "catboost" in found else json.loads(recorded.read_text())[name]["catboost"]["loss"]
        )
        table.append([(loss / unit, seconds) for loss, seconds in found.values()])
        print(f"| {name} | {' | '.join(f'{ratio:.3f} ({seconds:.1f})' for ratio, seconds in table[-1])} |", flush=True)
    ratios, seconds = np.array(table).T
    totals = (
        f"{np.exp(np.log(own).mean()):.3f} ({spent.sum():.0f})" for own, spent in zip(ratios, seconds, strict=True)
    )
    print(f"| Geometric mean (total) | {' | '.join(totals)} |")


if __name__ == "__main__":
    main()
