"""Compiles Numba's kernels in the background while JupyterLab starts. `python -m` runs one of the two jobs.

Whoever needs a kernel first compiles it and the others wait for it, so no work is done twice.
"""

import os
import subprocess
import sys
import threading


def start(job: str = "simulator") -> None:
    quiet = subprocess.DEVNULL  # whatever fails here fails again in the explorer, which says why
    subprocess.Popen([sys.executable, "-P", "-m", __spec__.name, job], stdin=quiet, stdout=quiet, stderr=quiet)


def _simulator() -> None:
    """The largest kernel, which an estimate needs last. If it is cached, so are the others, most likely."""
    import numpy as np

    from workbench.core import jit
    from workbench.crossbar.isa import INSTRUCTION
    from workbench.crossbar.timing import time_snippets
    from workbench.evaluation import as_crossbar

    snippet = as_crossbar("digital-cim").costs(), np.zeros(1, INSTRUCTION), np.arange(2), np.ones((1, 2), np.int64)
    (thread := threading.Thread(target=time_snippets, args=snippet)).start()
    while thread.is_alive() and not jit.progress():
        thread.join(0.05)
    if thread.is_alive():
        start("compiler")


def _compiler() -> None:
    from workbench.evaluation import evaluate

    evaluate("lenet", "digital-cim", fidelity="verify")
    evaluate("lenet", "systolic-16")
    evaluate("lenet", "edge-npu")


if __name__ == "__main__":
    os.nice(5)  # JupyterLab's start matters more
    {"simulator": _simulator, "compiler": _compiler}[sys.argv[1]]()
