"""A whole Kaggle run, in a folder that holds train.csv and test.csv. Without them it makes a pair from the flights."""

from pathlib import Path

import pandas as pd

import hgb

if not Path("train.csv").exists() and not Path("test.csv").exists():
    flights = pd.read_csv(Path(__file__).with_name("flights.csv.gz")).sample(frac=1, random_state=0)
    flights[:16_000].to_csv("train.csv", index_label="id")
    flights[16_000:].drop(columns="late").to_csv("test.csv", index_label="id")

task = {"target": "late", "id": "id", "test": "test.csv", "metric": "auc"}
run = hgb.cv("train.csv", **task)
print(run)
print(run.importances.head(5))

# Is another idea better, or is the difference noise? Either way the two may do well together.
shallow = hgb.cv("train.csv", **task, folds=run.folds, max_leaves=8)
print("Smaller trees:", shallow.compare(run))
both = hgb.blend([run, shallow])
print("Blend:", both)

both.to_submission("submission.csv")
run.model.save("late.hgb")
