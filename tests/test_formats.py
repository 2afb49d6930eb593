"""Every format that users write or keep, saved as people save it and with the slips that they make."""

import gzip
import io
import json
import re
import shutil
import warnings
import zipfile
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest
import yaml

import workbench as wb
from tests.systolic.test_simdit_files import HARDWARE
from workbench.cluster.strategy import read_strategy
from workbench.hardware import write_pimsim_config
from workbench.storage import documents
from workbench.storage.arrays import load_arrays, save_arrays

TESTS = Path(__file__).parent
pytestmark = pytest.mark.filterwarnings("error::workbench.core.errors.WorkbenchWarning")

# `write` fills a folder. Users edit `file` in it, and name `opened`. `read` gives what must not change.
Format = namedtuple("Format", "write file opened read")


def hardware(chip):
    return Format(lambda folder: chip().save(folder / "chip.yaml"), "chip.yaml", "chip.yaml", wb.load_hardware)


def write_pimsim(folder):
    table = [[0, 4.5, 15], [7, 0, 16], [1, 2, 0]]
    return write_pimsim_config(wb.load_hardware("pimcomp", core_count=2, network_table_ns=table), folder)


def write_simdit(folder):
    (folder / "chip.json").write_text(json.dumps(HARDWARE | {"technology_nm": 22}))


def write_spec(folder):
    conv = {
        "operation": "conv",
        "name": "first",
        "iterable_dimensions": {"OC": 8, "N": 2, "IC": 4, "KH": 3, "KW": 3, "OH": 6, "OW": 6},
        "operation_parameters": {"stride": 2, "groups": 2, "dilation": 2},
        "outputs": [{"unique_name": "x"}],
        "batch_dimension": "N",
    }
    document = {"mode": "training", "format_version": 1, "batch": 2, "program": [conv]}
    (folder / "spec.json").write_text(json.dumps(document))


def write_program(folder):
    program = wb.load_program(TESTS / "crossbar/stored/version-1")
    program.save(folder, binary=False)
    program.save(folder / "one.json")


def read_program(path):
    program = wb.load_program(path)
    arrays = [program.instructions, program.groups, program.starts, program.core_ids]
    facts = program.mode, program.batch, program.macs, program.layer_names, program.image and program.image.inputs
    return [array.tobytes() for array in arrays], facts


FORMATS = {
    "crossbar": hardware(lambda: wb.load_hardware("pimcomp", pimsim_run=RUN)),
    "systolic": hardware(lambda: wb.load_hardware("systolic-16")),
    "cluster": hardware(lambda: wb.load_hardware("dgx-a100")),
    "pimsim-configuration": Format(write_pimsim, "pimsim_config.json", "pimsim_config.json", wb.load_hardware),
    "pimsim-network": Format(write_pimsim, "pimsim_network.json", "pimsim_config.json", wb.load_hardware),
    "simdit-hardware": Format(write_simdit, "chip.json", "chip.json", wb.load_hardware),
    "simdit-spec": Format(write_spec, "spec.json", "spec.json", lambda path: wb.load_model(path).entries),
    "program-file": Format(write_program, "one.json", "one.json", read_program),
    "program-config": Format(write_program, "config.json", "", read_program),
    "program-core": Format(write_program, "core_1.json", "", read_program),
    "program-manifest": Format(write_program, "workbench.json", "", read_program),
}
RUN = {"mode": "latency", "sim_time_ms": 2, "latency_timeout_ms": 1000}
VERSIONS = {"crossbar": "format_version", "simdit-spec": "format_version", "program-manifest": "version"}


class Saved:
    def __init__(self, format, folder):
        format.write(folder)
        self.file, self.read = folder / format.file, lambda: format.read(f"~/{folder.name}/{format.opened}")
        self.text, self.is_json = self.file.read_text("utf-8"), self.file.suffix == ".json"
        self.document = json.loads(self.text) if self.is_json else yaml.load(self.text, yaml.CSafeLoader)

    def write(self, text):
        self.file.write_text(text, "utf-8")


@pytest.fixture
def saved(request, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (folder := tmp_path / "mes données").mkdir()
    return Saved(FORMATS[request.param], folder)


every_format = pytest.mark.parametrize("saved", FORMATS, indirect=True)


def spelt(value, keys=json.dumps, scalars=json.dumps):
    """As JSON, which is also YAML. `keys` and `scalars` give the text of each."""
    if isinstance(value, dict):
        return "{" + ",\n".join(f"{keys(key)}: {spelt(each, keys, scalars)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(spelt(each, keys, scalars) for each in value) + "]"
    return scalars(value)


def numbers(form):
    return lambda value: form(value) if type(value) in (int, float) else json.dumps(value)


def quoted(value):
    return json.dumps(json.dumps(value) if isinstance(value, int | float) else value)


SAVED_AS = {
    "byte-order mark and CRLF": lambda s: b"\xef\xbb\xbf" + s.text.replace("\n", "\r\n").encode() + b"\r\n\r\n",
    "gzip in two members": lambda s: gzip.compress(s.text[:9].encode()) + gzip.compress(s.text[9:].encode()),
    "128.0": lambda s: spelt(s.document, scalars=numbers(lambda n: repr(float(n)))).encode(),
    "1.28E+02": lambda s: spelt(s.document, scalars=numbers(lambda n: f"{n:.17E}")).encode(),
    "quoted numbers and booleans": lambda s: spelt(s.document, scalars=quoted).encode(),
    "keys in other case": lambda s: spelt(s.document, keys=lambda key: json.dumps(key.swapcase())).encode(),
}


@every_format
def test_a_file_as_people_save_it_gives_what_the_clean_one_does(saved):
    clean = saved.read()
    for how, content in SAVED_AS.items():
        saved.file.write_bytes(content(saved))
        assert saved.read() == clean, how


def places(value, path=(), seen=None):
    """The path of each key, at every depth. Of the keys that repeat along a list, the first."""
    seen = set() if seen is None else seen
    for key, each in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        kind = tuple(re.sub(r"\d+$", "", step) for step in (*path, key) if isinstance(step, str))
        if isinstance(key, str) and kind not in seen:
            seen.add(kind)
            yield (*path, key)
        yield from places(each, (*path, key), seen)


def with_key(document, path, keys):
    """The text of a document in which the key at `path` is replaced by `keys`, each with its value."""

    def marked(value, rest):
        if len(rest) == 1:
            others = {key: each for key, each in value.items() if key != rest[0]}
            return others | {f"{key}#{number}": value[rest[0]] for number, key in enumerate(keys)}
        copy = value.copy()
        copy[rest[0]] = marked(value[rest[0]], rest[1:])
        return copy

    return spelt(marked(document, path), keys=lambda key: json.dumps(key.partition("#")[0]))


@every_format
def test_a_duplicate_key_is_named_at_any_depth(saved):
    for path in places(saved.document):
        saved.write(with_key(saved.document, path, [path[-1]] * 2))
        with pytest.raises(wb.InputError, match=f"'{path[-1]}' is given twice"):
            saved.read()


@every_format
def test_a_misspelt_key_is_named_at_any_depth(saved):
    for path in places(saved.document):
        key = path[-1]
        if key == "INST_MEM_CAPACITY_BITS":  # It has no effect.
            continue
        saved.write(with_key(saved.document, path, [wrong := f"{key[0]}q{key[1:]}"]))
        with pytest.raises(wb.InputError, match=f"(?i){wrong}") as caught:
            saved.read()
        assert key.lstrip("-").isdigit() or re.search(rf"(?i)\b{key}\b", str(caught.value)), caught.value


@pytest.mark.parametrize(("saved", "key"), VERSIONS.items(), indirect=["saved"])
def test_a_file_of_a_later_release_says_so_whatever_else_it_holds(saved, key):
    saved.write(spelt({key: 9, "something_new": 1}))
    for core in saved.file.parent.glob("core_*"):
        core.unlink()
    with pytest.raises(wb.InputError, match=r"is 9, and this release reads up to \d. Upgrade"):
        saved.read()


@every_format
def test_a_file_that_is_no_such_document_gets_a_message(saved):
    for content in (b"", b"\xff\xd8\xff\xe0", b"[" * 100_000, b'{"a":' * 100_000, b"7", gzip.compress(b"{}")[:-9]):
        saved.file.write_bytes(content)
        with pytest.raises(wb.InputError):
            saved.read()


@every_format
def test_a_value_of_any_type_gives_a_result_or_a_message(saved):
    values = [None, [], {"a": 1}, "x", -1, True, 1e400, 10**30]
    for number, path in enumerate(places(saved.document)):
        document = inner = json.loads(json.dumps(saved.document))
        for step in path[:-1]:
            inner = inner[step]
        # Flat files have many keys of one sort, so each of those tries one value.
        for inner[path[-1]] in values if number < 25 else [values[number % len(values)]]:
            saved.write(json.dumps(document))
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                try:
                    saved.read()
                except wb.InputError as error:
                    assert len(str(error)) < 500


def test_a_sweeps_setup_as_an_editor_saves_it(tmp_path):
    shutil.copytree(TESTS / "search/stored/version-1", folder := tmp_path / "é 1")
    file, clean = folder / "sweep.json", wb.load_sweep(folder).results
    document = json.loads(file.read_bytes())
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    assert wb.load_sweep(folder).results.equals(clean)
    for text, message in (
        (with_key(document, ("space", "core_count"), ["core_count"] * 2), "'core_count' is given twice"),
        (with_key(document, ("limits",), ["limts"]), "'limts'. Did you mean 'limits'"),
        (spelt({"format_version": 4}), "is 4, and this release reads up to 3. Upgrade"),
    ):
        file.write_text(text)
        with pytest.raises(wb.InputError, match=message):
            wb.load_sweep(folder)


def test_a_strategy_as_people_save_it(tmp_path):
    (tmp_path / "clean").write_text("1\nfc1\n0\n2\n2 1\n2\n0 1\n")
    (tmp_path / "é 1").write_bytes(b"\xef\xbb\xbf1\r\n\r\nfc1\t0  2.0 2 1E0\r\n2 0 1")
    assert read_strategy(tmp_path / "é 1") == read_strategy(tmp_path / "clean")


def test_arrays_are_saved_where_they_are_loaded_from_and_a_duplicate_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    save_arrays("~/é 1/x", {"file": np.arange(3)})
    assert load_arrays("~/é 1/x")["file"].tolist() == [0, 1, 2]
    np.save(member := io.BytesIO(), np.zeros(1))
    with zipfile.ZipFile(tmp_path / "é 1/x", "a") as archive:
        archive.writestr("file", member.getvalue())
    with pytest.raises(wb.InputError, match="'file' is given twice"):
        load_arrays("~/é 1/x")


@pytest.mark.parametrize("load", [wb.load_hardware, wb.load_program, load_arrays])
def test_a_name_that_starts_with_a_tilde_is_a_file(load):
    with pytest.raises(wb.InputError, match="~no-such.json"):
        load("~no-such.json")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: &a [1, 1]\nb: [*a, *a]", r"line 2: the alias \*a"),
        ("a: " + "[" * 100 + "]" * 100, "64 levels deep"),
        ("kind: crossbar\n---\nkind: cluster", "2 documents"),
        ("kind: crossbar\ncore_count: 1,024", "without a comma"),
    ],
)
def test_yaml_that_would_grow_or_is_ambiguous_is_refused(tmp_path, text, message):
    (tmp_path / "chip.yaml").write_text(text)
    with pytest.raises(wb.InputError, match=message):
        wb.load_hardware(tmp_path / "chip.yaml")


def test_yaml_may_name_a_value_and_leave_others_empty(tmp_path):
    text = "---\npreset: isaac\nname: 7\ndescription:\nweight_bits: &w 8\nactivation_bits: *w\npimsim_run: null\n---\n"
    (tmp_path / "chip.yaml").write_text(text)
    expected = wb.load_hardware("isaac", name="7", description="", weight_bits=8, activation_bits=8)
    assert wb.load_hardware(tmp_path / "chip.yaml") == expected


def test_a_large_gzip_file_is_measured_before_it_is_held(tmp_path, monkeypatch):
    monkeypatch.setattr(documents, "_HELD_BYTES", 2**20)
    content = np.random.default_rng(0).integers(48, 50, 2**19, np.uint8).tobytes()
    (tmp_path / "x").write_bytes(gzip.compress(content, 1) * 11)
    assert documents.read_bytes(tmp_path / "x", 11 * 2**19, "") == content * 11
    for limit_mib, message in ((5, "holds more than the limit of 5 MiB. Do"), (3, r"unpacks to 5\.\d+ MiB, more")):
        with pytest.raises(wb.InputError, match=message):
            documents.read_bytes(tmp_path / "x", limit_mib * 2**20, "Do this.")
