"""The errors on the page on trust, taken from the tables of the validation page."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import partial
from statistics import median

from benchmarks._tables import cell, rows, table

_HEADER = ("Figure", "Checked against", "Median", "Worst")


def _link(words: str, section: str) -> str:
    return f"[{words}](reference/validation.md#{section})"


def _number(text: str) -> float:
    """The last in a cell, which is the one left out of the fit where a cell has two."""
    return float(re.findall(r"\d[\d,]*\.?\d*", text)[-1].replace(",", ""))


def _numbers(name: str, column: int, start: str = "") -> list[float]:
    return [_number(row[column]) for row in rows(name)[1:] if row[column] and row[0].startswith(start)]


def _ratios(ratios: Sequence[float]) -> list[str]:
    worst = max(ratios, key=lambda ratio: max(ratio, 1 / ratio))
    return [f"ours ÷ chip {median(ratios):.2f}", f"{worst:.2f}"]


def crossbar() -> str:
    def macros(figure: str, row: str) -> list[str]:
        count, typical, worst = (cell("macro_calibration.errors", row, name) for name in ("Rows", "Median", "Worst"))
        against = _link(f"{count} operating points of fabricated macros", "fabricated-macros")
        return [figure, f"{against}, each chip left out", f"factor {typical}", f"{_number(worst):.2g}"]

    def times(name: str, row: str, figure: str = "Time") -> list[str]:
        return [cell(name, row, f"{figure}, median"), cell(name, row, f"{figure}, worst")]

    metis = partial(cell, "silicon.metis_networks", "`resnet50`")
    power = _number(metis("Our W")) / _number(metis("Published W"))
    designs = cell("estimate_error.random_designs", "All", "Designs")
    simulator = _link(f"Our simulator, on {designs} random designs", "estimate-against-simulation")
    cheap_db = [_numbers("accuracy_estimate.ranking", column) for column in (4, 5)]
    lines = [
        macros("`energy_pj` of the macros", "TOPS/W: All"),
        macros("`area_mm2` of the macros", "Area: All"),
        macros("Time of one multiplication", "One multiplication: All"),
        [
            "Efficiency, time and area of `macro()`",
            _link("The macros of HERMES and Metis, as their presets give them", "fabricated-macros"),
            *_ratios(_numbers("silicon.fabricated", 4)),
        ],
        [
            "`throughput_samples_s`",
            _link("Axelera's Metis, on three networks", "fabricated-macros") + ", not fitted",
            *_ratios(_numbers("silicon.metis_networks", 3)),
        ],
        ["`power_mw`", "The same, on one network", f"ours ÷ chip {power:.2f}", ""],
        [
            "`latency_ms` at `simulate`",
            _link("pimsim-nn, under its rules, on PIMCOMP's programs", "pimsim-nn"),
            *times("pimsim_agreement.pimcomp_programs", "PIMCOMP's, latency"),
        ],
        ["", "The same, on short random programs", *times("pimsim_agreement.cases", "Random pipelines, remixed")],
        ["`latency_ms` at `estimate`", simulator, *times("estimate_error.random_designs", "All")],
        ["`energy_pj` at `estimate`", "The same", *times("estimate_error.random_designs", "All", "Energy")],
        [
            "`latency_ms` of a long program, at `estimate`",
            "The same designs in throughput mode, without the shortcut that short programs take",
            *times("estimate_error.clocks_alone", "`physical` | `throughput`"),
        ],
        [
            "The cheap `snr_db`",
            _link("Our full simulation, on two small CNNs", "accuracy-estimate"),
            f"{min(cheap_db[0]):g} to {max(cheap_db[0]):g} dB",
            f"{max(cheap_db[1]):g} dB",
        ],
    ]
    return table(_HEADER, lines)


def rankings() -> str:
    doubled = partial(cell, "mapping_quality.promises", "More hardware")
    steps = max(_numbers("compiler_quality.more_hardware", 1) + _numbers("compiler_quality.more_hardware", 2))
    lines = [
        [
            _link(f"Twice or four times as much of something, in {doubled('Cases')} cases", "rankings"),
            doubled("Over 1.03"),
            f"{_number(doubled('Worst')) - 1:.0%}",
        ],
        [_link("A few cores or crossbars more", "rankings"), "", f"{steps:.0f}%"],
    ]
    return table(["More hardware", "Slower by over 3% in", "At worst, by"], lines)


def systolic() -> str:
    chips = _link("NVDLA in three sizes, and Eyeriss", "systolic-chips")
    more = partial(cell, "systolic_quality.promises", "More memory")
    simdit = max(_number(cell("simdit_agreement.counts", "Cycles |", end)) for end in ("Least", "Most"))
    lines = [
        ["`throughput_samples_s`", f"{chips}, not fitted", *_ratios(_numbers("systolic_silicon.chips", 3))],
        ["`area_mm2`", "The same, each design left out", *_ratios(_numbers("systolic_silicon.chips", 5))],
        ["`power_mw`, without DRAM", "The same", *_ratios(_numbers("systolic_silicon.chips", 7))],
        [
            "The array's `cycles`",
            _link("SCALE-Sim, with its conventions", "scale-sim"),
            f"{median(_numbers('scalesim_agreement.cycles', 2)):.2f}%",
            f"{max(_numbers('scalesim_agreement.cycles', 3)):.2f}%",
        ],
        ["`cycles` under `rules: simdit`", _link("SimDIT, with its tiles", "simdit"), "", f"{simdit}%"],
        [
            "Time with more hardware, over less",
            _link(f"Itself, in {more('Cases')} cases", "systolic-chips"),
            more("Median"),
            more("Worst"),
        ],
    ]
    return table(_HEADER, lines)


def cluster() -> str:
    def measured(figure: str, words: str, name: str, row: str) -> list[str]:
        count, *errors = (cell(f"inference_calibration.{name}", row, x) for x in ("Count", "Mean error", "Median"))
        worst = cell(f"inference_calibration.{name}", row, "Worst")
        return [figure, _link(words.format(count), "inference-on-gpus"), *errors, worst]

    (training,) = (row for row in rows("cluster_calibration.errors") if row[0] == "All three")
    rates = _link(f"{training[1]} published rates, each network left out", "cluster-measurements")
    lines = [
        measured("`latency_ms` in generation", "{} times of TensorRT-LLM, each series left out", "left_out", "Each s"),
        measured("", "{} of vLLM, not fitted", "errors", "vLLM"),
        measured("", "{} of FasterTransformer, not fitted", "errors", "FasterTransformer"),
        measured("`token_ms`", "{} of gpt-fast, not fitted", "errors", "gpt-fast"),
        measured("`power_mw` in generation", "{} readings under vLLM, each series left out", "power", "Each series"),
        ["`throughput_samples_s` in training", rates, training[4], training[6], training[5]],
    ]
    return table(["Figure", "Checked against", "Mean", "Median", "Worst"], lines)


def models() -> str:
    _, (_, tests, right, refused, wrong) = rows("onnx_agreement.node_tests")
    _, *exports = rows("real_models.exports")
    gaps = [_number(row[4]) / _number(row[3]) for row in exports]
    _, *decoders = rows("transformers_agreement.families")
    same = sum(len(set(row[1].split(" of "))) == 1 for row in decoders)
    flops = [abs(_number(row[3])) for row in rows("catamount_agreement.sequence_files")[1:]]
    lines = [
        [
            "A program's outputs",
            _link(f"{tests} of ONNX's own tests of operators", "onnx-and-onnxruntime"),
            f"{right} are right, {refused} are refused and {wrong} are wrong",
        ],
        [
            "",
            _link(f"onnxruntime, on {len(exports)} exports of pretrained models", "pretrained-models"),
            f"{sum(row[5].startswith('verifies') for row in exports)} verify",
        ],
        [
            "`macs`",
            "An independent count, on the same",
            f"{gaps.count(0)} are equal. The others are up to {max(gaps):.1%} lower, as we compute constants ahead",
        ],
        [
            "`flops` of a training step",
            _link(f"Catamount, on {len(flops)} of its own graphs of sequence models", "catamount"),
            f"Off by {median(flops):g}% at the median, and {max(flops):g}% at worst",
        ],
        [
            "A language model's tokens",
            _link(f"`transformers`, on {len(decoders)} variants of decoder", "decoders-and-transformers"),
            f"{same} give the same tokens",
        ],
    ]
    return table(["Figure", "Checked against", "Result"], lines)


def sweeps() -> str:
    _, *spaces = rows("search_quality.fronts")
    shares = [[float(share) for share in re.findall(r"[\d.]+", row[2])] for row in spaces]
    line = [
        "The default sampler's hypervolume",
        _link(f"The true front of {len(spaces)} spaces, with 3% of their designs tried", "search"),
        f"{median(typical for typical, _ in shares):.1f}%",
        f"{min(least for _, least in shares):.1f}%",
    ]
    return table(_HEADER, [line])


TABLES = (crossbar, rankings, systolic, cluster, models, sweeps)
