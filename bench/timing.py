"""How every benchmark takes its times."""

import statistics
import time


def medians(jobs, repeats=5):
    """The median seconds of each function in a dict. Runs are interleaved, so that drift hits all alike."""
    times = {name: [] for name in jobs}
    for _ in range(repeats):
        for name, job in jobs.items():
            time.sleep(0.03)  # OpenMP threads spin for a while after their work
            began = time.perf_counter()
            job()
            times[name].append(time.perf_counter() - began)
    return {name: statistics.median(runs) for name, runs in times.items()}
