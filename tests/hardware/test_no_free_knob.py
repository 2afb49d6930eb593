"""A sweep finds whatever costs nothing. So every field is moved, and whatever it gains must have a price."""

import re
from pathlib import Path

import pytest

import workbench as wb

PAGE = (Path(__file__).parents[2] / "docs/cost-model.md").read_text(encoding="utf-8")
FREE = set(re.findall(r"`(\w+)`", PAGE.partition("<!-- free fields -->")[2].partition("<!-- end of list -->")[0]))
# The clock and the supply pay through the limit that they set each other.
BY_THE_CLOCK_LIMIT = {"clock_period_ns": 0.1, "supply_v": 0.4, "transistor_threshold": "high"}
CHIPS = {
    "edge-rram": {"core_count": 4},
    "analog-cim": {"core_count": 4},
    "digital-cim": {"core_count": 4},
    "systolic-16": {"link_model": "memory"},
    "edge-npu": {"core_count": 2, "array_size": 16, "shared_memory_bytes": 2**13},
}
CASES = [
    (preset, knob)
    for preset in CHIPS
    for knob in wb.load_hardware(preset)._used_knobs()
    if knob.name not in FREE and knob.group not in ("Figures", "Devices")
]


@pytest.fixture(scope="module")
def costs():
    net = wb.Builder("walk")
    x = net.conv(net.input((8, 12, 12)), 32, 3, padding=1, activation="relu")
    x = net.max_pool(net.conv(x, 32, 3, padding=1, activation="tanh"), 4)
    model = net.build(net.dense(net.flatten(x), 24, activation="softmax"))

    def of(chip):
        values = wb.evaluate(model, chip, snr=chip.kind == "crossbar").to_dict()
        values["noise"] = 10 ** (-(values["snr_db"] or 0) / 20)
        columns = ("latency_ms", "energy_pj", "area_mm2", "peak_power_mw", "noise")
        return [values[name] for name in columns] if values["status"] == "ok" else None

    return of


def is_better(one, other):
    """In something, and worse in nothing."""
    return all(a <= b * (1 + 1e-9) for a, b in zip(one, other, strict=True)) and one != pytest.approx(other, rel=0.005)


@pytest.mark.parametrize(("preset", "knob"), CASES, ids=lambda each: getattr(each, "name", each))
@pytest.mark.thorough
def test_no_end_of_a_field_wins_at_everything(costs, preset, knob):
    chip = wb.load_hardware(preset, **CHIPS[preset])
    if knob.name in BY_THE_CLOCK_LIMIT:
        fastest = chip.replace(clock_period_ns=chip._technology().shortest_period_ns)
        assert costs(fastest) and not costs(fastest.replace(**{knob.name: BY_THE_CLOCK_LIMIT[knob.name]}))
    elif knob.choices:
        found = [each for value in knob.choices if (each := costs(chip.replace(**{knob.name: value})))]
        assert not any(all(is_better(one, other) for other in found if other is not one) for one in found)
    else:
        # Less of a resource may be all gain to a small network. More of it must cost something.
        value = getattr(chip, knob.name) or knob.steps[2]
        less, more = (value, max(value // 4, 1)) if knob.unit in ("cycles", "steps") else (value, 2 * value)
        if knob.unit in ("cycles", "steps") and less == more:
            less = 4
        before, after = (costs(chip.replace(**{knob.name: min(each, knob.maximum)})) for each in (less, more))
        assert not is_better(after, before)


@pytest.mark.thorough
def test_the_list_of_free_fields_is_short_and_real():
    fields = {knob.name for preset in CHIPS for knob in wb.load_hardware(preset).knobs()}
    assert fields >= FREE and len(FREE) <= 11
