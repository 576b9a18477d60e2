"""Thread-based parallelism. Kernels release the GIL, so threads use all cores."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from itertools import chain, islice
from typing import Any

from tfpipe.core.resources import count_default_workers, count_usable_cores

_worker_count = ContextVar[int | None]("workers", default=None)
_is_pool_thread = ContextVar("is_pool_thread", default=False)


@contextlib.contextmanager
def use_workers(count: int | None) -> Iterator[None]:
    """Sets the default thread count inside the context. None means as many as the cores and the memory allow."""
    with _worker_count.set(count or count_default_workers()):
        yield


def map_ordered[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], workers: int | None = None, *, nested: int = 1
) -> Iterator[Result]:
    """Maps `function` over `items` on `workers` threads, in order, prefetching at most two items for each thread.

    A call from a pool thread uses `nested` threads instead. With one thread or one item, it runs in the calling thread.
    """
    workers = nested if _is_pool_thread.get() else workers or _worker_count.get() or count_usable_cores()
    items = iter(items)
    first_items = list(islice(items, min(workers, 2)))
    if len(first_items) < 2:
        yield from map(function, chain(first_items, items))
        return
    pool = ThreadPoolExecutor(workers, "tfpipe", initializer=_is_pool_thread.set, initargs=(True,))
    try:
        yield from pool.map(function, chain(first_items, items), buffersize=2 * workers)
    finally:
        pool.shutdown(cancel_futures=True)


def create_progress_bar(description: str, total: int | None, unit: str, *, show: bool = True) -> Any:
    """Returns a tqdm bar that appears after one second, if `show` is True and standard error is a terminal."""
    from tqdm import tqdm

    is_bytes = unit == "B"
    disable = None if show else True
    return tqdm(desc=description, total=total, unit=unit, unit_scale=is_bytes, delay=1, leave=False, disable=disable)
