"""hgb.estimators against scikit-learn's classes of the same names, with default parameters and the same cores.

    python -m bench.estimators --data FOLDER --tables diamonds fars [--families RandomForest] [--rows 50000]

A table is one of the folder's, or "binary", "multiclass" or "regression" for 100,000 × 28 synthetic values.
scikit-learn gets text as whole-number codes and, where it takes no NaN, medians; neither is timed.
"""

import argparse
import time
import timeit
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn import ensemble

from bench import tables
from hgb import estimators

FAMILIES = ("RandomForest", "Bagging", "AdaBoost", "GradientBoosting")


def as_numbers(split, fill):
    frames = [pd.DataFrame(X) for X in (split.X, split.X_test)]
    frames = [frame.apply(lambda c: c.cat.codes if c.dtype == "category" else c).astype(np.float32) for frame in frames]
    return [(frame.fillna(frames[0].median()) if fill else frame).to_numpy() for frame in frames]


def timed(model, X, y, X_test, y_test):
    began = time.perf_counter()
    model.fit(X, y)
    fitted = time.perf_counter()
    predicting = np.median(timeit.repeat(lambda: model.predict(X_test), number=1, repeat=3))
    return fitted - began, predicting, model.score(X_test, y_test)


def compare(table, split, family, trees, repeats):
    name = family + ("Regressor" if split.task == "regression" else "Classifier")
    params = {"random_state": 0} | ({"n_estimators": trees} if trees else {})
    parallel = family in ("RandomForest", "Bagging")
    ours, theirs = getattr(estimators, name), getattr(ensemble, name)
    X, X_test = as_numbers(split, fill=not parallel)
    ours(n_estimators=2).fit(split.X, split.y).predict(split.X_test)  # loads the kernels
    runs = [
        (
            timed(ours(**params), split.X, split.y, split.X_test, split.y_test),
            timed(theirs(**params, **({"n_jobs": -1} if parallel else {})), X, split.y, X_test, split.y_test),
        )
        for _ in range(repeats)
    ]
    own, peer = np.median(runs, axis=0)
    print(
        f"| {table} | {len(split.y):,} | {family} | {own[0]:.2f} s | {peer[0] / own[0]:.1f}x | {peer[1] / own[1]:.1f}x "
        f"| {own[2]:.4f} | {peer[2]:.4f} |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", help="a folder of real tables with a manifest.json")
    parser.add_argument("--tables", nargs="+", default=["binary", "regression"])
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=FAMILIES)
    parser.add_argument("--trees", type=int, help="n_estimators for both, in place of the default")
    parser.add_argument("--rows", type=int, help="train on no more rows than this")
    parser.add_argument("--repeats", type=int, default=1)
    options = parser.parse_args()
    print("| Table | Rows | Estimator | Fit | Fit speed-up | Predict speed-up | Accuracy or R² | scikit-learn's |")
    print("|---" * 8 + "|")
    for table in options.tables:
        made = table in ("binary", "multiclass", "regression")
        split = tables.synthetic(100_000, 28, table) if made else tables.real(options.data, table)
        split = replace(split, X=split.X[: options.rows], y=split.y[: options.rows])
        for family in options.families:
            compare(table, split, family, options.trees, options.repeats)


if __name__ == "__main__":
    main()
