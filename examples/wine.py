"""A grid search over gradient boosting on the wine data. `--compare` runs scikit-learn's class as well."""

import sys
import time

import numpy as np
from sklearn import ensemble
from sklearn.datasets import load_wine
from sklearn.model_selection import GridSearchCV, train_test_split

from hgb.estimators import GradientBoostingClassifier

GRID = {"learning_rate": [0.1, 0.2, 0.5], "max_depth": [1, 5, 10, 20], "n_estimators": [1, 10, 20, 50, 100]}


def search(classifier):
    """The best accuracy in cross-validation, the accuracy on the test rows, and the seconds taken."""
    np.random.seed(0)
    X, X_test, y, y_test = train_test_split(*load_wine(return_X_y=True), test_size=0.3)
    began = time.perf_counter()
    found = GridSearchCV(classifier, GRID, cv=3).fit(X, y)
    return found.best_score_, found.score(X_test, y_test), time.perf_counter() - began


if __name__ == "__main__":
    classifiers = {"hgb": GradientBoostingClassifier()}
    if "--compare" in sys.argv:
        classifiers["scikit-learn"] = ensemble.GradientBoostingClassifier()
    for library, classifier in classifiers.items():
        print("{}: {:.3f} in cross-validation, {:.3f} on the test rows, {:.2f} s".format(library, *search(classifier)))
