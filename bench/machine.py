"""How a fit uses the machine: python -m bench.machine [threads busy memory start scaling sparse default]"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import hgb
from bench.peers import LIBRARIES, Work, fit_hgb, fit_lightgbm
from bench.tables import Split, synthetic
from bench.timing import medians

SMALL_TABLE = "import numpy as np; X = np.random.default_rng(0).normal(size=(1000, 10)); y = X[:, 0] > X[:, 1]\n"
FIRST_FIT = {
    "hgb": SMALL_TABLE + "import hgb; hgb.Booster(preset='plain').fit(X, y).predict_proba(X)",
    "hgb, default preset": SMALL_TABLE + "import hgb; hgb.Booster().fit(X, y).predict_proba(X)",
    "lightgbm": SMALL_TABLE
    + "import lightgbm as l; l.train({'objective': 'binary', 'verbose': -1}, l.Dataset(X, y)).predict(X)",
}


def threads():
    """By Amdahl's law, two threads take (1 + s) / 2 of one's time; s includes all waiting and contention."""
    for rows, columns, task in (100_000, 30, "binary"), (100_000, 30, "multiclass"), (1_000_000, 30, "binary"):
        split = synthetic(rows, columns, task)
        seconds = medians({n: partial(fit_hgb, split, Work(63, threads=n)) for n in (1, 2)}, 3)
        speedup = seconds[1] / seconds[2]
        print(f"{rows:,} × {columns} {task}: two threads {speedup:.2f}x one; serial share {2 / speedup - 1:.0%}")
    split = synthetic(100_000, 30)
    seconds = medians({n: partial(fit_hgb, split, Work(63, threads=n)) for n in (2, 64)})
    print(f"n_jobs=64 takes {seconds[64] / seconds[2]:.2f}x the time of n_jobs=2")


def busy():
    fit = partial(fit_hgb, synthetic(100_000, 30), Work(63))
    ratios = []
    for _ in range(3):
        alone = medians({"fit": fit}, 3)["fit"]
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as spinner:
            try:
                ratios.append(medians({"fit": fit}, 3)["fit"] / alone)
            finally:
                spinner.kill()
    used = time.process_time()
    time.sleep(1)
    print(f"Beside a busy process: {np.median(ratios):.2f}x the time")
    print(f"CPU in the second after a fit: {1e3 * (time.process_time() - used):.1f} ms")


def _megabytes(name):
    return int(Path("/proc/self/status").read_text().split(f"{name}:")[1].split()[0]) / 1024


def _memory_added(library, rows, columns):
    LIBRARIES[library](synthetic(20_000, 4), Work(rounds=1))
    split = synthetic(rows, columns)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _megabytes("VmRSS")
    LIBRARIES[library](split, Work(63, rounds=20))
    return _megabytes("VmHWM") - before


def memory_added(library, rows=1_000_000, columns=30):
    """Peak megabytes above those before the fit, in a fresh process. Linux only."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_memory_added, library, rows, columns).result()


def memory():
    print("MB added at 1M × 30:", ", ".join(f"{library} {memory_added(library):.0f}" for library in LIBRARIES))


def start():
    def run(code, **variables):
        subprocess.run([sys.executable, "-c", code], env=os.environ | variables, check=True, capture_output=True)

    def cold(code):
        with tempfile.TemporaryDirectory() as empty:
            run(code, HGB_CACHE_DIR=empty)

    for name, seconds in medians({name: partial(cold, FIRST_FIT[name]) for name in list(FIRST_FIT)[:2]}, 1).items():
        print(f"Empty kernel cache, {name}: {seconds:.1f} s")
    for name, seconds in medians({name: partial(run, code) for name, code in FIRST_FIT.items()}).items():
        print(f"Later process, {name}: {seconds:.2f} s")


def scaling():
    shapes = (200_000, 30), (2_000_000, 30), (200_000, 300)
    seconds = medians({shape: partial(fit_hgb, synthetic(*shape), Work(63)) for shape in shapes}, 3)
    base = memory_added("hgb", *shapes[0])
    for what, shape in zip(("rows", "columns"), shapes[1:], strict=True):
        grown = memory_added("hgb", *shape) / base
        print(f"Ten times the {what}: {seconds[shape] / seconds[shapes[0]]:.1f}x the time, {grown:.1f}x the memory")


def sparse():
    import scipy.sparse

    rng, rows = np.random.default_rng(0), 200_000
    X = scipy.sparse.random(rows + 50_000, 50_000, density=0.001, format="csr", dtype=np.float32, rng=rng)
    y = (X[:, :2000] @ rng.normal(0, 3, 2000) > rng.logistic(size=X.shape[0])) * 1
    split, models = Split("binary", X[:rows], y[:rows], X[rows:], y[rows:]), {}

    def fit(library):
        models[library] = LIBRARIES[library](split, Work(rounds=20))

    for library, seconds in medians({library: partial(fit, library) for library in ("hgb", "lightgbm")}, 1).items():
        print(f"Sparse 200k × 50,000, {library}: {seconds:.1f} s, loss {split.loss(models[library](split.X_test)):.4f}")


def default():
    """The fast and the default preset beside LightGBM with settings that an expert would choose for a large table."""
    split, models = synthetic(3_000_000, 28), {}
    expert = {"learning_rate": 0.15, "lambda_l2": 10, "use_quantized_grad": True}

    def ours(preset):
        models[preset] = hgb.Booster(preset=preset, n_jobs=2).fit(split.X, split.y).predict_proba

    def theirs():
        models["lightgbm"] = fit_lightgbm(split, Work(255, rounds=200, sample=0.3), **expert)

    hgb.Booster().fit(split.X[:20_000], split.y[:20_000])  # load the kernels
    fits = {preset: partial(ours, preset) for preset in ("fast", "balanced")}
    for library, seconds in medians(fits | {"lightgbm": theirs}, 1).items():
        print(f"3M × 28, {library}: {seconds:.1f} s, loss {split.loss(models[library](split.X_test)):.4f}")


if __name__ == "__main__":
    measures = {measure.__name__: measure for measure in (threads, busy, memory, start, scaling, sparse, default)}
    fit_hgb(synthetic(20_000, 4), Work())
    for name in sys.argv[1:] or measures:
        measures[name]()
