"""The jobs run with their output discarded, so a fault in one would only show as a slow first start."""

import threading

import pytest

from workbench.cli import warm_up
from workbench.core import jit


@pytest.mark.parametrize("is_compiling", [False, True])
def test_the_simulators_job_runs_and_starts_the_other_only_while_it_compiles(is_compiling, monkeypatch):
    from workbench.crossbar import timing

    real, timed, started, release = timing.time_snippets, [], [], threading.Event()

    def time_snippets(*snippet):
        if is_compiling:
            release.wait(60)
        timed.append(real(*snippet))

    monkeypatch.setattr(timing, "time_snippets", time_snippets)
    monkeypatch.setattr(jit, "progress", lambda: (0, 1) if is_compiling else None)
    monkeypatch.setattr(warm_up, "start", started.append)
    before = set(threading.enumerate())
    warm_up._simulator()
    release.set()
    for thread in set(threading.enumerate()) - before:
        thread.join(120 if "time_snippets" in thread.name else 0)
    assert len(timed) == 1 and started == ["compiler"] * is_compiling
