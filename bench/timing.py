"""How every benchmark takes its times."""

import statistics
import time


def settle():
    """Wait until no thread of this process is working. Some OpenMP threads spin for 0.2 s after a fit."""
    for _ in range(100):
        used = time.process_time()
        time.sleep(0.02)
        if time.process_time() - used < 0.002:
            return


def medians(jobs, repeats=5):
    """The median seconds of each function in a dict. Runs are interleaved, so that drift hits all alike."""
    times = {name: [] for name in jobs}
    for _ in range(repeats):
        for name, job in jobs.items():
            settle()
            began = time.perf_counter()
            job()
            times[name].append(time.perf_counter() - began)
    return {name: statistics.median(runs) for name, runs in times.items()}
