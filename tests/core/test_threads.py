import threading
from concurrent.futures import ThreadPoolExecutor

from tfpipe.core.threads import map_ordered


def run_in_pool(run_task):
    return next(map_ordered(lambda _: run_task(), range(2), 2))


def test_map_ordered_nested_call_uses_calling_thread():
    def run_task():
        return set(map_ordered(lambda _: threading.get_ident(), range(9), 4)) == {threading.get_ident()}

    assert run_in_pool(run_task)


def test_map_ordered_nested_threads_run_concurrently():
    def run_task():
        barrier = threading.Barrier(2, timeout=60)
        return list(map_ordered(lambda item: (barrier.wait(), item)[1], range(6), nested=2))

    assert run_in_pool(run_task) == list(range(6))


def test_map_ordered_ignores_calling_thread_name():
    barrier = threading.Barrier(2, timeout=10)  # Only two concurrent threads can pass it.
    with ThreadPoolExecutor(1, "tfpipe-user") as pool:
        results = pool.submit(lambda: list(map_ordered(lambda _: barrier.wait(), range(2), workers=2))).result()
    assert sorted(results) == [0, 1]
