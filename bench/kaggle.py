"""Five folds from CSV to submission, beside a LightGBM script: python -m bench.kaggle FOLDER [--tables adult]

Each side is a fresh process. A random quarter of the table is the test file, whose targets only this module sees.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, roc_auc_score

HGB = """
import hgb
began = time.perf_counter()
run = hgb.cv("train.csv", target="target", id="id", test="test.csv", metric="auc")
run.to_submission("submission.csv")
score = run.score
"""

LIGHTGBM = """
import lightgbm as lgb
import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold
began = time.perf_counter()
train, test = pd.read_csv("train.csv", engine="pyarrow"), pd.read_csv("test.csv", engine="pyarrow")
y, ids = train.pop("target"), test.pop("id")
X = train.drop(columns="id")
for name in X.select_dtypes(exclude="number"):
    X[name] = X[name].astype("category")
    test[name] = test[name].astype("category").cat.set_categories(X[name].cat.categories)
large = len(X) > 100_000
params = {
    "objective": "binary", "metric": "auc", "learning_rate": 0.05, "num_leaves": 127 if large else 31,
    "feature_fraction": 0.7, "lambda_l2": 1.0, "force_col_wise": True, "verbose": -1,
}
# Sets of thousands of levels overfit, so such columns go in as codes.
for name in X.select_dtypes("category"):
    if len(X[name].cat.categories) > 255:
        X[name], test[name] = X[name].cat.codes, test[name].cat.codes
binned = lgb.Dataset(X, y, params=params, free_raw_data=False).construct()
scores, predictions = [], np.zeros(len(test))
for fitted, held in StratifiedKFold(5, shuffle=True, random_state=0).split(X, y):
    stop = lgb.early_stopping(50, verbose=False)
    model = lgb.train(params, binned.subset(fitted), 5000, valid_sets=[binned.subset(held)], callbacks=[stop])
    scores.append(roc_auc_score(y.iloc[held], model.predict(X.iloc[held])))
    predictions += model.predict(test) / 5
pd.DataFrame({"id": ids, "target": predictions}).to_csv("submission.csv", index=False)
score = np.mean(scores)
"""

SCRIPTS = {"hgb": HGB, "LightGBM": LIGHTGBM}


def write_files(source, name, folder):
    """Returns the test file's targets."""
    item = next(item for item in json.loads((source / "manifest.json").read_text()) if item["name"] == name)
    table = pd.read_csv(source / item["file"])
    table["target"] = np.unique(table.pop(item["target"]), return_inverse=True)[1]
    table = table.iloc[np.random.default_rng(0).permutation(len(table))].reset_index(drop=True)
    cut = len(table) * 3 // 4
    table[:cut].to_csv(folder / "train.csv", index_label="id")
    table[cut:].drop(columns="target").to_csv(folder / "test.csv", index_label="id")
    return table["target"][cut:]


def measure(script, folder, truth):
    """Seconds with and without the imports, the script's own score, and its submission's AUC and log loss."""
    began = time.perf_counter()
    code = f"import time{script}print(time.perf_counter() - began, score)"
    printed = subprocess.run([sys.executable, "-c", code], cwd=folder, check=True, stdout=subprocess.PIPE).stdout
    seconds, submitted = time.perf_counter() - began, pd.read_csv(folder / "submission.csv")["target"]
    return seconds, *map(float, printed.split()), roc_auc_score(truth, submitted), log_loss(truth, submitted)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tables", nargs="*", default=["adult", "flights"])
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    print("| Table | Script | Process, s | After imports, s | Its own AUC | Test AUC | Test log loss |")
    print("|---|---|---|---|---|---|---|")
    for name in args.tables:
        with tempfile.TemporaryDirectory() as folder:
            truth = write_files(args.folder, name, Path(folder))
            runs = [[measure(script, Path(folder), truth) for script in SCRIPTS.values()] for _ in range(args.repeats)]
        for library, own in zip(SCRIPTS, zip(*runs, strict=True), strict=True):
            medians = map(statistics.median, zip(*own, strict=True))
            print(
                "| {} | {} | {:.2f} | {:.2f} | {:.4f} | {:.4f} | {:.4f} |".format(name, library, *medians), flush=True
            )


if __name__ == "__main__":
    main()
