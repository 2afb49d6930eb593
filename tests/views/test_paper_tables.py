import pandas as pd
import pytest

import workbench as wb
from workbench.views import comparison_table, format_table, save_table


def cells(markdown):
    head, _, *rows = ([cell.strip() for cell in line[2:-2].split(" | ")] for line in markdown.splitlines())
    return [head, *rows]


@pytest.fixture(scope="module")
def study():
    space = {"array_size": [8, 16, 32]}
    return wb.sweep("lenet", "systolic-16", space, objectives=["latency_ms"], limits={"power_mw": 1e9}, progress=False)


def test_a_column_has_one_unit_and_three_digits():
    frame = pd.DataFrame(
        {
            "layer": ["a", "b", "c"],
            "energy_pj": [1_200_001.0, 45_678_901.0, None],
            "local_memory_bytes": [65536, 1536, 2**20],
            "macs": [1_234_567, 0, 12],
            "snr_db": [-3.14159, 9.9996, 1.234e-7],
            "area_mm2": None,
        }
    )
    assert cells(format_table(frame, "Markdown")) == [
        ["Layer", "Energy (µJ)", "Local memory (KiB)", "MACs", "SNR (dB)"],
        ["a", "1.20", "64", "1,234,567", "-3.14"],
        ["b", "45.7", "1.5", "0", "10.0"],
        ["c", "–", "1,024", "12", "1.23e-07"],
    ]
    lines = [
        " ".join(line.split()) for line in format_table(frame, columns=["layer", "energy_pj", "snr_db"]).split("\n")
    ]
    assert lines == [
        r"\begin{tabular}{lrr}",
        r"\toprule",
        r"Layer & Energy ($\mu$J) & SNR (dB) \\",
        r"\midrule",
        r"a & 1.20 & $-$3.14 \\",
        r"b & 45.7 & 10.0 \\",
        r"c & -- & 1.23$\times10^{-7}$ \\",
        r"\bottomrule",
        r"\end{tabular}",
        "",
    ]


def test_names_stay_text():
    frame = pd.DataFrame({"layer": ["[a]_b & 5%\n\\input{x} --$|<b>"]})
    latex = r"{[}a]\_b \& 5\% \textbackslash{}input\{x\} -{}-\$\textbar{}\textless{}b\textgreater{} \\"
    assert format_table(frame).splitlines()[4] == latex
    assert format_table(frame, "md").splitlines()[2] == r"| \[a\]\_b \& 5% \\input{x} --\$\|\<b\> |"


def test_a_sweep_is_its_front_with_the_columns_that_were_asked_about(study, tmp_path):
    head, row = cells(format_table(study, "markdown"))
    assert [name.split(" (")[0] for name in head] == ["Trial", "Array size", "Latency", "Power"]
    assert row[1] == str(study.results.sort_values("latency_ms")["array_size"].iloc[0])
    assert len(cells(format_table(study.results, "markdown"))) == 4
    for name in "front.tex", "front.MD":
        study.export(tmp_path / name)
        save_table(study.front, tmp_path / f"again-{name}")
        assert (tmp_path / name).read_text("utf-8") == (tmp_path / f"again-{name}").read_text("utf-8")


def test_results_have_a_row_for_each_quantity():
    results = {str(size): wb.evaluate("lenet", wb.load_hardware("systolic-16", array_rows=size)) for size in (8, 16)}
    rows = {name: values for name, *values in cells(format_table(comparison_table(results), "markdown"))}
    assert rows[""] == rows["Array rows"] == ["8", "16"] and "Array columns" not in rows
    assert ["Cycles", f"{results['8'].metrics['cycles']:,}"] in cells(format_table(results["8"], "markdown"))


def test_ratios_get_no_unit():
    table = pd.DataFrame({"field": ["core_count"], "latency_ms": [0.5], "halved_energy_pj": [2.0]})
    assert cells(format_table(table, "markdown")) == [
        ["Field", "Latency ratio, doubled", "Energy ratio, halved"],
        ["core_count", "0.5", "2"],
    ]


def test_bad_input_is_named(study, tmp_path):
    for call, words in (
        (lambda: format_table(study, "html"), "format"),
        (lambda: format_table(study, columns=["latency"]), "latency_ms"),
        (lambda: format_table(study, columns=[]), "one column"),
        (lambda: format_table([1, 2]), "DataFrame"),
        (lambda: save_table(study, tmp_path / "front.txt"), ".tex or .md"),
    ):
        with pytest.raises(wb.InputError, match=words):
            call()
    assert not list(tmp_path.iterdir())
