"""Many small jobs on many cores."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from threading import Lock, Thread

import torch

MIN_JOBS = 6
MAX_THREADS = 8

_SETTING = Lock()


def settle() -> int:
    """How many of torch's threads this thread uses. Its first call takes the process's setting."""
    with _SETTING:
        return torch.get_num_threads()


def side_by_side[T, R](function: Callable[[T], R], jobs: Sequence[T]) -> list[R]:
    """`function` of each job, with one of torch's threads for each.

    Operations that fit into a core's cache are too short for torch to share out well.
    """
    threads = settle()
    # Only OpenMP has a setting for each thread. torch's own pool warns of any change.
    if threads == 1 or len(jobs) < MIN_JOBS or not torch.backends.openmp.is_available():
        return list(map(function, jobs))
    # The first job fills any caches, and raises what all of them would.
    first = function(jobs[0])
    pool = ThreadPoolExecutor(min(threads, MAX_THREADS), initializer=_alone)
    try:
        return [first, *pool.map(function, jobs[1:])]
    finally:
        pool.shutdown(cancel_futures=True)


def _alone() -> None:
    with _SETTING:
        # Asking first keeps torch from later applying the process's setting to this thread.
        usual = torch.get_num_threads()
        torch.set_num_threads(1)
        # The setting is per thread, but the last one made also becomes that of new threads.
        (other := Thread(target=torch.set_num_threads, args=[usual])).start()
        other.join()
