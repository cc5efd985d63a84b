"""Each library with its default settings. `fit(split, threads)` trains, and returns a function that predicts."""

from bench.peers import categorical_columns, predictor


def fit_preset(preset, split, threads):
    import hgb

    objective = "squared_error" if split.task == "regression" else "log_loss"
    return predictor(hgb.Booster(objective, preset, n_jobs=threads).fit(split.X, split.y), split.task)


def _fit_peer(module, prefix, split, prepare=lambda X: X, fit_options=None, **params):
    kind = getattr(__import__(module), prefix + ("Regressor" if split.task == "regression" else "Classifier"))
    predict = predictor(kind(**params).fit(prepare(split.X), split.y, **(fit_options or {})), split.task)
    return lambda X: predict(prepare(X))


def _as_text(X):
    return X.assign(**{name: X[name].astype(object).fillna("missing").astype(str) for name in categorical_columns(X)})


def _fit_on_text(module, prefix, split, threads, **params):
    positions = [split.X.columns.get_loc(name) for name in categorical_columns(split.X)]
    return _fit_peer(module, prefix, split, _as_text, {"cat_features": positions}, thread_count=threads, **params)


DEFAULT_PEERS = {
    "lightgbm": lambda split, threads: _fit_peer("lightgbm", "LGBM", split, n_jobs=threads, verbose=-1),
    "xgboost": lambda split, threads: _fit_peer("xgboost", "XGB", split, n_jobs=threads, enable_categorical=True),
    "catboost": lambda split, threads: _fit_on_text(
        "catboost", "CatBoost", split, threads, verbose=0, allow_writing_files=False
    ),
    "chimeraboost": lambda split, threads: _fit_on_text("chimeraboost", "ChimeraBoost", split, threads),
}
