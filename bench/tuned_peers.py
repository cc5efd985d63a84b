"""Peers that spend minutes on a table. Each trains on a split's training rows, and returns a function that predicts."""

import json
import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from bench.peers import categorical_columns

MOST_TRIALS, FEWEST_TRIALS, SEARCH_CPU_SECONDS = 100, 15, 90
FOLDS = 5


def _suggest(trial, has_categories):
    params = {
        "num_leaves": trial.suggest_int("num_leaves", 3, 255, log=True),
        "min_child_samples": trial.suggest_int("min_child_samples", 2, 200, log=True),
        "feature_fraction": trial.suggest_float("feature_fraction", 0.3, 1),
        "bagging_fraction": trial.suggest_float("bagging_fraction", 0.5, 1),
        "lambda_l1": trial.suggest_float("lambda_l1", 1e-4, 10, log=True),
        "lambda_l2": trial.suggest_float("lambda_l2", 1e-3, 100, log=True),
        "extra_trees": trial.suggest_categorical("extra_trees", [False, True]),
    }
    if has_categories:
        params |= {
            "cat_smooth": trial.suggest_float("cat_smooth", 1, 200, log=True),
            "cat_l2": trial.suggest_float("cat_l2", 0.1, 100, log=True),
            "min_data_per_group": trial.suggest_int("min_data_per_group", 2, 200, log=True),
            "max_cat_to_onehot": trial.suggest_int("max_cat_to_onehot", 4, 128, log=True),
        }
    return params


def _folds(split, params):
    """Training and validation sets, binned once for all trials."""
    import lightgbm
    from sklearn.model_selection import KFold, StratifiedKFold

    whole = lightgbm.Dataset(split.X, split.y, params=params).construct()
    splitter = (KFold if split.task == "regression" else StratifiedKFold)(FOLDS, shuffle=True, random_state=0)
    return [(whole.subset(train), whole.subset(valid)) for train, valid in splitter.split(split.X, split.y)]


def _train(params, fold, patience):
    import lightgbm

    train, valid = fold
    stopping = lightgbm.early_stopping(patience, verbose=False)
    return lightgbm.train(params, train, 10_000, valid_sets=[valid], callbacks=[stopping])


def _search(params, folds, has_categories):
    import optuna

    def cross_validate(trial):
        tried, losses = params | _suggest(trial, has_categories), []
        for fold in folds:
            if losses and trial.should_prune():
                raise optuna.TrialPruned
            losses.append(_train(tried, fold, patience=30).best_score["valid_0"][params["metric"]])
            trial.report(np.mean(losses), len(losses))
        return np.mean(losses)

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0), pruner=optuna.pruners.MedianPruner())
    # Starting near LightGBM's defaults keeps a short search from ending below them.
    study.enqueue_trial(
        {"num_leaves": 31, "min_child_samples": 20, "feature_fraction": 0.8, "bagging_fraction": 0.9}
        | {"lambda_l1": 1e-4, "lambda_l2": 1, "extra_trees": False}
        | {"cat_smooth": 10, "cat_l2": 10, "min_data_per_group": 100, "max_cat_to_onehot": 4}
    )
    deadline = time.process_time() + SEARCH_CPU_SECONDS
    for trials in range(MOST_TRIALS):
        if trials >= FEWEST_TRIALS and time.process_time() > deadline:
            break
        study.optimize(cross_validate, n_trials=1)
    return study.best_params


def fit_tuned_lightgbm(split, threads):
    """Searches at a high learning rate, then averages five folds' models trained at a lower one."""
    fixed = {
        "objective": split.task,
        "metric": {"regression": "l2", "binary": "binary_logloss", "multiclass": "multi_logloss"}[split.task],
        "num_class": int(split.y.max()) + 1 if split.task == "multiclass" else 1,
        "bagging_freq": 1,
        "feature_pre_filter": False,  # lets min_child_samples vary after binning
        "force_col_wise": True,
        "num_threads": threads,
        "verbose": -1,
    }
    folds, rows = _folds(split, fixed), len(split.y)
    scored = folds if rows < 10_000 else folds[:3] if rows < 30_000 else folds[:1]
    search_rate, final_rate = (0.06, 0.02) if rows < 30_000 else (0.1, 0.04)
    best = _search(fixed | {"learning_rate": search_rate}, scored, bool(categorical_columns(split.X)))
    models = [_train(fixed | best | {"learning_rate": final_rate}, fold, patience=100) for fold in folds]
    return lambda X: np.mean([model.predict(X, num_threads=threads) for model in models], axis=0)


def run_autogluon_worker(python, *arguments):
    """The last line that it prints."""
    # Without -I, files in bench/ would hide the packages of the same names, such as shap.
    command = [python, "-I", Path(__file__).with_name("autogluon_worker.py"), *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip().rpartition("\n")[2]


def fit_autogluon(split, threads, python, seconds):
    """Tables cross as CSV, because the two environments' pandas cannot read each other's pickles."""
    folder = TemporaryDirectory()  # removed when `predict` is dropped

    def write_rows(X):
        levels = {name: X[name].cat.rename_categories("c{}".format) for name in categorical_columns(X)}
        X.assign(**levels).to_csv(Path(folder.name, "rows.csv"), index=False)

    def predict(X):
        write_rows(X)
        run_autogluon_worker(python, "predict", folder.name)
        return np.load(Path(folder.name, "predicted.npy"))

    write_rows(split.X)
    np.save(Path(folder.name, "target.npy"), split.y)
    # The worker times its own fit, since no other library is charged for its imports.
    predict.fit_seconds = json.loads(run_autogluon_worker(python, "fit", folder.name, split.task, threads, seconds))
    return predict
