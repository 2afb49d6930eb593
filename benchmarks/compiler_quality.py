"""Our programs are simulated on the preset `pimcomp`, where each passes `verify`. PIMCOMP's figures are recorded ones:
those of its best programs (commit 2ed10c8) in pimsim-nn.
"""

from __future__ import annotations

import functools
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import workbench as wb
from benchmarks._references import ask, program_digest, reference
from benchmarks._tables import table
from workbench.crossbar.peer import run_pimsim

# Latency in ms, samples a second and energy in mJ of PIMCOMP-NN's best programs (2ed10c8), as pimsim-nn (f7446df) ran
# them. ResNet-18's rate is that of one pass of the throughput program, which is above what a run of several counts.
PIMCOMP = {"resnet18": (24.4, 73, 7.59), "cifar_cnn": (2.13, 1000, 0.577)}
SCANS = (("core_count", range(48, 257, 4)), ("core_count", range(48, 257, 2)), ("crossbar_count", range(24, 257, 8)))


def _run(model: wb.Model, chip: Any, **options: Any) -> dict[str, Any]:
    return wb.evaluate(model, chip, **options).to_dict()


def _models() -> dict[str, wb.Model]:
    """Those of PIMCOMP's baseline, by its names for them."""
    cifar_cnn = reference("pimcomp/models/cifar_cnn.onnx")
    return {"resnet18": wb.load_model("resnet18"), "cifar_cnn": wb.load_model(cifar_cnn)}


def _programs(name: str, model: wb.Model) -> str:
    rows = []
    for mapping, mode in ("latency", "latency"), ("throughput", "throughput"), ("energy", "latency"):
        row = _run(model, "pimcomp", fidelity="verify", mode=mode, mapping=mapping)
        assert row["status"] == "ok", row["reason"]
        rate = f"{row['throughput_samples_s']:,.0f}" if mode == "throughput" else ""
        rows.append([f"Ours, `{mapping}`", f"{row['latency_ms']:#.3g}", rate, f"{row['energy_pj'] / 1e9:#.3g}"])
    latency_ms, samples_s, energy_mj = PIMCOMP[name]
    rows += [["PIMCOMP, latency", latency_ms, "", energy_mj], ["PIMCOMP, throughput", "", f"{samples_s:,}", ""]]
    return table([f"`{name}`, by mapping", "Latency, ms", "Samples/s", "Energy, mJ"], rows)


def resnet18() -> str:
    """ResNet-18 is compiled with each of our three mappings.

    Our energy is higher than PIMCOMP's figure because we count every crossbar. PIMCOMP maps as if a cell held a whole
    weight, where this chip needs four, and is charged for only part of the crossbars that fire. Its throughput programs
    also leave out pooling and residual additions.
    """
    return _programs("resnet18", wb.load_model("resnet18"))


def cifar_cnn() -> str:
    """`cifar_cnn` is a small CNN that both compilers take."""
    return _programs("cifar_cnn", _models()["cifar_cnn"])


def _in_both_simulators(name: str, model: wb.Model) -> list[str]:
    with tempfile.TemporaryDirectory() as scratch:
        folder, config = Path(scratch), Path(scratch, "pimsim_config.json")
        wb.compile(model, "pimcomp").save(folder)
        ours = wb.simulate(folder, config).to_dict()
        theirs = ask(
            "pimsim",
            f"our {name}",
            lambda binary: run_pimsim(str(binary), folder, config, 1200),
            program_digest(folder),
        )
    differences = (f"{ours[column] / theirs[column] - 1:+z.2%}" for column in ("latency_ms", "energy_pj"))
    return [f"`{name}`", f"{theirs['latency_ms']:#.4g}", *differences]


def in_pimsim() -> str:
    """Our `latency` programs are also exported, and run by pimsim-nn itself."""
    rows = [_in_both_simulators(name, model) for name, model in _models().items()]
    return table(["Model", "Latency in pimsim-nn, ms", "Our simulator's latency", "Our simulator's energy"], rows)


def more_hardware() -> str:
    """Small steps are harder, since they gain less than the search's noise. This is the most that any variant of
    `pimcomp` is slower than a smaller one, by the estimate.
    """
    models = _models()

    @functools.cache
    def latency_ms(name: str, field: str, value: int) -> float:
        return _run(models[name], wb.load_hardware("pimcomp", **{field: value}))["latency_ms"]

    rows = []
    for field, values in SCANS:
        scans_ms = ([latency_ms(name, field, value) for value in values] for name in models)
        losses = (f"{max(each / np.minimum.accumulate(each)) - 1:.1%}" for each in scans_ms)
        rows.append([f"`{field}`, {values[0]} to {values[-1]} in steps of {values.step}", *losses])
    return table(["Along", *(f"`{name}`" for name in models)], rows)


TABLES = (resnet18, cifar_cnn, in_pimsim, more_hardware)
