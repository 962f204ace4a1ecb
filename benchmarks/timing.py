"""Time function calls. isolated_peers.py imports this module, so it must run on Python 3.14 with only NumPy."""

import time

import numpy as np

# The untimed warm-up call, which loads libraries and compiled code, uses at most this many rows.
MAX_WARM_UP_ROWS = 20_000


def measure_cpu_time(function, *args, **kwargs):
    """Call `function`, and return (CPU seconds, its result)."""
    start = time.process_time()
    result = function(*args, **kwargs)
    return time.process_time() - start, result


def measure_wall_time(function, *args, **kwargs):
    """Call `function`, and return (wall-clock seconds, its result)."""
    start = time.perf_counter()
    result = function(*args, **kwargs)
    return time.perf_counter() - start, result


def measure_median_time(function, samples, measure_time=measure_cpu_time):
    """Call `function(x, y)` on each sample after one warm-up call, and return (median seconds, list of results)."""
    x, y = samples[0]
    function(x[:MAX_WARM_UP_ROWS], y[:MAX_WARM_UP_ROWS])
    timings = [measure_time(function, x, y) for x, y in samples]
    return float(np.median([seconds for seconds, _ in timings])), [result for _, result in timings]
