"""Estimating, compiling and simulating for a crossbar chip, beside PIMCOMP and the last release."""

from __future__ import annotations

import os
import resource
import tempfile
from unittest import mock

import workbench as wb
from benchmarks._measure import WORKBENCH, command_cost, cpu_s, mebibytes
from benchmarks._release import RELEASE, estimate_cost, released_source
from benchmarks._tables import ROOT, table

# PIMCOMP-NN (2ed10c8, genetic mapping) and then pimsim-nn (f7446df), recorded on a busy two-core x86-64 machine.
PEER_CPU_S, PEER_MIB = 83.1, 6167
_COMMAND = (*WORKBENCH, "run", "lenet", "--hw", "isaac", "--fidelity", "verify")

_LARGE = {"core_count": 1024, "local_memory_bytes": 2**18}
_CASES: dict[str, tuple] = {
    f"ResNet-18 on neighbours of `{preset}`": ("resnet18", {}, preset, [{"core_count": n} for n in range(133, 144)])
    for preset in ("pimcomp", "isaac")
} | {
    "`bert_large`, 512 tokens": ("bert_large", {"dims": {"seq": 512}}, "isaac", [_LARGE | {"crossbar_count": 256}]),
    "`bert_large`, 512 tokens, 2,048 cores": ("bert_large", {"dims": {"seq": 512}}, "isaac", [{"core_count": 2048}]),
    "`gpt2`, 1,024 tokens": ("gpt2", {"dims": {"seq": 1024}}, "isaac", [_LARGE]),
}


def one_design() -> str:
    """This is ResNet-18 on variants of `pimcomp` that were not evaluated before, at the median. Memory is that of the
    whole process. PIMCOMP (commit 2ed10c8, genetic mapping) and pimsim-nn (f7446df) were timed once, on a busy two-core
    x86-64 machine, and writing and reading their JSON program is included.

    The last row is for 33 to 43 cores. Small networks, crowded chips and chips of many cores can take several times as
    long as the first: see also the worst move in the [explorer](#explorer).
    """
    command_cost(_COMMAND)  # Compiling in this process would count towards its peak memory.
    model, chip = wb.load_model("resnet18"), wb.load_hardware("pimcomp")
    wb.evaluate(wb.load_model("lenet"), chip, fidelity="simulate")
    wb.evaluate(model, chip)
    # No chip comes twice, so nothing that is cached for a chip helps.
    core_counts = iter([*range(133, 144), *range(145, 160)])

    def evaluate(fidelity: str) -> None:
        result = wb.evaluate(model, chip.replace(core_count=next(core_counts)), fidelity=fidelity)
        assert result.status == "ok", result.to_dict()["reason"]

    def row(title: str, seconds: float) -> list[str]:
        peak_mib = mebibytes(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
        return [title, f"{1e3 * seconds:.0f} ms", f"{round(PEER_CPU_S / seconds, -1):,.0f}", f"{peak_mib:,.0f}"]

    rows = [
        row("An estimate", cpu_s(lambda: evaluate("estimate"), repeats=19)),
        row("Compiling and simulating", cpu_s(lambda: evaluate("simulate"), repeats=7)),
        ["PIMCOMP and pimsim-nn, as recorded", f"{PEER_CPU_S:.0f} s", "1", f"{PEER_MIB:,}"],
    ]
    chip, core_counts = wb.load_hardware("digital-cim"), iter(range(32, 64))
    evaluate("estimate")
    rows.append(
        ["On `digital-cim`, an estimate", f"{1e3 * cpu_s(lambda: evaluate('estimate'), repeats=11):.0f} ms", "", ""]
    )
    return table(["", "CPU time", "Times as fast", "Peak MiB"], rows)


def beside_release() -> str:
    """ResNet-18 is the median of a sweep from 133 to 143 cores. A transformer is its first estimate, on `isaac` with
    1,024 cores and 256 KiB of local memory, and for `bert_large` 256 crossbars a core. The row with 2,048 cores changes
    nothing else of the preset. Memory is that of the whole process.
    """
    rows = []
    with released_source() as release:
        sources = (ROOT, release)
        for source in sources:  # Numba compiles now, and not while it is measured.
            for case in list(_CASES.values())[:2]:
                estimate_cost(source, case)
            estimate_cost(source, ("vit_tiny", {}, "isaac", [{}]))
        for title, case in _CASES.items():
            (ours_s, ours_mib), (old_s, old_mib) = (estimate_cost(source, case) for source in sources)
            times = (f"{1e3 * ours_s:,.0f}", f"{1e3 * old_s:,.0f}", f"{old_s / ours_s:.1f}")
            rows.append([title, *times, f"{ours_mib:,.0f}", f"{old_mib:,.0f}"])
    return table(["An estimate", "CPU ms", f"At {RELEASE}", "Times as fast", "Peak MiB", f"At {RELEASE}"], rows)


def first_run() -> str:
    """Numba compiles its kernels on first use, once for each installation. These times include the imports."""
    with tempfile.TemporaryDirectory() as empty, mock.patch.dict(os.environ, NUMBA_CACHE_DIR=empty):
        rows = [[title, f"{command_cost(_COMMAND)[0]:.1f}"] for title in ("The first run", "Later runs")]
    return table([f"`workbench {' '.join(_COMMAND[len(WORKBENCH) :])}`", "CPU s"], rows)


TABLES = (beside_release, one_design, first_run)
