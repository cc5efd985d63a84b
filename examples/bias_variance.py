"""Bagging cuts the variance of deep trees, and boosting cuts the bias of shallow ones."""

import numpy as np

import hgb
from hgb.estimators import BaggingRegressor, GradientBoostingRegressor

MODELS = {
    "one deep tree": BaggingRegressor(n_estimators=1, bootstrap=False, random_state=0),
    "50 deep trees, bagged": BaggingRegressor(n_estimators=50, random_state=0),
    "one stump": GradientBoostingRegressor(n_estimators=1, max_depth=1, learning_rate=1.0),
    "200 stumps, boosted": GradientBoostingRegressor(n_estimators=200, max_depth=1),
}


def truth(X):
    return np.sin(2 * X[:, 0]) + X[:, 1] ** 2 / 3 + X[:, 2] / 2


def study():
    random = np.random.default_rng(0)
    X = random.uniform(-2, 2, (3000, 5))
    y = truth(X) + random.normal(0, 0.5, len(X))
    data = X[:500], y[:500], X[500:], y[500:]
    return {name: hgb.bias_variance(model, *data, truth=truth) for name, model in MODELS.items()}


if __name__ == "__main__":
    print(f"{'':22}{'error':>9}{'bias²':>9}{'variance':>9}{'noise':>9}")
    for name, parts in study().items():
        print(f"{name:22}{parts.error:9.3f}{parts.bias_squared:9.3f}{parts.variance:9.3f}{parts.noise:9.3f}")
