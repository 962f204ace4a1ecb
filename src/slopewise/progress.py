"""A progress bar on standard error that appears only for long computations."""

import sys
import time
from collections.abc import Iterable, Iterator

lazy from rich.console import Console
lazy from rich.progress import track

# The time before a progress bar appears. For shorter computations it is not worth the cost of drawing.
PROGRESS_DELAY_SECONDS = 2.0


def is_interactive() -> bool:
    """Return whether standard error is a terminal or the process is a Jupyter kernel."""
    return (sys.stderr is not None and sys.stderr.isatty()) or "ipykernel" in sys.modules


def track_progress[T](items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """Yield `items`. In interactive use, show a progress bar once `PROGRESS_DELAY_SECONDS` have elapsed."""
    remaining = iter(items)
    deadline = time.monotonic() + PROGRESS_DELAY_SECONDS
    for completed, item in enumerate(remaining, start=1):
        yield item
        if time.monotonic() > deadline and is_interactive():
            console = Console(stderr=True)
            yield from track(remaining, description, total=total, completed=completed, console=console, transient=True)
