"""Where trials run: in this process, in worker processes, or on a Dask cluster."""

from __future__ import annotations

import contextlib
import logging
import os
import pickle
import pkgutil
import queue
import signal
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any, NamedTuple, Protocol

from workbench.core.children import Child, ask_child, end_child, start_child
from workbench.core.errors import InputError, WorkbenchError, WorkbenchWarning
from workbench.core.options import check_count, check_positive
from workbench.search.job import Job, Outcome
from workbench.search.space import Point
from workbench.storage.keys import shown

# Limit: Local workers, `jobs`. Refused: Use a Dask scheduler.
MAX_JOBS = 256
ATTEMPTS = 3  # a worker may be killed from outside, so only a trial that takes several with it is to blame
CONNECT_TIMEOUT_S = 30
QUIET_S = 2  # without a finished trial, before a Dask scheduler is asked how it is


class Workers(Protocol):
    width: int  # trials that run at once

    def submit(self, number: int, point: Point) -> None: ...

    def collect(self, timeout_s: float) -> tuple[int, Outcome] | None:
        """Some finished trial, or None if none finishes in time."""


class Staffing(NamedTuple):
    jobs: int
    client: Any
    scheduler: str | None
    time_limit_s: float | None


@contextlib.contextmanager
def open_workers(job: Job, staffing: Staffing, isolate: bool) -> Iterator[Workers]:
    """With `isolate`, even a single worker is a process of its own."""
    jobs, client, scheduler, time_limit_s = staffing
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
    if not isinstance(scheduler, str | None):
        raise InputError(f"scheduler must be an address, such as 'tcp://HOST:8786', not {shown(scheduler)}.")
    if client is not None and not hasattr(client, "run_on_scheduler"):
        raise InputError(f"client must be a Dask client, not {shown(client)}. An address goes in `scheduler`.")
    if time_limit_s is not None:
        check_positive("The time limit, time_limit_s,", time_limit_s, "seconds", threading.TIMEOUT_MAX)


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

    def _watch(self, number: int, point: Point, future: Any) -> None:
        self._pending[number] = point, future
        future.add_done_callback(lambda _: self._done.put(number))

    def _finished(self, timeout_s: float) -> tuple[int, Point, Any] | None:
        try:
            number = self._done.get(timeout=timeout_s)
        except queue.Empty:
            return None
        return number, *self._pending.pop(number)


class _Local(_Futures):
    def __init__(self, job: Job, time_limit_s: float | None, width: int) -> None:
        super().__init__()
        self.width = width
        self._isolated = IsolatedJob(job, time_limit_s)
        self._threads = ThreadPoolExecutor(width)

    def submit(self, number: int, point: Point) -> None:
        self._watch(number, point, self._threads.submit(self._isolated, point))

    def collect(self, timeout_s: float) -> tuple[int, Outcome] | None:
        if not (finished := self._finished(timeout_s)):
            return None
        number, _, future = finished
        return number, future.result()

    def close(self) -> None:
        self._isolated.close()
        self._threads.shutdown(cancel_futures=True)


class _Cluster(_Futures):
    def __init__(self, job: Job, time_limit_s: float | None, client: Any) -> None:
        super().__init__()
        self._job = job
        self._client = client
        self._address = getattr(client.scheduler, "address", "")  # a client forgets it with its connection
        self._suspects: set[int] = set()
        self._heard_at_s = time.monotonic()
        self._is_waiting = self._is_lost = False
        if not self._thread_count():
            self._say_waiting()
            with self._explained(), contextlib.suppress(TimeoutError):
                client.wait_for_workers(1, timeout=CONNECT_TIMEOUT_S)
        self.width = self._thread_count()
        if not self.width:
            raise InputError("The Dask scheduler has no workers. Start some with `dask worker ADDRESS`.")
        # Dask cannot stop a running task, so a time limit needs a process below the worker.
        payload = pickle.dumps(job if time_limit_s is None else IsolatedJob(job, time_limit_s))
        # As a task the models outlive the workers that hold them; scattered data would be lost with those.
        with warnings.catch_warnings(), self._explained():
            warnings.filterwarnings("ignore", "Sending large graph")
            self._remote = client.submit(pickle.loads, payload, pure=False)

    def submit(self, number: int, point: Point) -> None:
        arguments = self._remote, tuple(point.items()), number in self._suspects
        with self._explained():
            self._watch(number, point, self._client.submit(_call, *arguments, pure=False))

    def collect(self, timeout_s: float) -> tuple[int, Outcome] | None:
        from distributed import KilledWorker

        if not (finished := self._finished(timeout_s)):
            self._look_in()
            return None
        number, point, future = finished
        self._heard_at_s, self._is_waiting = time.monotonic(), False
        with self._explained(), contextlib.suppress(KilledWorker):
            return number, future.result()
        if number in self._suspects:
            return number, self._job.failed(point, "Every worker that ran this trial died, perhaps for lack of memory.")
        # Dask blames every task that a dead worker held. A process of its own shows whether this one is at fault.
        self._suspects.add(number)
        self.submit(number, point)
        return None

    def close(self) -> None:
        if not self._is_lost:
            with contextlib.suppress(Exception):  # the scheduler may have gone since
                self._client.cancel([self._remote, *(future for _, future in self._pending.values())])

    def _look_in(self) -> None:
        """Dask itself waits in silence, for a worker and for a scheduler that hangs."""
        if time.monotonic() - self._heard_at_s > QUIET_S:
            if self._thread_count():
                self._is_waiting = False
            elif not self._is_waiting:
                self._say_waiting()
            self._heard_at_s = time.monotonic()

    def _say_waiting(self) -> None:
        self._is_waiting = True
        # With the time, since Python shows the same warning only once.
        message = f"Waiting for a worker: at {time.strftime('%X')} the Dask scheduler has none."
        warnings.warn(f"{message} Start one with `dask worker {self._address}`.", WorkbenchWarning, stacklevel=2)

    def _thread_count(self) -> int:
        try:
            threads = self._client.sync(self._client.scheduler.ncores, callback_timeout=CONNECT_TIMEOUT_S)
        except Exception as error:
            self._is_lost = True
            where = f" at {self._address}" if self._address else ""
            raise WorkbenchError(
                f"The Dask scheduler{where} does not answer: it has died, or the connection to it is closed. "
                "Finished trials are kept."
            ) from error
        return sum(threads.values())

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        """Dask's errors do not say which process is at fault, so ask the scheduler before blaming the workers."""
        try:
            yield
        except Exception as error:
            self._thread_count()
            try:
                # By name, since a function of ours could not even arrive.
                self._client.run_on_scheduler(pkgutil.resolve_name, f"{__name__}:MAX_JOBS")
            except Exception as theirs:
                raise WorkbenchError(
                    f"The Dask scheduler cannot import workbench ({type(theirs).__name__}: {theirs}). "
                    "Install this version there too, as on the workers."
                ) from error
            message = f"The Dask cluster cannot run trials ({type(error).__name__}: {error}). Finished ones are kept."
            if not isinstance(error, CancelledError | OSError):  # such as a restart, or a full disk
                message += " Its workers need this version of workbench."
            raise WorkbenchError(message) from error


def _call(job: Job | IsolatedJob, point: tuple[tuple[str, Any], ...], isolate: bool) -> Outcome:
    return (IsolatedJob(job, None) if isolate and isinstance(job, Job) else job)(dict(point))


@contextlib.contextmanager
def _connect(address: str) -> Iterator[Any]:
    try:
        from distributed import Client
    except ImportError:
        raise InputError("A scheduler needs Dask: pip install distributed") from None
    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_S / 3, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address}: {error}") from None
    try:
        yield client
    finally:
        # A client that is closed while it looks for a lost scheduler logs a traceback.
        log = logging.getLogger("distributed.client")
        was_disabled, log.disabled = log.disabled, True
        client.close()
        log.disabled = was_disabled


class IsolatedJob:
    """Runs a job's trials in child processes, one for each calling thread, so that one can be ended alone.

    These are plain subprocesses: the standard pools and loky's fail every pending task when one worker dies, and
    cannot be started from a Dask worker, which is a daemon.
    """

    def __init__(self, job: Job, time_limit_s: float | None) -> None:
        self._job = job
        self._time_limit_s = time_limit_s
        self._lock = threading.Lock()
        self._children: dict[int, Child] = {}
        self._closed = False

    def __reduce__(self) -> tuple[Any, ...]:
        return IsolatedJob, (self._job, self._time_limit_s)

    def __call__(self, point: Point) -> Outcome:
        for _ in range(ATTEMPTS):
            started, late = False, threading.Event()
            try:
                child = self._child()
                started = True
                return self._run(child, point, late)
            except (EOFError, BrokenPipeError, pickle.UnpicklingError):
                status = end_child(self._children.pop(threading.get_ident()))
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
            end_child(child)

    def _run(self, child: Child, point: Point, late: threading.Event) -> Outcome:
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

    def _child(self) -> Child:
        with self._lock:
            if self._closed:
                raise WorkbenchError("The sweep has stopped.")
            if threading.get_ident() in self._children:
                return self._children[threading.get_ident()]
            threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
            environment = threads | dict(os.environ) | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
            child = self._children[threading.get_ident()] = start_child(_Worker, environment)
        _exchange(child, (self._job, self._time_limit_s is not None))
        return child


def _exchange(child: Child, message: Any) -> Any:
    # Pickled twice, so that the worker can answer with the error if it cannot load the message.
    if isinstance(answer := ask_child(child, pickle.dumps(message)), Exception):
        raise answer
    return answer


class _Worker:
    """The child's side: it is sent a job and then points, and answers each of those with an outcome."""

    _job: Job | None = None

    def __call__(self, message: bytes) -> Outcome | Exception | None:
        try:
            if self._job:
                return self._job(pickle.loads(message))
            job, timed = pickle.loads(message)
            self._job = job
            return job.warm_up() if timed else None
        except Exception as error:
            return error
