"""Independent tasks on threads. Results keep the order of the tasks, so they do not depend on the thread count."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context

import numpy as np

from slopewise.compiled import resolve_thread_count
from slopewise.progress import track_progress

# True inside a task, such as a fit within a bootstrap, which then starts no threads or progress bar of its own.
_is_nested = ContextVar("is_nested", default=False)


def track_top_level_progress[Item](items: Sequence[Item], description: str) -> Iterable[Item]:
    """Iterate over `items` with a delayed progress bar, unless called from within a task of `map_in_threads`."""
    return items if _is_nested.get() else track_progress(items, description, len(items))


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], n_jobs: int | None, description: str | None = None
) -> list[Result]:
    """Apply `function` to each item, and return the results in order.

    `n_jobs=None` uses as many threads as BLAS is allowed. A `description` enables the progress bar.
    """
    thread_count = 1 if _is_nested.get() else resolve_thread_count(n_jobs)
    nested_context = copy_context()
    nested_context.run(_is_nested.set, True)

    def run_in_nested_context(item: Item) -> Result:
        return nested_context.copy().run(function, item)

    executor = ThreadPoolExecutor(thread_count)
    try:
        results = executor.map(run_in_nested_context, items) if thread_count > 1 else map(run_in_nested_context, items)
        tracked_items = track_top_level_progress(items, description) if description else items
        return [next(results) for _ in tracked_items]
    finally:
        executor.shutdown(cancel_futures=True)


def compute_bootstrap_replicates[Result](
    statistic: Callable[[np.ndarray], Result],
    row_count: int,
    resample_count: int,
    seed: int,
    n_jobs: int | None,
    description: str,
) -> list[Result]:
    """Evaluate `statistic` on the row indices of each bootstrap resample.

    The indices are sorted, which keeps the resampled rows sorted by the response.
    """
    rng = np.random.default_rng(seed)
    resamples = [np.sort(rng.integers(row_count, size=row_count)) for _ in range(resample_count)]
    return map_in_threads(statistic, resamples, n_jobs, description)
