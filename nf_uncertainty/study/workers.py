"""Where runs take place: in local processes, or on a Dask cluster.

Both yield each run as it ends, with its results, or with a text that says why it has none.
"""

import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections import deque
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import wait
from typing import Any

from tqdm import tqdm

from nf_uncertainty.errors import InputError

Results = Sequence[Mapping[str, float]]
Measure = Callable[..., Results]
Outcomes = Generator[tuple[tuple, Results | str]]

# The threads of a Dask worker share torch's random stream, so they must take turns.
_TURN = threading.Lock()


def cores() -> int:
    """How many cores this process may use."""
    return os.process_cpu_count() or 1


def on_cores(measure: Measure, runs: Sequence[tuple], jobs: int) -> Outcomes:
    """Run in `jobs` processes. A `ProcessPoolExecutor` would fail all runs when one dies."""
    context, waiting = multiprocessing.get_context("spawn"), deque(runs)
    workers: dict[Any, Any] = {}
    busy: dict[Any, tuple] = {}
    try:
        while waiting or busy:
            while len(workers) < min(jobs, len(waiting) + len(busy)):
                pipe, theirs = context.Pipe()
                with theirs:
                    (worker := context.Process(target=_serve, args=(measure, theirs))).start()
                    workers[pipe] = worker
            for pipe in workers:
                if waiting and pipe not in busy:
                    busy[pipe] = waiting.popleft()
                    # A dead worker shows when its answer is read.
                    with suppress(ConnectionError):
                        pipe.send(busy[pipe])
            answered: list[Any] = wait(list(busy))
            for pipe in answered:
                try:
                    outcome = pipe.recv()
                except EOFError, OSError:
                    outcome = f"its process died with exit code {_end(workers.pop(pipe))}"
                yield busy.pop(pipe), outcome
    finally:
        for worker in workers.values():
            _end(worker)


def on_cluster(measure: Measure, runs: Sequence[tuple], address: str) -> Outcomes:
    """Run on the workers of a Dask scheduler, which gives a lost worker's run to another."""
    try:
        from distributed import Client, as_completed
        from distributed.comm import get_address_host
    except ImportError:
        raise InputError("a cluster needs Dask: pip install 'nf-uncertainty[dask]'") from None
    try:
        # A client that was given a malformed address holds up the exit for a minute.
        get_address_host(address)
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {address}: {error}") from error
    with client:
        if not (threads := client.nthreads().values()):
            print("Waiting for the cluster's first worker.", file=sys.stderr)
        elif max(threads) > 1:
            print("A worker does one run at a time: start it with --nthreads 1.", file=sys.stderr)
        running = {
            client.submit(attempt, measure, run, pure=False, priority=-place): run
            for place, run in enumerate(runs)
        }
        for future in as_completed(running, loop=client.loop):
            try:
                outcome = future.result()
            except Exception as error:
                outcome = f"{type(error).__name__}: {error}"
            yield running.pop(future), outcome


def attempt(measure: Measure, run: tuple) -> Results | str:
    """Measure on one thread."""
    try:
        import torch

        with _TURN:
            torch.set_num_threads(1)
            return [dict(row) for row in measure(*run)]
    except InputError as error:
        return str(error)
    # Lightning answers SIGTERM with SystemExit.
    except Exception, SystemExit:
        return traceback.format_exc().rstrip()


def _serve(measure: Measure, pipe: Any) -> None:
    # Ctrl-C reaches the whole process group, and is the caller's to answer.
    signal.signal(signal.SIGINT, lambda *_: None)
    # Its own lock is a semaphore, which a killed process would leave behind with a warning.
    tqdm.set_lock(threading.RLock())
    threading.Thread(target=_die_with_caller, daemon=True).start()
    with suppress(EOFError, ConnectionError):
        while True:
            pipe.send(attempt(measure, pipe.recv()))


def _die_with_caller() -> None:
    if caller := multiprocessing.parent_process():
        caller.join()
        os._exit(1)


def _end(worker: Any) -> int:
    worker.kill()
    worker.join()
    return worker.exitcode
