import gzip
import json
from dataclasses import replace

import numpy as np
import pytest

from tests.crossbar.assembly import assemble, op, paper_chip, registers, runnable
from workbench.core.errors import InputError, WorkbenchError
from workbench.crossbar import functional, timing
from workbench.crossbar.formats import pimsim, text
from workbench.crossbar.isa import FUNCTIONS, OPERANDS
from workbench.crossbar.program import load_program
from workbench.hardware import load_hardware

LAYOUTS = [("program", True), ("program", False), ("program.json", True), ("program.json.gz", True)]


def random_program(seed):
    rng = np.random.default_rng(seed)
    ranges = {"core": (0, 3), "group": (0, 2), "mbiw": (1, 17), "imm": (-9, 999), "offset_value": (-9, 99)}
    ranges |= dict.fromkeys(("count", "depth", "columns", "kernel", "stride", "channels", "pixels"), (1, 256))
    ranges["by_rows"] = (0, 2)

    def instruction(opcode):
        operands = {name: int(rng.integers(*ranges.get(name, (0, 32)))) for name in OPERANDS[opcode]}
        if opcode in FUNCTIONS:
            operands["function"] = str(rng.choice(FUNCTIONS[opcode]))
        return op(opcode.name, **operands)

    opcodes = list(OPERANDS)
    lists = {core: [instruction(opcodes[n]) for n in rng.permutation(len(opcodes))] for core in range(3)}
    return assemble(lists, dict.fromkeys(range(3), [1, 2]))


def compiled():
    body = [
        *registers(r1=64),
        op("ld", rs1=30, size=2, offset_select=2, offset_value=100),
        op("mvmul", rd=1, mbiw=8),
        op("st", rd=30, rs1=1, size=2, offset_select=1, offset_value=200),
    ]
    lists = {0: body, 2: [op("lldi", len=8)]}
    return runnable(lists, 2, 2, blocks=[[[1, 2], [3, 4]]], mode="latency", hardware=load_hardware("pimcomp"))


def single_file(folder, instructions):
    document = {"config": {"core_cnt": 2, "array_group_map": {"core1": [1]}}, "core1": instructions}
    (folder / "p.json").write_text(json.dumps(document, indent=1))
    return folder / "p.json"


@pytest.mark.parametrize(("name", "binary"), LAYOUTS)
@pytest.mark.parametrize("seed", range(3))
def test_every_layout_keeps_every_instruction(tmp_path, name, binary, seed):
    program = random_program(seed)
    program.save(tmp_path / name, binary=binary)
    again = load_program(tmp_path / name)
    for field in ("core_ids", "starts", "instructions", "groups"):
        assert np.array_equal(getattr(again, field), getattr(program, field))
    assert again.extensions == ("vfunc", "vvfunc", "ldx", "wld", "vmmul", "vwmul", "vwmac", "mvmul with dbiw")


def test_the_binary_and_json_readers_agree_on_pimsims_own_files(shared):
    folder = shared / "pimsim-nn/cases/programs"
    binary, plain = load_program(folder / "random_4c_rob4_binary"), load_program(folder / "random_4c_rob4.json.gz")
    assert np.array_equal(binary.instructions, plain.instructions)


@pytest.mark.filterwarnings("ignore::workbench.core.errors.WorkbenchWarning")
@pytest.mark.parametrize(("name", "binary"), LAYOUTS)
def test_damaged_files_give_a_result_or_a_message(tmp_path, name, binary):
    rng, path, refused = np.random.default_rng(0), tmp_path / name, 0
    replace(compiled(), hardware=None).save(path, binary=binary)
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    for _ in range(300):
        file = files[rng.integers(len(files))]
        whole = file.read_bytes()
        at = rng.integers(len(whole))
        file.write_bytes(whole[:at] if rng.random() < 0.2 else whole[:at] + rng.bytes(1) + whole[at + 1 :])
        try:
            program = load_program(path)
            timing.simulate(program, paper_chip(rob_size=4))
            if program.image:
                functional.run(program, paper_chip(), [{"x": np.ones(2)}])
        except WorkbenchError:
            refused += 1
        file.write_bytes(whole)
    assert refused > 100


@pytest.mark.parametrize(
    ("instruction", "message"),
    [
        ({"op": "vvad"}, "unknown opcode 'vvad'. Did you mean 'vvadd'"),
        ({"op": "vsoftmax"}, "unknown opcode"),
        ({"rd": 1}, "needs an `op`, and has rd"),
        ({"op": "sldi", "rd": 32}, "rd is 32, out of the range 0 to 31"),
        ({"op": "sldi", "rd": 256}, "rd must be a whole number from 0 to 31, not 256"),
        ({"op": "lldi", "len": True}, "len must be"),
        ({"op": "sldi", "imm": 2**40}, "imm"),
        ({"op": "lldi", "len": -1}, "len is -1"),
        ({"op": "lldi", "len": 1.5}, "len"),
        ({"op": "mvmul", "mbiw": 8, "group": 1}, "no array group 1; this core has 1"),
        ({"op": "send", "core": 0}, "unmatched: core 0 is not part of the program"),
        ({"op": "vfunc", "function": "ex"}, "unknown function 'ex'"),
    ],
)
def test_a_bad_instruction_is_named(tmp_path, instruction, message):
    with pytest.raises(InputError, match=f"core 1, instruction 1.*{message}"):
        load_program(single_file(tmp_path, [{"op": "nop"}, instruction]))


def test_json_as_people_save_it(tmp_path):
    path = single_file(tmp_path, [{"op": "LLDI", "len": "8", "rd": 1.0, "note": [1]}])
    path.write_bytes(gzip.compress(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n")))
    with pytest.warns(UserWarning, match="no effect: note"):
        assert load_program(path).instructions.tolist() == [op("lldi", rd=1, len=8)]


@pytest.mark.filterwarnings("ignore::workbench.core.errors.WorkbenchWarning")
@pytest.mark.parametrize("note", [0, "},{", [{}, {}]])
def test_a_long_list_is_read_and_written_in_pieces(tmp_path, monkeypatch, note):
    for name, size in (("_PIECE_BYTES", 100), ("_PIECE_INSTRUCTIONS", 7), ("_MOST_REMEMBERED", 5)):
        monkeypatch.setattr(text, name, size)
    listed = [{"note": note, "op": "sldi", "imm": number % 40} for number in range(100)]
    load_program(single_file(tmp_path, listed)).save(tmp_path / "again.json")
    assert load_program(tmp_path / "again.json").instructions["a"].tolist() == [number % 40 for number in range(100)]
    with pytest.raises(InputError, match="core 1, instruction 100: Unknown key 'im'. Did you mean 'imm'"):
        load_program(single_file(tmp_path, [*listed, {"op": "sldi", "im": 1}]))


def test_json_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(pimsim, "MAX_JSON_BYTES", 1 << 20)
    (tmp_path / "p.gz").write_bytes(gzip.compress(b" " * (3 << 20)))
    with pytest.raises(InputError, match="limit of 1 MiB. Split"):
        load_program(tmp_path / "p.gz")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[: 12 + 2 * 20 + 5], "core 1, instruction 2: core_1.pim is truncated"),
        (lambda data: data[:32] + b"\x15" + data[33:], "core 1, instruction 1: unknown opcode 21"),
        (lambda data: b"JUNK" + data[4:], "core 1: core_1.pim is not a .pim file"),
    ],
)
def test_a_bad_pim_file_is_named(tmp_path, damage, message):
    random_program(0).save(tmp_path)
    (tmp_path / "core_1.pim").write_bytes(damage((tmp_path / "core_1.pim").read_bytes()))
    with pytest.raises(InputError, match=message):
        load_program(tmp_path)


def test_a_saved_program_runs_from_its_own_files_and_saves_the_same_again(tmp_path):
    compiled().save(tmp_path / "first")
    program = load_program(tmp_path / "first")
    assert functional.run(program, paper_chip(), [{"x": np.array([1, 10])}])[0]["y"].tolist() == [31, 42]
    assert (program.core_ids.tolist(), program.hardware, program.extensions) == ([0, 2], load_hardware("pimcomp"), ())
    program.save(tmp_path / "second")
    for file in (tmp_path / "first").iterdir():
        assert file.read_bytes() == (tmp_path / "second" / file.name).read_bytes()


def test_a_later_format_is_refused(tmp_path):
    random_program(0).save(tmp_path)
    (tmp_path / "workbench.json").write_text('{"version": 99}')
    with pytest.raises(InputError, match="version is 99.*Upgrade"):
        load_program(tmp_path)


def test_saving_again_removes_our_stale_files_and_no_others(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    random_program(0).save(tmp_path, binary=False, listing=True)
    assemble({0: [op("lldi")]}).save(tmp_path)
    names = {file.name for file in tmp_path.iterdir()}
    assert names == {"notes.txt", "config.json", "core_0.pim", "tables.npz", "workbench.json"}


@pytest.mark.parametrize("name", ["config.json", "core_7.pim", "weights.npy", "workbench.json"])
def test_a_users_file_is_never_replaced(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=name):
        compiled().save(tmp_path)
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {name: "mine"}


def test_the_listing_and_the_weight_map(tmp_path):
    program = replace(compiled(), layer_names=("=dense",))
    assert program.listing(0).splitlines()[1:5] == [
        "; layer '=dense'",
        "      0  sldi   r1, imm=64",
        "      1  ld     r0, r30, size=2, offset_select=2, offset_value=100",
        "      2  mvmul  r1, r0, group=0, mbiw=8, relu=0",
    ]
    assert program.weight_map()[["core", "group", "layer", "rows"]].values.tolist() == [[0, 0, "=dense", 2]]
    program.save(tmp_path, listing=True)
    assert (tmp_path / "listing_2.txt").read_text() == program.listing(2)
    assert "'=dense" in (tmp_path / "weight_map.csv").read_text()
