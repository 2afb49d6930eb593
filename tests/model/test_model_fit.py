"""`fit` and `predict`. Two convolutions must get over 95% of scikit-learn's held-back digits right."""

import numpy as np
import pytest

import workbench as wb

X = np.random.default_rng(0).standard_normal((200, 3))


def linear(outputs, activation=None):
    net = wb.Builder("linear")
    return net.build(net.dense(net.input((3,)), outputs, activation=activation, name="layer"))


def test_a_small_cnn_learns_the_digits(capsys):
    images, labels = pytest.importorskip("sklearn.datasets").load_digits(return_X_y=True)
    held, kept = np.split(np.random.default_rng(0).permutation(len(labels)), [500])
    net = wb.Builder("digits")
    x = net.batch_norm(net.conv(net.input((1, 8, 8)), 16, 3, padding=1), activation="relu")
    model = net.build(net.dense(net.flatten(net.conv(net.max_pool(x, 2), 32, 3, padding=1, activation="relu")), 10))
    trained = model.fit(images[kept] / 16, labels[kept], epochs=5, validation=(images[held] / 16, labels[held]))
    answers = trained.with_batch(500).reference({"input": images[held].reshape(-1, 1, 8, 8) / 16})["dense1"].argmax(1)
    assert np.mean(answers == labels[held]) == trained.history["validation_accuracy"].iloc[-1] > 0.95
    assert np.mean(model.predict(images[held] / 16).argmax(1) == labels[held]) < 0.3
    assert (trained.batch, trained.source, model.history) == (1, None, None)
    shown = capsys.readouterr().err
    assert all(word in shown for word in ("Epoch 5/5", "samples/s", "loss=", "accuracy="))


def test_regression_finds_the_coefficients():
    trained = linear(1).fit(X, X @ [1, -2, 3] + 4, loss="mse", epochs=30, progress=False)
    weight, bias = trained.get_weights("layer").values()
    np.testing.assert_allclose([*weight[0], *bias], [1, -2, 3, 4], atol=1e-3)


@pytest.mark.parametrize(("outputs", "activation"), [(1, None), (1, "sigmoid"), (2, None), (2, "softmax")])
def test_validation_scores_as_the_training_graph_does(outputs, activation):
    y = X[:, 0] > 0
    trained = linear(outputs, activation).fit(X, y, epochs=10, learning_rate=0.1, validation=(X, y), progress=False)
    loss = trained.with_batch(len(X)).training_graph().reference({"input": X, "labels": y})["loss"]
    assert trained.history["validation_loss"].iloc[-1] == pytest.approx(loss, rel=1e-4)
    assert trained.history[["accuracy", "validation_accuracy"]].iloc[-1].min() > 0.95


def test_the_seed_alone_decides_and_one_hot_labels_are_the_same():
    y = X.argmax(1)
    digests = [linear(3).fit(X, t, seed=s, progress=False).digest for t, s in ((y, 0), (np.eye(3)[y], 0), (y, 1))]
    assert digests[0] == digests[1] != digests[2]


def test_weights_that_an_exporter_may_have_merged_are_pointed_out(make_proto):
    text = "g (float[batch, 3] x) => (float y) { a = Add(x, zeros) b = Tanh(a) y = Add(b, zeros) }"
    with pytest.warns(wb.WorkbenchWarning, match="share the weight 'zeros'"):
        wb.load_model(make_proto(text, zeros=np.zeros(3))).fit(X, X.argmax(1), progress=False)


def test_a_network_with_its_steps_first_and_a_fixed_batch(make_proto):
    random = np.random.default_rng(0).standard_normal
    text = "g (float[3, 1, 1] x) => (float y) { s, h = GRU<hidden_size = 4>(x, w, r) y = MatMul(h, m) }"
    model = wb.load_model(make_proto(text, w=random((1, 12, 1)), r=random((1, 12, 4)) / 4, m=random((4, 2))))
    y = X.sum(1) > 0
    trained = model.fit(X, y, epochs=15, optimizer="adam", learning_rate=0.03, progress=False)
    assert np.mean(trained.predict(X).argmax(-1).ravel() == y) > 0.9


@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        (X, np.zeros(7), {}, "numbers of samples differ"),
        (X[:, :2], np.zeros(200), {}, r"shape \(samples, 3\)"),
        (X, np.full(200, 2), {}, "from 0 to 1"),
        (X, np.full(200, 0.5), {}, "loss='mse'"),
        (X, None, {}, "y needs an array"),
        (X, ["cat"] * 200, {}, "only numbers"),
        (X * np.nan, np.zeros(200), {}, "missing or infinite"),
        (X[:0], [], {}, "no samples"),
        ({"inptu": X}, np.zeros(200), {}, "Did you mean 'input'"),
        (X, np.zeros(200), {"epochs": 0}, "epochs must"),
        (X * 1e6, X[:, :2], {"loss": "mse"}, "diverged"),
    ],
)
def test_bad_data_is_explained(x, y, options, message):
    with pytest.raises(wb.InputError, match=message):
        linear(2).fit(x, y, progress=False, **options)
