"""Time, memory, and the machine that they were measured on."""

from __future__ import annotations

import os
import platform
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

WORKBENCH = (sys.executable, "-m", "workbench")


def machine() -> str:
    info = Path("/proc/cpuinfo")
    models = re.findall(r"^model name\s*: (.+)", info.read_text("utf-8") if info.exists() else "", re.MULTILINE)
    processor = models[0] if models else platform.processor() or platform.machine()
    return f"{processor} with {os.cpu_count()} cores, {platform.system()}, Python {platform.python_version()}"


def cpu_s(work: Callable[[], object], repeats: int) -> float:
    """The median CPU time of `work`."""
    times_s = []
    for _ in range(repeats):
        start_s = time.process_time()
        work()
        times_s.append(time.process_time() - start_s)
    return statistics.median(times_s)


def command_cost(command: Sequence[str | Path]) -> tuple[float, float, str]:
    """A command's CPU seconds, peak memory in MiB and output.

    A child's peak memory starts at its parent's, so call this before loading anything large.
    """
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command[0]} failed:\n{output}")
    return usage.ru_utime + usage.ru_stime, mebibytes(usage.ru_maxrss), output


def mebibytes(max_rss: int) -> float:
    return max_rss / (2**20 if sys.platform == "darwin" else 2**10)
