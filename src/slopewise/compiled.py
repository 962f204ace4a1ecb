"""Numba compilation with a disk cache, and the thread counts of compiled code and BLAS."""

import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path
from threading import Lock
from types import SimpleNamespace
from typing import Any

import numba
from numba.core import event
lazy from joblib import effective_n_jobs
lazy from threadpoolctl import ThreadpoolController

from slopewise.errors import InputError
from slopewise.progress import is_interactive

_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    # Sums may be reassociated so that they vectorize. NaN and infinity keep their IEEE semantics.
    "fastmath": {"reassoc", "contract"},
    "no_cfunc_wrapper": True,
}
# The decorator for a function that only compiled code calls. It is cached as part of its callers.
_INNER_OPTIONS: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True}
compiled_inner: Any = numba.njit(**_INNER_OPTIONS)

# Captures the module name of each top-level import from this package, eager or lazy.
_IMPORT_PATTERN = re.compile(rb"^(?:lazy )?(?:from|import) (slopewise\.[\w.]+)", re.MULTILINE)

# While `lock` is held, BLAS has one thread and `original_thread_count` is its previous setting. Otherwise that is 0.
_serial_blas_state = SimpleNamespace(lock=Lock(), original_thread_count=0)


def compiled(function: Callable[..., Any]) -> Any:
    """Compile `function` on first use, and cache the machine code on disk.

    Numba invalidates its cache only when the function's source file changes, although constants and callees from other
    files are compiled in too. The cache is keyed by the function's name, so a checksum of those files is appended.
    """
    function.__qualname__ += f"_{_compute_module_checksum(function.__module__):08x}"
    try:
        return numba.njit(function, cache=True, **_OPTIONS)
    except RuntimeError:  # Numba found no writable cache directory
        return numba.njit(function, **_OPTIONS)


class _CompilationNotifier(event.Listener):
    """A listener that prints one notice, on a terminal or in a notebook, that compilation slows the first run."""

    has_notified = False

    def on_start(self, compile_event: Any) -> None:
        if self.has_notified:
            return
        module_name = compile_event.data["dispatcher"].py_func.__module__
        if module_name.startswith(__package__) and is_interactive():
            self.has_notified = True
            print("slopewise is compiling for this machine. It takes a few seconds, once.", file=sys.stderr)

    def on_end(self, compile_event: Any) -> None:
        pass


event.register("numba:compile", _CompilationNotifier())


@cache
def _compute_module_checksum(module_name: str) -> int:
    """Compute the CRC-32 of the source of a module and of all slopewise modules that it imports, transitively."""
    sources: dict[str, bytes] = {}
    pending = [module_name]
    while pending:
        name = pending.pop()
        if name not in sources:  # lazy imports may form cycles
            sources[name] = _read_module_source(name)
            pending += map(bytes.decode, _IMPORT_PATTERN.findall(sources[name]))
    return zlib.crc32(b"".join(sources.values()))


def _read_module_source(module_name: str) -> bytes:
    path = Path(__file__).parent.joinpath(*module_name.split(".")[1:])
    return (path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_bytes()


@cache
def _get_blas_controller() -> ThreadpoolController:
    # SciPy bundles a second BLAS, and threadpoolctl finds only the libraries that are loaded.
    import_module("scipy.linalg")
    return ThreadpoolController().select(user_api="blas")


def resolve_thread_count(n_jobs: int | None = None) -> int:
    """Convert `n_jobs` to a thread count by joblib's rules. None means the user's BLAS thread limit."""
    if n_jobs == 0:
        raise InputError("n_jobs is 0. Give a number of threads, or -1 for all.")
    if n_jobs is None:
        blas_thread_count = _serial_blas_state.original_thread_count or _get_blas_thread_count()
        if blas_thread_count:
            return blas_thread_count
    return int(effective_n_jobs(n_jobs or -1))


def _get_blas_thread_count() -> int:
    """Return the smallest BLAS thread limit, or 0 if threadpoolctl supports no loaded BLAS, such as Accelerate."""
    return min((pool.num_threads for pool in _get_blas_controller().lib_controllers), default=0)


@contextmanager
def limit_blas_to_one_thread() -> Iterator[None]:
    """Limit BLAS to one thread: more are slower on small matrices, and `map_reduce` has a thread pool of its own.

    The limit is process-wide. While one thread holds it, others do not set it, since they would later restore a 1.
    """
    if not _serial_blas_state.lock.acquire(blocking=False):
        yield
        return
    try:
        _serial_blas_state.original_thread_count = _get_blas_thread_count()
        with _get_blas_controller().limit(limits=1):
            yield
    finally:
        _serial_blas_state.original_thread_count = 0
        _serial_blas_state.lock.release()
