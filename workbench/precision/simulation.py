"""The full simulation: every conversion of every crossbar, through the whole model."""

from collections import Counter

import numpy as np

from workbench.core.layer_bits import FULL, Narrowed
from workbench.core.progress import progress_bar
from workbench.ir import Operation
from workbench.model import Model
from workbench.precision import matrices
from workbench.precision.calibration import LayerValues, decibels, measure_gains, noise_ratio, observe, whole_bands
from workbench.precision.circuit import Chip, Circuit
from workbench.precision.data import Data, load_samples
from workbench.precision.layer import ChipLayer
from workbench.precision.report import AccuracyReport, LayerLoss

_PROBE_MACS = 5e10  # what measuring the layers' gains may cost, each way
# The batches are shared out among this many chips. With few outputs, one chip's luck is worth several dB.
_CHIP_COUNT = 16


def simulate_accuracy(
    model: Model, chip: Chip, bands: matrices.Bands | None, narrowed: Narrowed, data: Data, seed: int
) -> AccuracyReport:
    """`bands` gives, for each primitive on crossbars, the rows of its matrix that share a crossbar.

    Without them, every product is on the chip and is summed whole.
    """
    samples, graph, circuit = load_samples(model, data, seed), model.primitives(), Circuit.of(chip)
    values, references = observe(graph, samples.batches, seed, circuit.depthwise)
    if bands is None:
        bands = whole_bands({operation: layer.weights.shape[1] for operation, layer in values.items()})
    float_scores = samples.class_scores(references)
    labels = samples.checked_labels(float_scores)
    layers = {
        operation: ChipLayer(
            layer, bands[operation], circuit.narrowed(narrowed.get(operation.layer, FULL)), [seed, index]
        )
        for index, (operation, layer) in enumerate(values.items())
        if operation in bands
    }
    # For each layer: what the float model gave in this batch, then sums of squared signal and error over all.
    expected: dict[Operation, list[np.ndarray]] = {operation: [] for operation in layers}
    powers = {operation: np.zeros(2) for operation in layers}

    def in_float(operation: Operation, x: np.ndarray, weights: np.ndarray) -> np.ndarray:
        y = x @ weights
        if operation in layers:
            expected[operation].append(y)
        return y

    def on_chip(operation: Operation, x: np.ndarray, weights: np.ndarray) -> np.ndarray:
        if operation not in layers:
            return x @ weights
        y, wanted = (
            layers[operation].multiply(x, len(outputs) * _CHIP_COUNT // len(samples.batches)),
            expected[operation].pop(0),
        )
        powers[operation] += np.square(wanted, dtype=float).sum(), np.square(y - wanted, dtype=float).sum()
        progress.update(x.size * weights.shape[2])
        return y

    work = sum(values[operation].output_count * values[operation].weights.shape[1] for operation in layers)
    outputs: list[matrices.Arrays] = []
    with progress_bar(
        total=work, desc="Accuracy", unit="MAC", unit_scale=True, delay=3, leave=False, disable=None
    ) as progress:
        for inputs in samples.batches:
            matrices.run(graph, inputs, in_float, circuit.depthwise)
            outputs.append(matrices.run(graph, inputs, on_chip, circuit.depthwise))

    probed = samples.leading(model)
    block_count = int(np.clip(_PROBE_MACS / (max(model.macs, 1) * probed), 8, 64))
    measure_gains(graph, values, samples.batches[:probed], references[:probed], block_count, seed, circuit.depthwise)
    losses: dict[str, LayerLoss] = {}
    for operation, layer in layers.items():
        loss = losses.setdefault(operation.layer, LayerLoss(Counter()))
        together, alone = layer.errors()
        loss.together += _ratio(together, values[operation])
        loss.effects.update({effect: _ratio(error, values[operation]) for effect, error in alone.items()})
        signal, error = powers[operation]
        loss.cumulative = error / signal if signal else 0.0

    scores = samples.class_scores(outputs)
    return AccuracyReport(
        snr_db=decibels(noise_ratio(samples.trimmed(outputs), samples.trimmed(references))),
        top1_agreement=None if float_scores is None else _share_correct(scores, float_scores.argmax(-1)),
        accuracy=_share_correct(scores, labels),
        float_accuracy=_share_correct(float_scores, labels),
        inputs=samples.origin,
        _losses=losses,
    )


def _share_correct(scores: np.ndarray | None, classes: np.ndarray | None) -> float | None:
    return None if scores is None or classes is None else float(np.mean(scores.argmax(-1) == classes))


def _ratio(error: np.ndarray, layer: LayerValues) -> float:
    """The noise-to-signal ratio that a layer's error would give the model's outputs, to first order."""
    count, power = error.shape[1], float(np.square(error).mean())
    # A mean of few vectors holds some of the varying part too.
    varying = float(error.var(1, ddof=1).mean()) if count > 1 else 0.0
    return min(varying, power) * layer.varying_gain + max(power - varying, 0) * layer.steady_gain
