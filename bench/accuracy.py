"""Test loss and fit time on real tables: python -m bench.accuracy FOLDER [--run fast balanced best catboost ...]

A peer is measured once and recorded in bench/recorded; delete its file to measure it again. hgb's presets are measured
on every run. Each fit follows one of an untuned LightGBM, so a time ratio always comes from a single run.
"""

import argparse
import json
import sys
import time
from functools import partial
from importlib import import_module
from itertools import product
from pathlib import Path

import numpy as np

from bench import records
from bench.accuracy_report import markdown, plot, summarise
from bench.default_peers import DEFAULT_PEERS, fit_preset
from bench.tables import real, real_names, synthetic
from bench.tuned_peers import fit_autogluon, fit_tuned_lightgbm, run_autogluon_worker

PRESETS = ["fast", "balanced", "best"]
TUNED_PEERS = ["lightgbm-tuned", "autogluon"]


def set_up(library, args):
    """The library's `fit(split)`, compiled and loaded, and its version."""
    if library == "autogluon":
        fit = partial(fit_autogluon, threads=args.threads, python=args.autogluon_python, seconds=args.autogluon_seconds)
        return fit, run_autogluon_worker(args.autogluon_python, "version")
    if library == "lightgbm-tuned":
        return partial(fit_tuned_lightgbm, threads=args.threads), import_module("lightgbm").__version__
    fit = partial(DEFAULT_PEERS.get(library) or partial(fit_preset, library), threads=args.threads)
    sizes = [200] if library == "catboost" else [2_000, 20_000]  # small and large tables need different kernels
    for rows, task in product(sizes, ["regression", "binary", "multiclass"]):
        fit(synthetic(rows, 4, task, "categorical"))
    return fit, import_module("hgb" if library in PRESETS else library).__version__


def measure(fit, split):
    began, cpu_began = time.perf_counter(), time.process_time()
    predict = fit(split)
    wall, cpu = getattr(predict, "fit_seconds", (time.perf_counter() - began, time.process_time() - cpu_began))
    loss = split.loss(np.asarray(predict(split.X_test)))
    return {"loss": loss, "seconds": round(wall, 4), "cpu_seconds": round(cpu, 4)}


def run(args, cases):
    """Measures what is missing, and returns the presets' results that were not recorded."""
    ready, unrecorded = {}, {}
    for case, library in product(cases, args.run):
        if library not in PRESETS and case in records.load(args.label or library):
            continue
        ready |= {name: set_up(name, args) for name in {"lightgbm", library} - ready.keys()}
        (fit, version), split = ready[library], real(args.folder, *case)
        baseline = measure(ready["lightgbm"][0], split)
        result = baseline if library == "lightgbm" else measure(fit, split)
        result |= {"lightgbm_seconds": baseline["seconds"], "threads": args.threads, "version": version}
        print(*case, library, f"{result['loss']:.5g} in {result['seconds']:.1f} s", file=sys.stderr)
        if library in PRESETS and not args.label:
            unrecorded.setdefault(f"hgb-{library}", {})[case] = result
        else:
            records.save(args.label or library, case, result)
    return unrecorded


def catboost_losses(folder):
    """A folder may bring its own for seed 0, in peer_scores.json."""
    path = folder / "peer_scores.json"
    brought = json.loads(path.read_text()) if path.exists() else {}
    losses = {(table, 0): peers["catboost"]["loss"] for table, peers in brought.items() if "catboost" in peers}
    return losses | {case: result["loss"] for case, result in records.load("catboost").items()}


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="real tables with a manifest.json")
    libraries = [*PRESETS, *DEFAULT_PEERS, *TUNED_PEERS]
    parser.add_argument("--run", nargs="*", default=["balanced"], choices=libraries, help="none, to only report")
    parser.add_argument("--label", help="record the one library of --run under this name, such as hgb-0.2")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0], help="of the splits")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--plot", metavar="FILE.svg", help="draw mean loss against total time")
    parser.add_argument("--autogluon-python", metavar="PATH", help="see bench/autogluon_worker.py")
    parser.add_argument("--autogluon-seconds", type=float, default=120, help="its time limit for a table")
    args = parser.parse_args()
    if args.label and len(args.run) != 1:
        parser.error("--label needs exactly one library in --run")
    if "autogluon" in args.run and not args.autogluon_python:
        parser.error("autogluon needs --autogluon-python")
    return args


def main():
    args = parse_arguments()
    tables = real_names(args.folder)
    cases = list(product(tables, args.seeds))
    fresh = run(args, cases)
    results, units = records.load_all() | fresh, catboost_losses(args.folder)
    if not units.keys() >= set(cases):
        print("The report needs CatBoost's losses on these tables and seeds: use --run catboost.", file=sys.stderr)
        return
    summaries = {}
    for library, found in results.items():
        if missing := set(cases) - found.keys():
            print(f"{library} is left out: it lacks {len(missing)} of {len(cases)} results.", file=sys.stderr)
        else:
            summaries[library] = summarise(found, units, tables, args.seeds)
    print(markdown(summaries, tables))
    if args.plot:
        plot(summaries, args.plot)


if __name__ == "__main__":
    main()
