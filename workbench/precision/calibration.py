"""What runs of the float model tell, whatever the chip: each layer's values, and how much its errors matter."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from workbench.core.errors import InputError
from workbench.ir import Graph, Operation
from workbench.precision import matrices
from workbench.precision.matrices import Arrays, Bands
from workbench.precision.quantisation import largest_weights

_SAMPLE_VECTORS = 128
_PROBE_SIZE = 0.02  # of a layer's output: small enough to pass on linearly, and large enough to move a quantised value
MAX_SNR_DB = 140.0  # float32, in which the reference is run, resolves no more


@dataclass(eq=False)
class LayerValues:
    """One matrix product, as the float model runs it."""

    weights: np.ndarray  # [group, row, column]
    vectors: np.ndarray  # [group, vector, row]: a uniform sample of the inputs
    signed: bool = False
    largest_input: float = 0.0
    largest_output: float = 0.0
    output_square_sum: float = 0.0
    output_count: int = 0
    # The outputs' noise-to-signal ratio for each unit of this layer's mean square error. An error that differs from
    # vector to vector is averaged by later pooling, while one that is steady in each column is not.
    varying_gain: float = 0.0
    steady_gain: float = 0.0
    _ranks: np.ndarray = field(default_factory=lambda: np.empty(0))

    def record(self, x: np.ndarray, y: np.ndarray, random: np.random.Generator) -> None:
        lowest = float(x.min())
        self.signed |= lowest < 0
        self.largest_input = max(self.largest_input, float(x.max()), -lowest)
        self.largest_output = max(self.largest_output, float(np.abs(y).max()))
        self.output_square_sum += float(np.square(y, dtype=float).sum())
        self.output_count += y.size
        # The vectors with the lowest random ranks so far are a uniform sample of all.
        ranks: np.ndarray = random.random(size=int(x.shape[1]))
        new = np.argsort(ranks)[:_SAMPLE_VECTORS]
        ranks, vectors = np.concatenate([self._ranks, ranks[new]]), np.concatenate([self.vectors, x[:, new]], 1)
        kept = np.argsort(ranks)[:_SAMPLE_VECTORS]
        self._ranks, self.vectors = ranks[kept], vectors[:, kept]


Layers = dict[Operation, LayerValues]


def observe(graph: Graph, batches: Iterable[Arrays], seed: int, depthwise: bool = False) -> tuple[Layers, list[Arrays]]:
    """The values in each matrix product, and the model's outputs for each batch."""
    layers: Layers = {}
    random = np.random.default_rng(seed)

    def multiply(operation: Operation, x: np.ndarray, weights: np.ndarray) -> np.ndarray:
        y = x @ weights
        if not np.isfinite(y).all():
            raise InputError(
                f"The float model gives values that are not finite at {operation.layer!r} on these inputs."
            )
        if operation not in layers:
            layers[operation] = LayerValues(weights, x[:, :0].copy())
        layers[operation].record(x, y, random)
        return y

    return layers, [matrices.run(graph, inputs, multiply, depthwise) for inputs in batches]


def whole_bands(layers: Mapping[Operation, int]) -> Bands:
    """For a chip that rounds each sum only once, from the rows of each product."""
    return {operation: [np.arange(rows)] for operation, rows in layers.items()}


def noise_ratio(outputs: Sequence[Arrays], references: Sequence[Arrays]) -> float:
    """Error power over signal power. Each of the model's outputs counts alike, whatever its size and scale."""
    ratios = []
    for name in references[0]:
        signal = error = 0.0
        for output, reference in zip(outputs, references, strict=True):
            finite = np.isfinite(reference[name])
            expected = reference[name][finite].astype(float)
            signal += np.square(expected).sum()
            error += np.square(output[name][finite] - expected).sum()
        if signal:
            ratios.append(error / signal)
    if not ratios:
        raise InputError("The model's outputs are all zero on these inputs, so they have no signal-to-noise ratio.")
    return float(np.mean(ratios))


def decibels(ratio: float) -> float:
    """The signal-to-noise ratio that goes with a noise-to-signal ratio. An output that overflowed is at the floor."""
    return float(np.nan_to_num(-10 * np.log10(max(ratio, 1e-30)), nan=-MAX_SNR_DB).clip(-MAX_SNR_DB, MAX_SNR_DB))


def measure_gains(
    graph: Graph,
    layers: Layers,
    batches: Sequence[Arrays],
    references: Sequence[Arrays],
    block_count: int,
    seed: int,
    depthwise: bool,
) -> None:
    """Fill in each layer's gains by adding a little noise to it. Neighbours in one block share a relative gain."""
    random, operations = np.random.default_rng(seed), list(layers)
    sizes = {
        operation: _PROBE_SIZE * np.sqrt(layer.output_square_sum / layer.output_count)
        for operation, layer in layers.items()
    }

    def probe(block: Sequence[Operation], steady: bool) -> float:
        def noise(operation: Operation, shape: tuple[int, ...]) -> np.ndarray:
            scales = largest_weights(layers[operation].weights)
            scales *= sizes[operation] / (np.sqrt(np.square(scales).mean()) or 1)
            return scales.astype(np.float32) * (2 * random.integers(2, size=shape, dtype=np.int8) - 1)

        def multiply(operation: Operation, x: np.ndarray, weights: np.ndarray) -> np.ndarray:
            y = x @ weights
            if operation in offsets:
                y += offsets[operation] if steady else noise(operation, y.shape)
            return y

        outputs = []
        for inputs in batches:
            offsets = {operation: noise(operation, layers[operation].weights[:, :1].shape) for operation in block}
            outputs.append(matrices.run(graph, inputs, multiply, depthwise))
        return noise_ratio(outputs, references) / len(block)

    for indices in np.array_split(np.arange(len(operations)), block_count):
        if block := [operations[index] for index in indices]:
            varying, steady = probe(block, steady=False), probe(block, steady=True)
            for operation in block:
                if power := sizes[operation] ** 2:
                    layers[operation].varying_gain, layers[operation].steady_gain = varying / power, steady / power
