import contextlib
import random
import warnings

import pytest

import workbench as wb

HEADER = "Layer name, IFMAP Height, IFMAP Width, Filter Height, Filter Width, Channels, Num Filter, Strides,\n"
CONVOLUTIONS = HEADER + "Conv1, 12, 10, 3, 3, 3, 1024, 1,\nDP2, 9, 9, 3, 3, 8, 1, 2,\nConv1, 8, 8, 3, 3, 4, 4, 2,\n"
# The last has 3.5 windows a side, which SCALE-Sim rounds up.
MACS = [10 * 8 * 27 * 1024, 4 * 4 * 9 * 8, 4 * 4 * 36 * 4]


def load(tmp_path, text, encoding="utf-8"):
    (path := tmp_path / "net.CSV").write_bytes(text.encode(encoding))
    return wb.load_model(path)


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace(",\n", "\r\n"),
        lambda text: text.replace(", ", ";").replace(",\n", ";;\r").replace("1024", "1.024").replace(";12;", ";12,0;"),
        lambda text: text.replace(", ", "\t").replace(",", ""),
        lambda text: "My net, v2,,\n,,,\n" + text.replace("\nDP2", "\n,,,,\n\nDP2").replace("1024", '"1,024"'),
        lambda text: text.removeprefix(HEADER),
        lambda text: text.replace(HEADER, "name,a,b,c,d,e,f,g\n"),
        lambda text: text.replace(HEADER, HEADER.upper()).replace(", 12,", ", 1.2E+01,"),
        lambda text: text.replace("Strides,", "Strides, Sparsity,").replace("1,\n", "1, 1:1,\n"),
    ],
)
def test_convolutions_as_people_save_them(tmp_path, saved):
    layers = load(tmp_path, saved(CONVOLUTIONS)).summary()
    assert list(layers["macs"]) == MACS and list(layers["layer"][:2]) == ["Conv1", "DP2"]


@pytest.mark.parametrize("text", ["Layer, M, N, K,\nfc, 8, 32, 16,\n", "K;Layer;M;N\n16;fc;8;32", "fc,8,32,16"])
def test_products_are_costed_on_every_kind(tmp_path, text):
    model = load(tmp_path, text)
    assert list(model.summary().iloc[0]) == ["fc", "MatMul", (1, 8, 32), 16 * 32, 8 * 32 * 16]
    assert model.with_batch(3).macs == 3 * model.macs and not model.has_weights
    assert {wb.evaluate(model, chip, mode="latency").status for chip in ("isaac", "edge-npu", "l40s")} == {"ok"}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no layers"),
        (HEADER, "no layers"),
        (HEADER + "a, 8, 8, 3, 3, 4, 4,\n", "line 2, Strides is missing"),
        (HEADER + "a, 8, 8, 3, x, 4, 4, 1\n", "Filter Width must be a whole number"),
        (HEADER + "a, 8, 8, 9, 3, 4, 4, 1\n", "larger than the input"),
        (HEADER + "a, 8, 8, 3, 3, 4, 1,024, 1\n", "no column|thousands"),
        ("Layer;M;N;K\nfc;8;1.000;4", "may be 1 or 1000"),
        ("Layer,M,N,K\nfc,8,1,024,4", "no column|thousands"),
        (HEADER + "a, 8, 8, 3, 3, 4, 1,280, 1\n", "comma had split"),
        ("fc,8,32,16\nLayer,M,N,K\nfc,8,32,16", "line 1 .* above the header"),
        ("Layer,M,N,K\nfc;8;32;16\nfc,8,32,16", "line 2, 'fc;8;32;16' has no sizes"),
        ("Layer,M,N,K\nfc,8,32,16\nfc2,", "line 3, 'fc2' has no sizes"),
        pytest.param("a\n" * 2**20, "more than 10,000 layers", id="long"),
        ("trial,latency\n0,3.5", "needs the columns"),
    ],
)
def test_a_topology_that_cannot_be_read_says_why(tmp_path, text, words):
    with pytest.raises(wb.InputError, match=words):
        load(tmp_path, text)


def test_sparsity_is_not_dropped_in_silence(tmp_path):
    with pytest.warns(wb.WorkbenchWarning, match="costed as dense"):
        load(tmp_path, "Layer, M, N, K, Sparsity,\nfc, 8, 32, 16, 2:4,\n")


def test_titles_and_comments_among_the_layers_are_passed_over_with_a_warning(tmp_path):
    text = CONVOLUTIONS.replace("Conv1, 12", "\nResNet 50,\nConv1, 12") + "# a note\n#old, 8, 8, 3, 3, 4, 4, 2,\n"
    with pytest.warns(wb.WorkbenchWarning, match="not costed: 3, 8[.]"):
        assert load(tmp_path, text).macs == sum(MACS)


def test_a_damaged_topology_loads_or_is_refused(tmp_path):
    rng, loaded = random.Random(0), 0
    for _ in range(300):
        text = list(CONVOLUTIONS)
        for _ in range(rng.randint(1, 6)):
            text[rng.randrange(len(text))] = rng.choice([*',;"\n\r\t\0-.:é', "", "9" * 12, "1e400", "nan"])
        with contextlib.suppress(wb.InputError), warnings.catch_warnings(action="ignore"):
            loaded += load(tmp_path, "".join(text), "cp1252").macs > 0
    assert 0 < loaded < 300
