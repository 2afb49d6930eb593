"""SimDIT's rules: one kernel at a time, each from DRAM to DRAM. So the time between batches is a batch's latency."""

from functools import partial

from workbench.core.errors import UnsupportedError, does_not_fit
from workbench.core.layer_bits import FULL, Widths
from workbench.core.options import Options
from workbench.core.result import Result
from workbench.hardware.pricing.systolic import SystolicCosts, systolic_costs
from workbench.hardware.systolic import SystolicHardware
from workbench.systolic.kernels import Counts, Product, Workload
from workbench.systolic.simdit.array import ArrayTile, batch_cost, check_buffers, machine_of
from workbench.systolic.simdit.report import Tiled, TiledRun, result_of
from workbench.systolic.simdit.simd import VectorTile, vector_cost
from workbench.systolic.simdit.storage import as_stored
from workbench.systolic.tiles import TooSmallError


def evaluate(workload: Workload, chip: SystolicHardware, options: Options) -> Result:
    run_on = partial(run, workload, options.mapping == "energy")
    return result_of(run_on(chip), run_on)


def run(workload: Workload, saves_energy: bool, chip: SystolicHardware) -> TiledRun:
    workload = as_stored(workload.fused if chip.fusion else workload, chip)
    return TiledRun(workload, _tiled(workload, saves_energy, chip), chip, systolic_costs(chip))


def _tiled(workload: Workload, saves_energy: bool, chip: SystolicHardware) -> Tiled:
    bit_cycles = _bit_cycles(chip, systolic_costs(chip)) if saves_energy else 0.0
    tiled: list[tuple[Counts, ArrayTile | VectorTile]] = []
    misfits = []
    chips = {widths: _narrowed(chip, widths) for widths in {widths for _, widths in workload.distinct[0]}}
    machines = {widths: machine_of(own) for widths, own in chips.items()}
    for (kernel, widths), name in workload.distinct[0].items():
        try:
            if isinstance(kernel, Product):
                check_buffers(chips[widths])
                tiled.append(batch_cost(kernel, workload.batch, machines[widths], bit_cycles))
            else:
                tiled.append(vector_cost(kernel, chips[widths], workload.is_training))
        except TooSmallError as error:
            what = f"{error.field} for the smallest tile of {name}"
            misfits.append(does_not_fit(error.needed_bytes, what, "the chip", getattr(chip, error.field)))
        except UnsupportedError as error:
            raise UnsupportedError(f"{name} {error}.") from None
    if misfits:
        raise max(misfits, key=lambda error: error.shortfall)
    return tiled


def _narrowed(chip: SystolicHardware, widths: Widths) -> SystolicHardware:
    """The chip that moves and buffers a layer's operands as this one does. Prices stay this one's."""
    return chip if widths == FULL else chip.replace(**widths.on(chip)._asdict())


def _bit_cycles(chip: SystolicHardware, costs: SystolicCosts) -> float:
    """The cycles of leakage that cost as much as a bit from DRAM. A tile changes little other energy."""
    return (costs.dram_bit_pj + costs.link_bit_pj) / (sum(costs.static_mw.values()) * chip.clock_period_ns)
