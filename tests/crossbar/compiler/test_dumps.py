"""`--dump`, and what docs/reference/stages.md says of its example."""

import json
from pathlib import Path

import pytest

import workbench as wb
from docs.generator import stages
from workbench import cli
from workbench.crossbar import compiler
from workbench.crossbar.compiler.limits import LIMITS
from workbench.evaluation import STAGES


@pytest.fixture
def command(capsys):
    def run(*words):
        with pytest.raises(SystemExit) as ending:
            cli.main(["compile", "lenet", "--hw", "isaac", *map(str, words)])
        return ending.value.code or 0, *capsys.readouterr()

    return run


def test_the_example_shows_what_the_page_says_of_it():
    lines = {stage: [line.split() for line in text.splitlines()] for stage, text in stages.dumps().items()}
    assert [line[2] for line in lines["lower"] if line[0].startswith("L")] == ["'conv':", "'dense':"]
    header, conv, _ = lines["map"]
    assert conv[1 + header.index("shifts")] == "2"
    streams = {line[0]: " ".join(line[2:]) for line in lines["route"] if line}
    assert streams["S4"] == "0 > 1 2 B1:r B8:w 1 send"
    assert [name for name, line in streams.items() if "mvmul" in line] == ["S1", "S5"]
    _, *firings, (_, latency_ns, _) = lines["schedule"]
    products_ns = [float(line[3]) - float(line[2]) for line in firings if line[0] in ("S1", "S5")]
    assert len(products_ns) == 3 and sum(products_ns) > 0.9 * float(latency_ns)


def test_each_folder_is_a_stage():
    assert {file.parent.name for file in Path(compiler.__file__).parent.glob("*/__init__.py")} == set(STAGES) - {
        "graph"
    }


@pytest.mark.parametrize("stage", STAGES)
def test_the_command_prints_the_stage_alone(command, stage):
    assert command("--dump", stage, "--mode", "throughput")[:2] == (
        0,
        wb.dump_stage("lenet", "isaac", stage, mode="throughput") + "\n",
    )


def test_a_dump_goes_with_json_and_with_a_program(command, tmp_path):
    status, out, _ = command("--dump", "emit", "--json", "--out", tmp_path)
    program = wb.load_program(tmp_path)
    assert status == 0
    assert json.loads(out)["dump"].startswith(program.listing(program.core_ids[0]))


def test_bad_requests_say_what_would_do(command):
    status, out, err = command("--dump", "routing")
    assert (status, out) == (2, "")
    assert ", ".join(STAGES) in err
    status, _, err = command()
    assert status == 2
    assert "--out" in err
    with pytest.raises(wb.InputError, match="Choose from"):
        wb.dump_stage("lenet", "isaac", "routing")


def test_a_design_that_does_not_fit_gives_its_reason(command, tmp_path):
    small = ("--set", "core_count=1", "--set", "crossbar_count=1")
    status, out, _ = command(*small, "--dump", "map")
    assert (status, out) == command(*small, "--out", tmp_path)[:2]
    assert status == 1
    assert "infeasible" in out


@pytest.mark.parametrize("stage", ["graph", "lower"])
def test_the_stages_before_the_mapping_print_for_a_chip_that_is_too_small(command, stage):
    status, out, _ = command("--set", "core_count=1", "--set", "crossbar_count=1", "--dump", stage)
    assert status == 1
    assert out.startswith(wb.dump_stage("lenet", "isaac", stage))
    assert "infeasible" in out


def test_the_timed_passes_are_the_released_ones():
    assert list(wb.compile("lenet", "isaac").pass_times_s) == ["lower", "map", "schedule", "emit"]


def test_each_limit_gives_advice_in_plain_words():
    assert all(advice.startswith(("Use ", "Evaluate ")) for _, advice in LIMITS.values())


@pytest.mark.parametrize("name", ["word_lm", "word2vec", "cifar10_cnn_concat", "vit_tiny"])
def test_every_kind_of_layer_prints(name):
    chip = wb.load_hardware("isaac", reload_weights=True)
    assert all(wb.dump_stage(name, chip, stage) for stage in ("lower", "map", "route"))
