"""Makes tables, and compares them with the pages or writes them there."""

from __future__ import annotations

import difflib
import importlib
import multiprocessing
import time
import traceback
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from benchmarks import _references, _tables
from benchmarks._measure import machine


def make(name: str) -> tuple[str, dict[str, Any]]:
    """A table, and what peers answered for it."""
    module, function = name.split(".")
    return getattr(importlib.import_module(f"benchmarks.{module}"), function)(), _references.answers


def _outcome(process: ProcessPoolExecutor, name: str, write: bool) -> str:
    try:
        text, answers = process.submit(make, name).result()
    except _references.Missing as missing:
        return f"not reproduced; it needs {missing}"
    except (Exception, SystemExit):  # one fault must not cost the other tables
        traceback.print_exc()
        return "FAILED"
    is_timed, before = dict(_tables.places())[name] == _tables.PERFORMANCE, _tables.read(name)
    if is_timed:
        text += f"\n\nBy `{name.partition('.')[0]}`, on {machine()}."
    print(text)
    if write:
        _tables.write(name, text)
        _references.record(answers)
    if text == before:
        return "as on the page"
    if write:
        return "written"
    if is_timed:
        return "measured"
    print("", *difflib.unified_diff(before.splitlines(), text.splitlines(), "page", "now", n=0, lineterm=""), sep="\n")
    return "DIFFERS from the page"


def run(names: Sequence[str], write: bool) -> int:
    """Prints the tables and a summary, and returns the exit status."""
    summary = []
    for module in dict.fromkeys(name.partition(".")[0] for name in names):
        # A process each, so that one benchmark's memory and warm caches do not count for the next.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            for name in (name for name in names if name.startswith(f"{module}.")):
                print(f"\n== {name} ==", flush=True)
                start_s = time.perf_counter()
                summary.append((name, _outcome(process, name, write), time.perf_counter() - start_s))
                print(f"\n({summary[-1][1]})", flush=True)
    print("\n== Summary ==")
    for name, outcome, seconds in summary:
        print(f"{name:36}{seconds:5.0f} s  {outcome}")
    missing = sum(outcome.startswith("not reproduced") for _, outcome, _ in summary)
    faults = sum(outcome.startswith(("FAILED", "DIFFERS")) for _, outcome, _ in summary)
    print(f"Of {len(summary)} tables, {missing} were not reproduced, and {faults} failed or differ from the pages.")
    for peer in _references.PEERS:
        if not _references.peer_path(peer):
            print(f"Without --{peer}, any figures of that peer are recorded ones.")
    return 1 if faults else 0
