"""Where trials run: in this process, in worker processes, or on a Dask cluster."""

from __future__ import annotations

import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from numbers import Real
from typing import Any, Protocol

from workbench.options import check_count
from workbench.result import InputError, WorkbenchError
from workbench.search.job import Job, Outcome
from workbench.search.space import Point

MAX_JOBS = 256
ATTEMPTS = 3  # a worker may be killed from outside, so only a trial that takes several with it is to blame
CONNECT_TIMEOUT_S = 30


class Workers(Protocol):
    width: int  # trials that run at once

    def submit(self, number: int, point: Point) -> None: ...

    def collect(self, timeout_s: float) -> tuple[int, Outcome] | None:
        """Some finished trial, or None if none finishes in time."""


@contextlib.contextmanager
def open_workers(
    job: Job, jobs: int, time_limit_s: float | None, client: Any, scheduler: str | None, isolate: bool
) -> Iterator[Workers]:
    """With `isolate`, even a single worker is a process of its own."""
    _check(jobs, time_limit_s, client, scheduler)
    with contextlib.ExitStack() as stack:
        if scheduler is not None:
            client = stack.enter_context(_connect(scheduler))
        if client is not None:
            yield stack.enter_context(contextlib.closing(_Cluster(job, time_limit_s, client)))
        elif isolate or jobs > 1 or time_limit_s is not None:
            yield stack.enter_context(contextlib.closing(_Local(job, time_limit_s, jobs)))
        else:
            yield _Here(job)


def _check(jobs: int, time_limit_s: float | None, client: Any, scheduler: str | None) -> None:
    check_count("jobs", jobs, 1)
    if jobs > MAX_JOBS:
        raise InputError(f"jobs is at most {MAX_JOBS}, not {jobs}. For more workers, use a Dask scheduler.")
    if client is not None and scheduler is not None:
        raise InputError("Give a Dask client or a scheduler's address, not both.")
    if time_limit_s is not None and not (isinstance(time_limit_s, Real) and 0 < time_limit_s < threading.TIMEOUT_MAX):
        raise InputError(f"The time limit must be a number of seconds above 0, not {time_limit_s!r}.")


class _Here:
    width = 1

    def __init__(self, job: Job) -> None:
        self._job = job

    def submit(self, number: int, point: Point) -> None:
        self._next = number, point

    def collect(self, timeout_s: float) -> tuple[int, Outcome] | None:
        number, point = self._next
        return number, self._job(point)


class _Futures:
    """Workers that answer through futures, the standard library's or Dask's."""

    def __init__(self) -> None:
        self._done: queue.SimpleQueue[int] = queue.SimpleQueue()
        self._pending: dict[int, tuple[Point, Any]] = {}

    def submit(self, number: int, point: Point) -> None:
        future = self._start(point)
        self._pending[number] = point, future
        future.add_done_callback(lambda _: self._done.put(number))

    def collect(self, timeout_s: float) -> tuple[int, Outcome] | None:
        try:
            number = self._done.get(timeout=timeout_s)
        except queue.Empty:
            return None
        return number, self._outcome(*self._pending.pop(number))

    def _start(self, point: Point) -> Any:
        raise NotImplementedError

    def _outcome(self, point: Point, future: Any) -> Outcome:
        return future.result()


class _Local(_Futures):
    def __init__(self, job: Job, time_limit_s: float | None, width: int) -> None:
        super().__init__()
        self.width = width
        self._isolated = Isolated(job, time_limit_s)
        self._threads = ThreadPoolExecutor(width)

    def _start(self, point: Point) -> Any:
        return self._threads.submit(self._isolated, point)

    def close(self) -> None:
        self._isolated.close()
        self._threads.shutdown(cancel_futures=True)


class _Cluster(_Futures):
    def __init__(self, job: Job, time_limit_s: float | None, client: Any) -> None:
        super().__init__()
        self._job = job
        self._client = client
        try:
            client.wait_for_workers(1, timeout=CONNECT_TIMEOUT_S)
        except TimeoutError:
            raise InputError("The Dask scheduler has no workers. Start some with `dask worker ADDRESS`.") from None
        self.width = max(sum(client.nthreads().values()), 1)
        # Dask cannot stop a running task, so a time limit needs a process below the worker.
        payload = pickle.dumps(job if time_limit_s is None else Isolated(job, time_limit_s))
        # As a task the models outlive the workers that hold them; scattered data would be lost with those.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            self._remote = client.submit(pickle.loads, payload, pure=False)

    def _start(self, point: Point) -> Any:
        return self._client.submit(_call, self._remote, tuple(point.items()), pure=False)

    def _outcome(self, point: Point, future: Any) -> Outcome:
        from distributed import KilledWorker

        try:
            with contextlib.suppress(KilledWorker):
                return future.result()
            # Dask blames every task that a dead worker held. A process of its own shows whether this one is at fault.
            return self._client.submit(_call_isolated, self._remote, tuple(point.items()), pure=False).result()
        except KilledWorker:
            return self._job.failed(point, "Every worker that ran this trial died, perhaps for lack of memory.")
        except Exception as error:
            message = f"The Dask cluster cannot run trials ({type(error).__name__}: {error}). Finished ones are kept."
            raise WorkbenchError(f"{message} Its workers need this version of workbench.") from error

    def close(self) -> None:
        with contextlib.suppress(Exception):  # the scheduler may be what failed
            self._client.cancel([self._remote, *(future for _, future in self._pending.values())])


def _call(job: Job, point: tuple[tuple[str, Any], ...]) -> Outcome:
    return job(dict(point))


def _call_isolated(job: Job | Isolated, point: tuple[tuple[str, Any], ...]) -> Outcome:
    return (job if isinstance(job, Isolated) else Isolated(job, None))(dict(point))


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise InputError("A scheduler needs Dask: pip install distributed") from None
    try:
        return Client(address, timeout=CONNECT_TIMEOUT_S / 3, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address}: {error}") from None


class Isolated:
    """Runs a job's trials in child processes, one for each calling thread, so that one can be ended alone.

    These are plain subprocesses: the standard pools and loky's fail every pending task when one worker dies, and
    cannot be started from a Dask worker, which is a daemon.
    """

    def __init__(self, job: Job, time_limit_s: float | None) -> None:
        self._job = job
        self._time_limit_s = time_limit_s
        self._lock = threading.Lock()
        self._children: dict[int, subprocess.Popen[bytes]] = {}
        self._closed = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Isolated, (self._job, self._time_limit_s)

    def __call__(self, point: Point) -> Outcome:
        for _ in range(ATTEMPTS):
            started, late = False, threading.Event()
            try:
                child = self._child()
                started = True
                return self._run(child, point, late)
            except (EOFError, BrokenPipeError, pickle.UnpicklingError):
                status = _end(self._children.pop(threading.get_ident()))
            if late.is_set():
                return self._job.failed(point, f"The trial ran past its time limit of {self._time_limit_s:g} s.")
        if not started:
            raise WorkbenchError(f"Worker processes end as they start, with status {status}.")
        cause = signal.strsignal(-status) if status < 0 else f"status {status}"
        hint = " Memory may be short." if cause and cause.startswith("Killed") else ""
        return self._job.failed(point, f"Its worker died {ATTEMPTS} times ({cause}).{hint}")

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for child in list(self._children.values()):
                child.kill()
                child.wait()

    def __del__(self) -> None:
        for child in self._children.values():
            _end(child)

    def _run(self, child: subprocess.Popen[bytes], point: Point, late: threading.Event) -> Outcome:
        if self._time_limit_s is None:
            return _exchange(child, point)

        def expire() -> None:
            late.set()
            child.kill()

        timer = threading.Timer(self._time_limit_s, expire)
        timer.start()
        try:
            return _exchange(child, point)
        finally:
            timer.cancel()

    def _child(self) -> subprocess.Popen[bytes]:
        with self._lock:
            if self._closed:
                raise WorkbenchError("The sweep has stopped.")
            if threading.get_ident() in self._children:
                return self._children[threading.get_ident()]
            threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
            child = self._children[threading.get_ident()] = subprocess.Popen(
                [sys.executable, "-P", "-m", "workbench.search.worker_process"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=threads | dict(os.environ) | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                start_new_session=True,  # Ctrl-C is for the driver
            )
        _exchange(child, (self._job, self._time_limit_s is not None))
        return child


def _exchange(child: subprocess.Popen[bytes], message: Any) -> Any:
    assert child.stdin and child.stdout
    pickle.dump(pickle.dumps(message), child.stdin)
    child.stdin.flush()
    answer = pickle.load(child.stdout)
    if isinstance(answer, Exception):
        raise answer
    return answer


def _end(child: subprocess.Popen[bytes]) -> int:
    with contextlib.suppress(BrokenPipeError), child:
        child.kill()
    return child.wait()
