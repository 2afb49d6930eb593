"""Our presets beside what is published for the chips that they describe."""

import workbench as wb
from benchmarks._tables import table
from workbench.hardware import CrossbarHardware, load_hardware

# Peak GOPS/mm² and GOPS/W, and for ISAAC mm² and W: Shafiee et al., ISCA 2016, and Ankit et al., arXiv 1901.10351.
_ISAAC_MM2, _ISAAC_W = 85.4, 65.8
_PAPERS = (["ISAAC's paper", _ISAAC_MM2, _ISAAC_W, 479, 627.5], ["PUMA's paper", "", "", 577, 837])
# For one crossbar. The presets' files name the sources.
_FABRICATED = {"hermes": {"tops_per_w": 9.76, "multiply_ns": 133, "area_mm2": 0.64}, "metis": {"tops_per_w": 15}}
# Samples a second of the PCIe card with SDK 1.6: model-zoo.md in axelera-ai-hub/voyager-sdk, b37429f.
_METIS_SAMPLES_S = {"resnet18": 3904, "resnet50": 1946, "mobilenet_v2": 3670}
_METIS_W = {"resnet50": 7.07}  # of the whole chip, at 2,502 samples a second: ISSCC 2024


def presets() -> str:
    """The presets `isaac` and `puma` sum our [component models](../cost-model.md), and stand beside their papers
    (Shafiee et al., ISCA 2016; Ankit et al., arXiv 1901.10351). Many of the models' constants come from these two
    papers, so this checks the sums and is no independent test.

    Our `isaac` adds a vector unit, a front end and the DRAM's power. Our rates are lower, partly because its ADC needs
    a little longer than the paper's cycle to convert a crossbar's columns, and a product also pays for filling the
    pipeline.
    """
    rows: list[list[object]] = []
    for name in ("isaac", "puma"):
        chip = load_hardware(name)
        assert isinstance(chip, CrossbarHardware)
        costs = chip.costs()
        assert costs.area_mm2 is not None and costs.peak_power_mw is not None
        weights = chip.core_count * chip.crossbar_count * chip.crossbar_rows * costs.weights_per_row(chip.weight_bits)
        gops = 2 * weights / costs.multiply_ns(chip.activation_bits)
        area_mm2, watts = sum(costs.area_mm2.values()), costs.peak_power_mw / 1000
        totals = [f"{area_mm2:.1f}", f"{watts:.1f}"]
        if name == "isaac":
            totals = [f"{x:.1f} ({x / paper - 1:+.1%})" for x, paper in ((area_mm2, _ISAAC_MM2), (watts, _ISAAC_W))]
        rows.append([f"`{name}`", *totals, f"{gops / area_mm2:,.0f}", f"{gops / watts:,.0f}"])
        rows += [paper for paper in _PAPERS if paper[0].lower().startswith(name)]
    return table(["Design", "mm²", "Peak W", "Peak GOPS/mm²", "Peak GOPS/W"], rows)


def fabricated() -> str:
    """Two presets describe fabricated chips, with no figure stated or tuned. Their files name the sources. Metis is not
    among the chips of the fit, but the single-core predecessor of HERMES is.
    """
    rows = []
    for name, published in _FABRICATED.items():
        chip = load_hardware(name)
        assert isinstance(chip, CrossbarHardware)
        ours = chip.macro()
        rows += [
            [f"`{name}`", f"`{key}`", x, f"{ours[key]:.3g}", f"{ours[key] / x:.2f}"] for key, x in published.items()
        ]
    return table(["Preset", "Of `macro()`", "Published", "Ours", "Ours ÷ chip"], rows)


def metis_networks() -> str:
    """Whole networks run on `metis` in throughput mode at batch 4. The published rates are Axelera's, for its PCIe card
    with SDK 1.6 (axelera-ai-hub/voyager-sdk, b37429f). The published power is that of the whole chip at 2,502 samples a
    second (ISSCC 2024).

    Our power is far lower: the preset runs more slowly, and has neither the chip's second level of memory nor its clock
    tree. Its energy for a sample is closer to the chip's, but still too low.
    """
    rows = []
    for name, published in _METIS_SAMPLES_S.items():
        ours = wb.evaluate(wb.load_model(name, batch=4), "metis", mode="throughput").to_dict()
        rate, watts = ours["throughput_samples_s"], f"{ours['power_mw'] / 1000:.2f}"
        rows.append(
            [f"`{name}`", f"{published:,}", f"{rate:,.0f}", f"{rate / published:.2f}", _METIS_W.get(name, ""), watts]
        )
    return table(["Model", "Published samples/s", "Ours", "Ours ÷ chip", "Published W", "Our W"], rows)


TABLES = (presets, fabricated, metis_networks)
