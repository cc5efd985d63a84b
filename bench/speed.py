"""Fit time and test loss of hgb beside its peers: python -m bench.speed [--cells 0 3] [--data FOLDER]"""

import argparse
import statistics
import time
from dataclasses import replace

from bench.grid import CELLS
from bench.peers import LIBRARIES, Work
from bench.tables import real, real_names, synthetic
from bench.timing import settle

OUTRUN = 1.4  # a peer this much slower than the fastest is timed only once


def compare(name, split, work, libraries, repeats):
    """Runs are interleaved, and each library's median counts."""
    times, losses = {library: [] for library in libraries}, {}
    for library in libraries:  # compile, load and start threads
        LIBRARIES[library](synthetic(20_000, 4, split.task, "categorical"), replace(work, rounds=1))
    for repeat in range(repeats):
        quickest = min(min(runs, default=0) for library, runs in times.items() if library != "hgb")
        for library in libraries:
            if repeat and library != "hgb" and min(times[library]) > OUTRUN * quickest:
                continue
            settle()
            began = time.perf_counter()
            predict = LIBRARIES[library](split, work)
            times[library].append(time.perf_counter() - began)
            if not repeat:
                losses[library] = split.loss(predict(split.X_test))
    seconds = {library: statistics.median(runs) for library, runs in times.items()}
    fastest = min((library for library in libraries if library != "hgb"), key=seconds.get)
    columns = [f"{seconds[library]:.3g} ({losses[library]:.4g})" for library in libraries]
    against = f"{losses['hgb'] / losses['lightgbm'] - 1:+.2%}" if "lightgbm" in losses else ""
    print(f"| {name} | {' | '.join(columns)} | {seconds[fastest] / seconds['hgb']:.1f}x | {against} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, nargs="*", default=range(len(CELLS)), help="positions in bench/grid.py")
    parser.add_argument("--data", help="a folder of real tables with a manifest.json")
    parser.add_argument("--peers", nargs="+", default=list(LIBRARIES)[1:], choices=list(LIBRARIES)[1:])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    libraries = ["hgb", *args.peers]
    print(f"| Seconds (test loss) | {' | '.join(libraries)} | Fastest peer ÷ hgb | Loss against LightGBM |")
    print("|---" * (len(libraries) + 3) + "|")
    for cell in (CELLS[position] for position in args.cells):
        compare(cell.name, cell.split(args.seed), cell.work, libraries, args.repeats)
    for name in real_names(args.data) if args.data else []:
        compare(name, real(args.data, name, args.seed), Work(), libraries, args.repeats)


if __name__ == "__main__":
    main()
