import math
import re

import numpy as np
import pytest

import workbench as wb
from tests.search import analytic
from workbench.search.asking.formula import Formula

SMALL = {"core_count": [8, 16, 32], "crossbar_count": [8, 16]}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a + b * 2 - -1", 14),
        ("a // 2 + a % b + 2 ** b / 4", 6),
        ("max(a, b, 9) - MIN(a, b) + abs(-1) + ceil(a / b) + floor(a / b)", 12),
        ("sqrt(a + 2) + log2(8) + log10(100) + log(exp(1)) + round(2 * pi)", 15),
        ("1 if b < a <= 7 and not a == b else 2", 1),
        ("a in [1, 7] and b not in (1, 7) or false", 1),
        ("cell == 'SRAM' and unset == none and cell != None", 1),
        ("  a\r\n  + 1_000", 1007),
    ],
)
def test_a_formula_has_its_value_on_numbers_and_on_arrays(text, expected):
    values = {"a": 7, "b": 3, "cell": "sram", "unset": None}
    assert Formula(text, "it").number(values) == pytest.approx(expected)
    arrays = {
        name: np.array([value] * 2, object if name in ("cell", "unset") else float) for name, value in values.items()
    }
    assert Formula(text, "it").number(arrays) == pytest.approx([expected] * 2)


@pytest.mark.parametrize("text", ["1 / 0", "9 ** 9 ** 9 ** 9", "sqrt(-1)", "unset + 1", "(-8) ** 0.5", "1 / (1 / 0)"])
def test_what_has_no_value_is_nan_at_once(text):
    assert math.isnan(Formula(text, "it").number({"unset": None}))


@pytest.mark.parametrize(
    ("where", "column", "words"),
    [
        ("core_count * crosbar_count < 9", 14, "Did you mean 'crossbar_count'"),
        ("core_count = 8", 12, "Compare with =="),
        ("core_count ^ 2 < 9", 12, "power as **"),
        ("core_count < 1,024", 16, ""),
        ("core_count < 1,124", 15, "comma"),
        ("(core_count < 9", 1, "never closed"),
        ("core_count <", 13, "syntax"),
        ("'é' == 'é' and nope > 1", 16, "'nope' is unknown"),
        ("core_count ≤ 9", 12, "invalid character"),
        ("core_count * 2", 1, "no condition"),
        ("latency_ms < 5", 1, "use `limits`"),
        ("cell_type * 2 > 1", 1, "is text"),
        ("cell_type == 'rramm'", 14, "never 'rramm'"),
        ("cell_type == 3", 14, "text with a number"),
        ("core_count < 9 # why\n and false", 16, "no comments"),
        ("core_count.bit_length() > 1", 1, "only functions"),
        ("open('made', 'w') == 1", 1, "only functions"),
        ("[x for x in (1,)] == 1", 1, "not allowed"),
        ("-" * 900 + "1 > 0", 101, "deep"),
    ],
)
def test_a_bad_formula_is_refused_with_its_place(quick, tmp_path, monkeypatch, where, column, words):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(wb.InputError, match=rf"(?s)at column {column}: .*{re.escape(words)}") as caught:
        quick(where=where, out="out")
    assert str(caught.value).splitlines()[-1] == " " * (column + 1) + "^"
    assert not quick.chips and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"tied": {"adc_count": "dac_bits", "dac_bits": "adc_count"}}, "would follow itself"),
        ({"tied": {"core_count": "8"}}, "both varied and tied"),
        ({"tied": {"adc_cont": "8"}}, "Did you mean 'adc_count'"),
        ({"tied": {"adc_count": "core_count / 7"}}, "whole number.*tied to core_count / 7"),
        ({"derived": {"area_mm2": "1"}}, "another name"),
        ({"derived": {"core_count": "1"}}, "another name"),
        ({"derived": {"my cost": "1"}}, "letters, digits"),
        ({"derived": {"x": "y", "y": "x"}}, "would follow itself"),
        ({"derived": {"x": "tokens_s * 2"}}, "only in generation"),
        ({"derived": {"x": "matrix_unit_pj"}}, "not set on isaac"),
        ({"objectives": ["edp"]}, "name it in `derived`"),
    ],
)
def test_rules_that_cannot_hold_are_refused_before_any_trial(quick, options, words):
    with pytest.raises(wb.InputError, match=words):
        quick(space=SMALL, **options)
    assert not quick.chips


def test_derived_columns_are_objectives_limits_and_floors(quick):
    derived = {"worth": "1 / cost", "cost": "area_mm2 * 0.5 + core_count", "edp": "energy_pj * latency_ms"}
    study = quick(space=SMALL, derived=derived, objectives={"edp": "min", "worth": "max"}, floors={"cost": 16})
    rows = study.results
    assert list(rows["edp"]) == list(rows["energy_pj"] * rows["latency_ms"])
    assert list(rows["cost"]) == list(rows["area_mm2"] / 2 + rows["core_count"])
    within = rows[rows["cost"] >= 16]
    beaten = [((within["edp"] <= x.edp) & (within["cost"] <= x.cost)).sum() > 1 for x in within.itertuples()]
    assert set(study.front["trial"]) == set(within["trial"][~np.array(beaten)]) != set(rows["trial"])
    assert wb.views.plot_front(study).layout.xaxis.title.text.startswith("edp")


def test_a_column_that_can_be_negative_has_the_plain_mean(quick, lenet):
    derived = {"margin": "3 - latency_ms", "double": "2 * latency_ms"}
    study = quick([lenet, "cifar10_cnn"], space=SMALL, derived=derived, objectives={"margin": "max", "double": "min"})
    rows = study._trials.outcomes[0].rows
    one, other = (row["latency_ms"] for row in rows)
    assert study._setup.goals.values(rows) == pytest.approx([3 - (one + other) / 2, 2 * math.sqrt(one * other)])


def test_tied_fields_and_rules_are_stored_and_resume(quick, tmp_path):
    space = {"core_count": range(8, 41, 8), "crossbar_size": [32, 64, 128, 256]}
    rules = {"tied": {"vector_width": "adc_count * 4", "adc_count": "crossbar_rows // 32"}, "out": tmp_path}
    quick(space=space, where=["core_count * crossbar_size <= 2048", "adc_count > 1"], trials=3, **rules)
    study = wb.load_sweep(tmp_path).run(20, progress=False)
    rows = study.results
    points = [(8, 64), (16, 64), (24, 64), (32, 64), (8, 128), (16, 128), (8, 256)]
    assert sorted(zip(rows["core_count"], rows["crossbar_size"], strict=True)) == sorted(points)
    assert list(rows["vector_width"]) == list(rows["crossbar_size"] // 8) == [x.vector_width for x in quick.chips]
    assert study.design(4) == quick.chips[4]
    quick(space=space, where=["adc_count>1", "(core_count*crossbar_size) <= 2048"], **rules)
    with pytest.raises(wb.InputError, match="`where` was adc_count > 1 and .* is now adc_count > 2"):
        quick(space=space, where="adc_count > 2", **rules)
    with pytest.raises(wb.InputError, match="formula of adc_count was crossbar_rows // 32 and is now not set"):
        quick(space=space, out=tmp_path)


def test_a_tie_that_a_field_cannot_take_is_a_row_with_the_reason(quick):
    rows = quick(space={"core_count": [8, 64]}, tied={"adc_count": "core_count // 16"}).results
    assert list(rows["status"]) == ["error", "ok"]
    assert "not 0. It is tied to core_count // 16" in rows["reason"][0]


def test_formulas_travel_to_workers(quick):
    options = {"tied": {"adc_count": "core_count / 8"}, "derived": {"twice": "2 * adc_count"}, "space": SMALL}
    rows = quick(evaluate=analytic.evaluate, jobs=2, **options).results
    assert list(rows["twice"]) == list(rows["core_count"] / 4)
