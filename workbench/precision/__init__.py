"""What quantisation and analog noise do to a model's outputs: a full simulation, and a cheap estimate for sweeps."""

from workbench.core.layer_bits import Narrowed
from workbench.core.options import Options
from workbench.core.result import Result
from workbench.model import Model
from workbench.precision.circuit import Chip
from workbench.precision.estimate import estimate_snr_db
from workbench.precision.matrices import Bands
from workbench.precision.report import AccuracyReport
from workbench.precision.simulation import simulate_accuracy

__all__ = ["AccuracyReport", "add_snr", "simulate_accuracy"]


def add_snr(
    result: Result, model: Model, chip: Chip, bands: Bands | None, narrowed: Narrowed, options: Options
) -> None:
    """Fills `snr_db`, and the result's `accuracy` if the full simulation is asked for."""
    arguments = model, chip, bands, narrowed, options.data, options.seed
    result.accuracy = simulate_accuracy(*arguments) if options.accuracy else None
    result._set(snr_db=result.accuracy.snr_db if result.accuracy else estimate_snr_db(*arguments))
