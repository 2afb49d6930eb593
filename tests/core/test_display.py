import numpy as np
import pandas as pd
import pytest

import workbench as wb
from tests.views.samples import HOSTILE, hostile_model, tags_and_text
from workbench.core import units


@pytest.mark.parametrize(
    ("column", "value", "text"),
    [
        ("latency_ms", 0.0123, "12.3 µs"),
        ("latency_ms", 2500.0, "2.5 s"),
        ("energy_pj", 1.25e9, "1.25 mJ"),
        ("energy_pj", 999.7, "1,000 pJ"),
        ("power_mw", 65800.0, "65.8 W"),
        ("used_local_memory_bytes", 65536, "64 KiB"),
        ("used_local_memory_bytes", 1000, "1,000 B"),
        ("throughput_samples_s", 2420.0, "2.42 k/s"),
        ("utilization", 0.056, "5.6 %"),
        ("snr_db", -3.21, "-3.21 dB"),
        ("cycles", np.int64(2141612), "2,141,612"),
        ("max_error", 2.5e-7, "2.5e-07"),
        ("area_mm2", None, "–"),
        ("area_mm2", np.nan, "–"),
        ("cycles", pd.NA, "–"),
        ("per_mm2", 625.0, "625"),
        ("pipelined", True, "True"),
    ],
)
def test_quantities_are_scaled_for_people(column, value, text):
    assert units.quantity(column, value) == text


def test_objects_show_their_numbers_and_keep_names_as_text():
    model, chip = hostile_model(), wb.load_hardware("isaac", core_count=4, name=HOSTILE)
    result = wb.evaluate(model, chip)
    study = wb.sweep(model, chip, {"core_count": [2, 4]}, progress=False)
    expected = [
        (model, f"{model.macs:,}"),
        (chip, "crossbars per core"),
        (result, units.quantity("energy_pj", result.metrics["energy_pj"])),
        (study, units.quantity("area_mm2", study.front["area_mm2"].iloc[0])),
    ]
    for thing, words in expected:
        tags, text = tags_and_text(thing._repr_html_())
        assert not tags & {"script", "img", "a"}
        assert HOSTILE in text and words in text


@pytest.mark.parametrize(
    ("size_bytes", "text"), [(1000, "1000 B"), (1025, "1025 B"), (3 << 19, "1.5 MiB"), (1 << 50, "1024 TiB")]
)
def test_a_size_in_a_field_reads_back_exactly(size_bytes, text):
    assert units.exact_size(size_bytes) == text and units.in_bytes(text) == str(size_bytes)


def test_a_shortfall_is_in_scaled_units_unless_those_would_look_equal():
    reason = "needs 2,048 input_buffer_bytes for the smallest tile of a; the chip has {:,}. Grow it"
    assert units.scaled_reason(reason.format(1024)) == (
        "needs 2 KiB of input buffer for the smallest tile of a; the chip has 1 KiB. Grow it"
    )
    assert units.scaled_reason(reason.format(2047)) == reason.format(2047)
    parts = "needs {} of memory ({} for weights, {} for the cache and {} to work in); a device has {}"
    exact = parts.format("7,168 bytes", "4,096", "2,048", "1,024", "6,144")
    assert units.scaled_reason(exact) == parts.format(*(f"{size} KiB" for size in (7, 4, 2, 1, 6)))
    assert units.in_bytes("32KiB:1 MB:2:log") == "32768:1000000:2:log"
