import itertools
import json
import math

import pytest
from pytest import approx

import workbench as wb
from workbench.cli import main
from workbench.cluster.layers import workload_of
from workbench.cluster.placement import allows, place
from workbench.cluster.step import Simulator

EXAMPLE = "2\nconv1\n0\n4\n1 1 1 4\n4\n0 1 2 3\nfc1\n0\n2\n2 1\n2\n0 1\n"


@pytest.fixture(scope="module")
def small():
    net = wb.Builder("small")
    x = net.conv(net.input((3, 8, 8)), 4, 3, activation="relu", name="conv1")
    return net.build(net.dense(net.dense(net.flatten(x), 16, name="fc1"), 4, name="last layer")).with_batch(8)


def every_placement(layer, count):
    for degrees in itertools.product((1, 2, 4), repeat=len(layer.shape)):
        parts = math.prod(degrees)
        if parts <= count and degrees[0] <= layer.shape[0] and allows(layer, degrees):
            yield from (place(degrees, range(start, start + parts)) for start in range(0, count, parts))


@pytest.mark.parametrize(
    ("shape", "fields"),
    [
        ("dense", {"node_count": 2}),
        ("dense", {"node_count": 2, "accumulation_steps": 2, "device_link_gb_s": 0.01}),
        ("dense", {"launch_us": 3000, "local_memory_bytes": 2_500_000}),
        ("conv", {}),
    ],
)
def test_the_search_finds_what_enumeration_finds(ideal, dense, shape, fields):
    net = wb.Builder("tiny")
    x = net.conv(net.input((3, 32, 32)), 8, 3, activation="relu")
    model = dense(300, 800, 10, batch=8) if shape == "dense" else net.build(net.conv(x, 2, 5))
    chip = ideal.replace(**fields)
    simulator = Simulator(workload_of(model, chip.optimizer), chip)
    choices = [list(every_placement(layer, chip.device_count)) for layer in simulator.layers]
    steps = map(simulator.simulate, itertools.product(*choices))
    best_s = min(step.time_s for step in steps if step.memory_bytes.max() <= chip.local_memory_bytes)
    assert wb.evaluate(model, chip, strategy="search").metrics["latency_ms"] == approx(best_s * 1e3)


def test_the_search_passes_over_strategies_with_too_many_tasks(ideal, dense, monkeypatch):
    monkeypatch.setattr("workbench.cluster.step.MAX_TASKS", 2)
    model = dense(300, 800, 10, batch=8)
    data, found = (wb.evaluate(model, ideal, strategy=name).to_dict() for name in ("data", "search"))
    assert found["status"] == "ok" and found["latency_ms"] <= data["latency_ms"]
    assert "Use fewer accumulation_steps" in wb.evaluate(model, ideal.replace(accumulation_steps=2)).metrics["reason"]


def test_alexnet_gains_by_not_reducing_its_dense_layers(tmp_path):
    model = wb.load_model("alexnet", batch=256)
    chip = wb.load_hardware("dgx1-p100", node_count=4, devices_per_node=4)
    data, found = (wb.evaluate(model, chip, strategy=name) for name in ("data", "search"))
    assert found.metrics["throughput_samples_s"] >= 1.3 * data.metrics["throughput_samples_s"]
    assert found.layers["all_reduce_ms"].sum() < data.layers["all_reduce_ms"].sum() / 2
    assert found.layers.set_index("layer")["channel_parts"]["fc1"] > 1
    found.strategy.save(tmp_path / "found.txt")
    for again in tmp_path / "found.txt", found.strategy:
        assert wb.evaluate(model, chip, strategy=again).to_dict() == found.to_dict()
    for _, spans in found.timeline.groupby("core"):
        work = spans[~spans["activity"].isin(["transfer", "all-reduce"])]
        assert (work["start_ms"].to_numpy()[1:] >= work["end_ms"].to_numpy()[:-1] - 1e-9).all()


def test_a_search_is_repeatable_and_no_worse_than_data_parallelism(small):
    chip = wb.load_hardware("dgx1-v100", node_count=2, devices_per_node=3)
    first, second = (wb.evaluate(small, chip, strategy="search", seed=3) for _ in range(2))
    assert first.strategy == second.strategy
    assert first.metrics["latency_ms"] <= wb.evaluate(small, chip).metrics["latency_ms"]


def test_flexflow_s_dimensions_run_innermost_first(small, written, tmp_path):
    result = wb.evaluate(small, "dgx1-p100", strategy=written(EXAMPLE))
    parts = result.layers.set_index("layer")[["sample_parts", "channel_parts"]].apply(tuple, axis=1)
    assert [parts[name] for name in ("conv1", "conv1.relu", "fc1", "last layer")] == [(4, 1), (4, 1), (1, 2), (8, 1)]
    result.strategy.save(tmp_path / "out.txt")
    text = (tmp_path / "out.txt").read_text()
    assert "\nconv1\n0\n4\n1 1 1 4\n4\n0 1 2 3\n" in text and "\nfc1\n0\n2\n2 1\n2\n0 1\n" in text
    untidy = "\ufeff" + EXAMPLE.replace("\n", " \r\n\r\n").replace("2 \r\n\r\n0 1 \r\n", "0\t")
    for path in tmp_path / "out.txt", written(untidy):
        assert wb.evaluate(small, "dgx1-p100", strategy=path).to_dict() == result.to_dict()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "ends before the number of operators"),
        (EXAMPLE[:-3], "ends before a device id of fc1"),
        (EXAMPLE + "fc2", "line 14: 'fc2' follows the 2 operators"),
        (EXAMPLE.replace("fc1", "conv1"), "conv1 is given twice"),
        (EXAMPLE.replace("conv1", "covn1"), "Did you mean 'conv1'"),
        ("1 fc1 0 2 0 1 0", "a degree of fc1 must be"),
        ("1 fc1 0 2 2 2 2 0 1", "4 parts, and has 2 device ids"),
        ("1 fc1 0 2 2 1 2 0 8", "device 8, and the cluster has devices 0 to 7"),
        ("1 fc1 0 2 1 999999999 0", "a batch of 8"),
        ("1 conv1 0 4 1 1 8 1 0", "take at most 6 6 4 8"),
        ("1 flatten1 0 2 2 1 0", "take at most 1 8"),
        (b"\x0a\xff\x01", "not its protobuf"),
    ],
)
def test_a_bad_file_names_its_fault(small, written, text, words):
    with pytest.raises(wb.InputError, match=words):
        wb.evaluate(small, "dgx1-p100", strategy=written(text))


def test_other_refusals(small, written):
    assert "CPU" in wb.evaluate(small, "dgx1-p100", strategy=written("1 fc1 1 2 1 1 0")).metrics["reason"]
    with pytest.raises(wb.InputError, match="Did you mean 'search'"):
        wb.evaluate(small, "dgx1-p100", strategy="serach")


def test_the_command_writes_and_reads_a_strategy(tmp_path, capsys):
    rates, path = [], str(tmp_path / "s.txt")
    for options in ["--set", "pipeline_stages=2", "--save-strategy", path], ["--strategy", path]:
        with pytest.raises(SystemExit) as stop:
            main(["run", "lenet", "--hw", "dgx-a100", "--batch", "64", "--json", *options])
        assert stop.value.code == 0
        rates.append(json.loads(capsys.readouterr().out)["throughput_samples_s"])
    assert rates[0] == rates[1]
