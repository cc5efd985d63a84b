"""What bench.tuned_peers runs in AutoGluon's own environment, as AutoGluon needs an older Python and pandas.

python3.13 -m venv ENVIRONMENT
ENVIRONMENT/bin/pip install "autogluon.tabular[lightgbm,catboost,xgboost,fastai]" "plum-dispatch<2.6"

With the latest plum-dispatch, fastai's models fail and AutoGluon skips them.
"""

import json
import sys
import time
from importlib import import_module
from importlib.metadata import version

import numpy as np
import pandas as pd
from autogluon.tabular import TabularPredictor
from autogluon.tabular.configs.hyperparameter_configs import get_hyperparameter_config


def read_rows(folder):
    rows = pd.read_csv(f"{folder}/rows.csv", low_memory=False)
    return rows.astype(dict.fromkeys(rows.select_dtypes(exclude=["number", "bool"]), "category"))


def fit(folder, task, threads, seconds):
    for module in "lightgbm", "catboost", "xgboost", "torch._dynamo", "fastai.tabular.all":
        import_module(module)  # now, or loading it would use up a model's share of the limit
    rows = read_rows(folder).assign(__target__=np.load(f"{folder}/target.npy"))
    metric = "root_mean_squared_error" if task == "regression" else "log_loss"
    # The preset's own portfolio, which has no XGBoost, and a default XGBoost after its first few models.
    portfolio = get_hyperparameter_config("zeroshot_2025_12_18_cpu") | {"XGB": {"ag_args": {"priority": -5}}}
    began, cpu_began = time.perf_counter(), time.process_time()
    TabularPredictor("__target__", task, metric, path=f"{folder}/model", verbosity=1).fit(
        rows,
        presets="best_quality_v150",  # by AutoGluon's docs, better than best_quality and five times as fast
        hyperparameters=portfolio,
        time_limit=float(seconds),
        dynamic_stacking=False,
        num_bag_folds=8 if len(rows) < 10_000 else 5,
        num_cpus=int(threads),
        num_gpus=0,
        # Without a cap, CatBoost, which goes first, can spend the whole limit.
        ag_args_ensemble={"fold_fitting_strategy": "sequential_local", "ag.max_time_limit_ratio": 0.35},
    )
    print(json.dumps([time.perf_counter() - began, time.process_time() - cpu_began]))


def predict(folder):
    model, rows = TabularPredictor.load(f"{folder}/model"), read_rows(folder)
    predicted = model.predict(rows) if model.problem_type == "regression" else model.predict_proba(rows)
    np.save(f"{folder}/predicted.npy", predicted.to_numpy(float))


if __name__ == "__main__":
    {"fit": fit, "predict": predict, "version": lambda: print(version("autogluon.tabular"))}[sys.argv[1]](*sys.argv[2:])
