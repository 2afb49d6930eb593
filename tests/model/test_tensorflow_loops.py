import random
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest

import workbench as wb
from tests.model.tensorflow_files import Meta

GENERATOR = np.random.default_rng(0)
FEATURES, WIDTH = 3, 4
KERNELS = GENERATOR.normal(size=(2, FEATURES + WIDTH, 4 * WIDTH)).astype("f")
SQUARE = GENERATOR.normal(size=(WIDTH, WIDTH)).astype("f")


def dynamic_rnn(g, name, x, lengths, kernel):
    """A `BasicLSTMCell` over (steps, batch, features), with dropout on its input."""
    steps, zeros = g.length(x), g.op("Fill", g.op("Pack", g.length(x, 1), WIDTH), 0.0)
    given, made = g.op("TensorArrayV3", steps), g.op("TensorArrayV3", steps)
    filled = g.op("TensorArrayScatterV3", given, g.op("Range", 0, g.length(x), 1), x, f"{given}:1")
    bound = g.op("Minimum", steps, g.op("Maximum", 1, g.op("Max", lengths, [0])))

    def step(time, flow, cell, hidden):
        row = g.op("TensorArrayReadV3", g.enter(given), time, g.enter(filled))
        mask = g.op("Floor", g.op("Add", 0.5, g.op("RandomUniform", g.op("Shape", row))))
        both = g.op("ConcatV2", g.op("Mul", g.op("RealDiv", row, 0.5), mask), hidden, 1)
        gates = g.op("Split", 1, g.op("MatMul", both, g.enter(kernel)), num_split=4)
        opened, kept, shown = (g.op("Sigmoid", f"{gates}:{at}") for at in (0, 2, 3))
        memory = g.op("Add", g.op("Mul", cell, kept), g.op("Mul", opened, g.op("Tanh", f"{gates}:1")))
        output, ended = g.op("Mul", g.op("Tanh", memory), shown), g.op("GreaterEqual", time, g.enter(lengths))
        pairs = (g.enter(zeros), output), (cell, memory), (hidden, output)
        output, *states = (g.matrix(g.op("Select", ended, *pair)) for pair in pairs)
        return g.op("Add", time, 1), g.op("TensorArrayWriteV3", g.enter(made), time, output, flow), *states

    ends = g.loop(name, lambda time, *_: g.op("Less", time, g.enter(bound)), step, 0, f"{made}:1", zeros, zeros)
    return g.stack(made, ends[1])


def bidirectional(time_major=True):
    g = Meta()
    x = g.node("x", "Placeholder", shape=(-1, -1, FEATURES), dtype=1)
    x = x if time_major else g.op("Transpose", x, g.op("ConcatV2", [1, 0], g.op("Range", 2, 3, 1), 0))
    lengths = g.node("lengths", "Placeholder", shape=(-1,), dtype=3)
    forward = dynamic_rnn(g, "fw", x, lengths, KERNELS[0])
    backward = dynamic_rnn(g, "bw", g.op("ReverseSequence", x, lengths, seq_dim=0, batch_dim=1), lengths, KERNELS[1])
    g.node(
        "y", "ConcatV2", forward, g.op("ReverseSequence", backward, lengths, seq_dim=0, batch_dim=1), g.constant("2", 2)
    )
    loss = g.op("SparseSoftmaxCrossEntropyWithLogits", "y", g.node("labels", "Placeholder", shape=(-1, -1), dtype=3))
    g.proto.collection_def["train_op"].node_list.value.append(loss)
    return g


def lstm(rows, kernel):
    cell, outputs = np.zeros(WIDTH), [np.zeros(WIDTH)]
    for row in rows:
        gates = (np.concatenate([row, outputs[-1]]) @ kernel).reshape(4, WIDTH)
        opened, _, kept, shown = 1 / (1 + np.exp(-gates))
        cell = cell * kept + opened * np.tanh(gates[1])
        outputs.append(np.tanh(cell) * shown)
    return np.array(outputs[1:])


@pytest.mark.parametrize("time_major", [True, False])
def test_a_bidirectional_rnn_computes_each_sequence_at_its_own_length(tmp_path, time_major):
    model = wb.load_model(bidirectional(time_major).save(tmp_path / "rnn.meta"), dims={"seq": 5}, batch=2)
    x, lengths, expected = GENERATOR.normal(size=(5, 2, FEATURES)).astype("f"), [5, 3], np.zeros((5, 2, 2 * WIDTH))
    for sample, length in enumerate(lengths):
        rows = x[:length, sample]
        expected[:length, sample] = np.hstack([lstm(rows, KERNELS[0]), lstm(rows[::-1], KERNELS[1])[::-1]])
    found = model.reference({"x": x if time_major else x.swapaxes(0, 1), "lengths": np.array(lengths, "i")})
    np.testing.assert_allclose(found["y"], expected, atol=1e-5)
    assert model.macs == 5 * 2 * KERNELS.size


def repeated(condition, step=lambda g, time, x: x):
    """x = tanh(x @ SQUARE), for as long as a condition on the count and on x holds."""
    g = Meta()

    def body(time, x):
        return g.op("Add", time, 2), step(g, time, g.op("Tanh", g.op("MatMul", x, g.enter(SQUARE))))

    g.loop("while", lambda *both: condition(g, *both), body, 1, g.node("x", "Placeholder", shape=(-1, WIDTH), dtype=1))
    return g


def halved_late(g, time, x):
    switch = g.op("Switch", x, g.op("Greater", time, 3))
    return g.op("Merge", g.op("Mul", f"{switch}:1", 0.5), switch)


def nested(g, time, x):
    body = lambda count, y: (g.op("Sub", count, 1), g.op("Mul", y, 0.5))  # noqa: E731
    return g.loop("while/while", lambda count, _: g.op("Greater", count, 0), body, 2, x)[1]


@pytest.mark.parametrize(("step", "factors"), [(halved_late, (1, 1, 0.5, 0.5)), (nested, (0.25,) * 4)])
def test_a_loop_counts_by_any_step_around_conditionals_and_loops(tmp_path, step, factors):
    g = repeated(lambda g, time, _: g.op("LessEqual", time, 7), step)
    model, x = wb.load_model(g.save(tmp_path / "loop.meta")), GENERATOR.normal(size=(1, WIDTH)).astype("f")
    (found,) = model.reference({"x": x}).values()
    for factor in factors:
        x = np.tanh(x @ SQUARE) * factor
    np.testing.assert_allclose(found, x, atol=1e-5)
    assert model.macs == 4 * SQUARE.size


def test_a_loop_that_the_data_end_needs_its_steps(tmp_path):
    path = repeated(lambda g, _, x: g.op("Less", g.op("Sum", x, [0, 1]), 1.0)).save(tmp_path / "loop.meta")
    with pytest.raises(wb.InputError, match="a size for 'while_steps'"):
        wb.load_model(path)
    assert wb.load_model(path, dims={"while_steps": 6}, batch=3).macs == 6 * 3 * SQUARE.size


@pytest.mark.parametrize(
    ("name", "dims", "batch", "untrained"),
    [("word_lm", {"seq": 80}, 64, 2), ("speech_attention", {"input_seq_steps": 96, "output_seq_steps": 24}, 32, 82)],
)
def test_catamounts_recurrent_graphs_have_its_counts(shared, name, dims, batch, untrained):
    path, runs = shared / "catamount/data" / f"{name}.meta.gz", pd.read_csv(shared / "catamount/data/expected.csv")
    with pytest.raises(wb.InputError, match=", ".join(map(repr, dims))):
        wb.load_model(path)
    ours = wb.analyze(path, "training", dims=dims, batch=batch, optimizer="sgd")
    (flops,) = runs.flops[runs.params == ours["parameters"] + untrained]
    assert ours["flops"] == pytest.approx(flops, rel=0.01)
    model = wb.load_model(path, dims=dict.fromkeys(dims, 4), batch=8)
    results = [wb.evaluate(model, hardware).status for hardware in ("edge-npu", "dgx-a100", "isaac")]
    assert results == ["ok", "ok", "infeasible"]


def test_a_damaged_loop_is_an_error_with_a_cause(tmp_path):
    generator, refused = random.Random(0), 0
    for _ in range(40):
        g = bidirectional()
        node, other = generator.sample([node for node in g.proto.graph_def.node if node.input], 2)
        if generator.random() < 0.5:
            node.op = other.op
        else:
            node.input[generator.randrange(len(node.input))] = other.name
        refused += 1
        with suppress(wb.InputError, wb.UnsupportedError):
            wb.load_model(g.save(tmp_path / "bad.meta"), dims={"seq": 3}).graph()
            refused -= 1
    assert 10 < refused < 40


def squares(g, name, x, weight):
    def step(time, hidden):
        return g.op("Add", time, 1), g.matrix(g.op("MatMul", hidden, g.enter(weight)))

    return g.loop(name, lambda time, _: g.op("Less", time, 5), step, 0, x)[1]


def test_the_step_that_keras_tries_before_its_loop_is_not_costed(tmp_path):
    g = Meta()
    x = g.node("x", "Placeholder", shape=[2, WIDTH], dtype=1)
    for name in "first", "second":
        weight = g.variable(f"{name}/kernel", WIDTH, WIDTH)
        g.op("Tanh", g.op("MatMul", x, g.op("Transpose", weight, [1, 0])))
        x = squares(g, name, x, weight)
    assert wb.load_model(g.save(tmp_path / "keras.meta")).macs == 2 * 5 * 2 * WIDTH**2


def two_networks(path, width):
    g = Meta()
    for name, size in ("first", WIDTH), ("second", width):
        x = g.node(f"{name}/x", "Placeholder", shape=[2, size], dtype=1)
        squares(g, name, x, g.variable(f"{name}/kernel", size, size))
    return wb.load_model(g.save(path / "two.meta"))


def test_a_second_network_counts_unless_it_is_a_replica(tmp_path):
    assert two_networks(tmp_path, 3).macs == 5 * 2 * (WIDTH**2 + 3**2)
    with pytest.warns(wb.WorkbenchWarning, match="second/kernel are taken for a replica"):
        assert two_networks(tmp_path, WIDTH).macs == 5 * 2 * WIDTH**2


def test_dropout_that_selects_is_removed(tmp_path):
    g = Meta()
    y = g.op("MatMul", g.node("x", "Placeholder", shape=[2, WIDTH], dtype=1), g.variable("w", WIDTH, WIDTH))
    mask = g.op("GreaterEqual", g.op("RandomUniform", g.op("Shape", y)), 0.5)
    g.op("Tanh", g.op("SelectV2", mask, g.op("Mul", y, 2.0), 0.0))
    assert wb.load_model(g.save(tmp_path / "dropout.meta")).operator_counts() == {"Gemm": 1, "Tanh": 1}
