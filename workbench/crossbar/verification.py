"""Running a program on random inputs, and comparing what it computes with the model's reference."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.core.errors import UnsupportedError
from workbench.crossbar import functional
from workbench.crossbar.program import Program
from workbench.hardware.costs import Costs
from workbench.model.operators.composed.noise import is_random
from workbench.model.weights import HOW_TO_DECLARE

if TYPE_CHECKING:
    from workbench.model import Model

THROUGHPUT_SAMPLES = 4


@dataclass(frozen=True)
class Tolerance:
    """An element passes if it is within `atol` plus `rtol` times the largest reference magnitude."""

    rtol: float
    atol: float = 0.0


def require_weights(model: Model) -> None:
    if not model.has_weights:
        advice = f"export the model with its weights. {HOW_TO_DECLARE}"
        if model._generates:
            advice = "load a config.json that has its safetensors beside it."
        else:
            model.graph()  # Without one, the other fidelities are no help either.
        raise UnsupportedError(
            f"{model.name} has no weights, so there is nothing to verify against. "
            f"Use the `simulate` fidelity, or {advice}"
        )


def verify(model: Model, program: Program, costs: Costs, seed: int, tolerance: Tolerance) -> dict[str, Any]:
    """The result columns `status`, `reason` and `max_error`."""
    if drawn := next((layer for layer in model.primitives().layers if is_random(layer.operator)), None):
        raise UnsupportedError(
            f"{model.name} cannot be verified: {drawn.name} ({drawn.operator}) draws random numbers, and no two "
            "runtimes draw the same. Use the `simulate` fidelity, or make the noise an input."
        )
    count = THROUGHPUT_SAMPLES if program.mode == "throughput" else 1
    if program.image:  # before the inputs and the references, which are as large
        functional.check_size(program.image, count)
    samples = [model.random_inputs(seed + number) for number in range(count)]
    reference = model._reference()
    opinions = reference.outputs(samples)
    engine, expected = next(opinions)
    computed = functional.run(program, costs, samples)
    verdict = compare(computed, expected, tolerance, engine)
    if verdict["status"] == "ok":
        return verdict
    # onnxruntime departs from the specification in places, as for dilated SAME pooling.
    notes = []
    for engine, expected in opinions:
        if (second := compare(computed, expected, tolerance, engine))["status"] == "ok":
            return second
        notes.append(f"{engine} differs too.")
    return verdict | {"reason": " ".join([verdict["reason"], *notes, *reference.refusals])}


def compare(
    computed: Sequence[Mapping[str, np.ndarray]],
    references: Sequence[Mapping[str, np.ndarray]],
    tolerance: Tolerance,
    engine: str = "onnxruntime",
) -> dict[str, Any]:
    max_error, reason, worst_excess = 0.0, None, 0.0
    for number, (outputs, reference) in enumerate(zip(computed, references, strict=True)):
        expected = {name: np.asarray(array, np.float64) for name, array in reference.items()}
        scale = max((float(np.abs(array[np.isfinite(array)]).max(initial=0)) for array in expected.values()), default=0)
        scale = scale or 1.0
        for name, wanted in expected.items():
            what = f"Output {name!r}" + (f" of sample {number}" if len(references) > 1 else "")
            if name not in outputs or outputs[name].shape != wanted.shape:
                return _mismatch(f"{what} should have the shape {wanted.shape}, and the program gives no such array.")
            found = outputs[name].astype(np.float64)
            differs = (found != wanted) & ~(np.isnan(found) & np.isnan(wanted))
            differences = np.abs(found[differs] - wanted[differs])
            if unusable := np.count_nonzero(~np.isfinite(differences)):
                return _mismatch(
                    f"{what} and {engine}'s differ by NaN or infinity in {unusable} of {wanted.size} places."
                )
            error, allowed = float(differences.max(initial=0)) / scale, tolerance.rtol + tolerance.atol / scale
            max_error = max(max_error, error)
            if error - allowed > worst_excess:
                worst_excess = error - allowed
                reason = (
                    f"{what} differs from {engine}'s by {error:.3g} of the largest value; {allowed:.3g} is allowed."
                )
    return {"status": "mismatch" if reason else "ok", "reason": reason, "max_error": max_error}


def _mismatch(reason: str) -> dict[str, Any]:
    return {"status": "mismatch", "reason": reason, "max_error": None}
