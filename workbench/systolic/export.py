"""SimDIT's files out: a network spec, and results under its column names.

A spec is written for a batch of 1, as SimDIT needs. A product with several rows in a sample becomes a 1 × 1
convolution. A plane on which SimDIT's tiler might never finish is given another shape, of at least the same area.

`--simdit-csv` and `simdit_table` give a result under the columns of SimDIT's layer-wise file, with accesses in KiB.
Entries that cost nothing have no row.
"""

from __future__ import annotations

import gzip
import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from workbench.core.errors import InputError, UnsupportedError
from workbench.core.result import Result
from workbench.model import Model
from workbench.model.importers.simdit import SIMDIT_OPERATIONS, Entry, Spec
from workbench.model.model import TrainingGraph
from workbench.storage.files import save_as
from workbench.systolic.from_graph import workload_of_model
from workbench.systolic.kernels import Launch, Pair, Product, Vector

if TYPE_CHECKING:
    import pandas as pd

_SURE_TILE = 49  # The positions that fit a tile on any design that SimDIT accepts.
_SURE_INPUTS = 225 * 16  # Likewise the inputs, from 16 rows up.
_LABELS = {
    **dict.fromkeys(("conv", "conv_bias"), "Convolution"),
    **dict.fromkeys(("gemm", "gemm_no_bias"), "GEMM"),
    **dict.fromkeys(("avg_pool", "global_avg_pool"), "AvgPool"),
    **dict.fromkeys(("average_pool_grad", "global_average_pool_grad"), "AvgPool_Grad"),
    **dict.fromkeys(("relu_grad", "sgd", "sgd4d", "sgd2d", "sgd1d", "reduce_sum"), "Common_SIMD_Backward"),
    "relu": "ReLU",
    "elem_add": "ElemAdd",
    "max_pool": "MaxPool",
    "max_pool_grad": "MaxPool_Grad",
    "mean_var": "MeanIstd",
    "batch_norm": "BatchNorm",
    "batchnorm_grad_x_mu": "BatchNorm_Backward",
}
_ACCESSES = {
    "WBUF access": ["weight_buffer_bits"],
    "IBUF access": ["input_buffer_bits"],
    "OBUF access": ["output_buffer_bits"],
    "BBUF access": ["bias_buffer_bits"],
    "VMEM access": ["vector_memory_bits"],
    "IMM access": ["immediate_bits"],
    "InsMem access": ["instruction_bits"],
    "DRAM access filter": ["dram_weight_bits"],
    "DRAM access ifmap": ["dram_input_bits", "dram_simd_read_bits"],
    "DRAM access psum": ["dram_partial_sum_bits"],
    "DRAM access ofmap": ["dram_output_bits", "dram_simd_write_bits"],
    "DRAM access bias": ["dram_bias_bits"],
    "total DRAM access": ["dram_bits"],
}
_CYCLES = {
    "SA compute cycles": "array_compute_cycles",
    "SA stall cycles": "array_stall_cycles",
    "SIMD compute cycles": "simd_compute_cycles",
    "SIMD stall cycles": "simd_stall_cycles",
    "total cycles": "cycles",
}


def simdit_table(result: Result) -> pd.DataFrame:
    """A systolic result's layers, with the columns of SimDIT's layer-wise file. Accesses are in KiB."""
    import pandas as pd

    layers = result.layers
    if result.status != "ok":
        raise InputError(f"The result has no layers, as its status is {result.status}: {result.to_dict()['reason']}")
    if result.to_dict()["mode"] == "generation":
        raise InputError("SimDIT's columns are those of one pass, so generation mode has none. Use latency mode.")
    if "input_buffer_bits" not in layers:
        raise InputError("Only a result on systolic hardware, under SimDIT's rules, has SimDIT's columns.")
    # A spec can name an operation anything, and a spreadsheet runs a cell that starts like a formula.
    labels = [_LABELS.get(name, name if name[:1].isalnum() else f"'{name}") for name in layers["operation"]]
    return pd.DataFrame(
        {
            "Layer name": labels,
            **{header: layers[columns].sum(axis=1) / 8192 for header, columns in _ACCESSES.items()},
            **{header: layers[column] for header, column in _CYCLES.items()},
            "Op count": 2 * layers["macs"] + layers["simd_operations"],
        }
    )


def write_simdit(model: Model, path: Path) -> list[str]:
    """Write a spec for a batch of 1, as SimDIT needs it. Returns what SimDIT will ignore or misread."""
    single = model.with_batch(1)
    if isinstance(single, Spec):
        spec = single
    else:
        entries = []
        for step in _steps_of_one_sample(single):
            entries += [replace(_entry(step), inputs=step.reads, outputs=step.writes)] * step.repeats
        spec = Spec(model.name, "training" if isinstance(model, TrainingGraph) else "inference", entries, 1)
    if not spec.entries:
        raise UnsupportedError(f"{model.name} computes nothing: it only reshapes its inputs.")
    written = Spec(spec.name, spec.mode, [*map(_tileable, spec.entries)], 1)
    content = written.to_json().encode()
    if path.suffix.lower() == ".gz":
        content = gzip.compress(content, mtime=0)
    save_as(path, content)
    return _warnings(model, spec, written)


def _steps_of_one_sample(single: Model) -> list[Launch]:
    """With those that only a larger batch needs, such as the sum over it that gives a bias's gradient."""
    steps = list(workload_of_model(single).steps)
    try:
        of_two = workload_of_model(single.with_batch(2)).steps
    except (InputError, UnsupportedError):  # The model's batch is fixed.
        return steps
    alike: dict[tuple[str, str], deque[Launch]] = defaultdict(deque)
    for step in of_two:
        alike[step.name, step.operation].append(step)
    steps = [_with_batch_axis(x, twins.popleft()) if (twins := alike[x.name, x.operation]) else x for x in steps]
    names, after, previous = {step.name for step in steps}, defaultdict(list), None
    for step in of_two:
        if step.name in names:
            previous = step.name
        elif isinstance(kernel := step.kernel, Vector) and step.batch_axis:
            half = kernel._replace(n=kernel.n // 2) if kernel.n > 1 else kernel._replace(c=-(-kernel.c // 2))
            after[previous].append(step._replace(kernel=half, reads=(), writes=()))
    merged = after.pop(None, [])
    for step, following in zip(steps, [*steps[1:], None], strict=False):
        merged += [step] if following and following.name == step.name else [step, *after.pop(step.name, [])]
    return merged


def _with_batch_axis(step: Launch, of_two: Launch) -> Launch:
    """Corrected by how the step really grows, for weights that are rearranged or sliced before their use."""
    one, two = step.kernel, of_two.kernel
    if isinstance(one, Product) and isinstance(two, Product):
        return step._replace(batch_axis="ic") if (two.n, two.ic, two.oc) == (one.n, 2 * one.ic, one.oc) else step
    if isinstance(one, Vector) and isinstance(two, Vector) and _traffic(one) <= _traffic(two) < 1.5 * _traffic(one):
        return step._replace(batch_axis=None)  # An entry grows with the batch or does not, so the larger part decides.
    return step


def _traffic(kernel: Vector) -> float:
    work = kernel.element
    return kernel.size * (work.reads + work.narrow_reads + work.writes + work.narrow_writes)


def _entry(step: Launch) -> Entry:
    if isinstance(step.kernel, Product):
        return _product_entry(step, step.kernel)
    kernel, operation, key = step.kernel, step.operation, "N" if step.batch_axis else None
    # SimDIT puts the batch in place of N, so any other samples go with the channels.
    channels, (height, width) = kernel.n * kernel.c, kernel.plane
    if kernel.covered.held:
        sizes = {"N": 1, "C": channels, "KH": kernel.kernel[0], "KW": kernel.kernel[1], "OH": height, "OW": width}
        return Entry(operation, step.name, sizes, _window("sx", kernel), key)
    if operation.startswith("global_av"):
        return Entry(
            operation, step.name, {"N": 1, "C": channels, "IH": height, "IW": width, "OH": 1, "OW": 1}, {}, key
        )
    if operation == "sgd":
        shape = step.shape if len(step.shape) in (2, 4) else (kernel.size,)
        sizes = dict(zip("NCHW" if len(shape) > 1 else "C", shape, strict=False))
        return Entry(f"sgd{len(shape)}d", step.name, sizes, work=_work(kernel) if kernel.element.reads > 2 else None)
    if operation == "reduce_sum":  # SimDIT reads only N and C.
        return Entry(operation, step.name, {"N": 1, "C": kernel.size}, {}, key, work=_work(kernel))
    if operation in ("mean_var", "batch_norm", "batchnorm_grad_x_mu"):
        sizes = {"C": kernel.c, "N": 1, "H": kernel.n * height, "W": width}
    else:
        sizes = {"N": 1, "C": channels, "H": height, "W": width}
    return Entry(operation, step.name, sizes, {}, key, work=None if operation in SIMDIT_OPERATIONS else _work(kernel))


def _product_entry(step: Launch, product: Product) -> Entry:
    n, ic, output, kernel = product.n, product.ic, product.output, product.kernel
    sums_batch, operation = step.batch_axis == "ic", step.operation
    if operation.startswith("gemm"):
        if product.groups == 1 and (ic if sums_batch else n) == 1:
            return Entry(operation, step.name, {"M": n, "N": ic, "P": product.oc}, {}, "N" if sums_batch else "M")
        # SimDIT would put the batch in place of a sample's rows, so they become the plane of a convolution.
        operation = "conv_bias" if operation == "gemm" else "conv"
        output, kernel = ((1, 1), _plane(ic)) if sums_batch else (_plane(n), (1, 1))
    elif sums_batch:
        kernel = ic * kernel[0], kernel[1]
    else:
        output = n * output[0], output[1]
    n, ic = (n, 1) if sums_batch else (1, ic)
    sizes = {"OC": product.groups * product.oc, "N": n, "IC": product.groups * ic}
    sizes |= {"KH": kernel[0], "KW": kernel[1], "OH": output[0], "OW": output[1]}
    parameters = _window("stride", product) | ({"groups": (product.groups,) * 2} if product.groups > 1 else {})
    return Entry(operation, step.name, sizes, parameters, "IC" if sums_batch else "N")  # type: ignore[arg-type]


def _window(stride: str, kernel: Product | Vector) -> dict[str, Pair]:
    return {stride: kernel.strides} | ({"dilation": kernel.dilations} if kernel.dilations != (1, 1) else {})


def _work(kernel: Vector) -> dict[str, float]:
    amounts = {name: amount for name, amount in kernel.element._asdict().items() if amount}
    return (
        amounts | {"passes": kernel.passes} | ({"span": kernel.span, "spills": kernel.spills} if kernel.spills else {})
    )


def _plane(positions: int) -> Pair:
    """The height and width with the largest common divisor."""
    side = max(side for side in range(1, math.isqrt(positions) + 1) if positions % side**2 == 0)
    return side, positions // side


def _tileable(entry: Entry) -> Entry:
    """SimDIT cuts height and width by one common divisor, and never ends if none gives a tile that fits."""
    size = entry.sizes
    if entry.operation.startswith("global_av") and (area := size["IH"] * size["IW"]) > _SURE_TILE:
        side = math.isqrt(_SURE_TILE)  # It cannot cut a global pool's plane at all.
        return replace(entry, sizes={**size, "C": size["C"] * -(-area // _SURE_TILE), "IH": side, "IW": side})
    keys, window = ("OH", "OW") if "OH" in size else ("H", "W"), (size.get("KH", 1), size.get("KW", 1))
    if entry.operation not in SIMDIT_OPERATIONS or keys[0] not in size or (entry.is_product and max(window) > 3):
        return entry
    plane, most = (size[keys[0]], size[keys[1]]), _SURE_TILE // math.prod(window)
    if entry.is_product and "IC" in size:  # It fills the input buffer with channels first.
        reach = math.prod(window) * entry.parameters["stride"][0] ** 2
        most = min(_SURE_TILE, _SURE_INPUTS // (reach * max(size["IC"], 16)))
    most = max(1, most)
    if math.prod(plane) // math.gcd(*plane) ** 2 > most:
        # The least area that is a few squares side by side.
        sides = {count: math.isqrt(-(-math.prod(plane) // count) - 1) + 1 for count in range(1, most + 1)}
        count = min(sides, key=lambda count: count * sides[count] ** 2)
        plane = sides[count], count * sides[count]
    return replace(entry, sizes={**size, **dict(zip(keys, plane, strict=True))})


def _warnings(model: Model, spec: Spec, written: Spec) -> list[str]:
    notes = []
    if ignored := Counter(x.operation for x in spec.entries if x.operation not in SIMDIT_OPERATIONS):
        listed = ", ".join(f"{operation} ({count})" for operation, count in ignored.items())
        notes.append(f"SimDIT will ignore these entries, which then cost nothing: {listed}.")
    misread: dict[str, list[str]] = defaultdict(list)
    for entry, changed in zip(spec.entries, written.entries, strict=True):
        is_same_work = entry.sizes.get("KH", 1) * entry.sizes.get("KW", 1) == 1 and "IH" not in entry.sizes
        if entry != changed and not (
            is_same_work and math.prod(entry.sizes.values()) == math.prod(changed.sizes.values())
        ):
            misread["its tiler might never finish, so the plane is written in another shape, of at least its area"] += [
                entry.name
            ]
        for fault in _faults(entry, spec.mode == "training"):
            misread[fault].append(entry.name)
    for fault, repeated in misread.items():
        names = list(dict.fromkeys(repeated))  # A layer may have several entries.
        more = f" and {len(names) - 3} more" if len(names) > 3 else ""
        notes.append(f"SimDIT will misread {', '.join(names[:3])}{more}: {fault}.")
    if isinstance(model, TrainingGraph) and model.optimizer not in ("sgd", None):
        notes.append(f"SimDIT will cost the {model.optimizer} updates as plain SGD.")
    if len(spec.entries) == 1:
        notes.append("SimDIT's totals are wrong for a spec of one entry. Use its layer-wise file.")
    if model.batch != 1:
        notes.append(f"A spec is written for a batch of 1. Set SimDIT's batch size to {model.batch}.")
    return notes


def _faults(entry: Entry, is_training: bool) -> Iterator[str]:
    size, parameters = entry.sizes, entry.parameters
    if entry.operation not in SIMDIT_OPERATIONS:
        return
    if "groups" in parameters:
        yield "it has no groups or attention heads, and costs a dense layer"
    if parameters.get("dilation", (1, 1)) != (1, 1):
        yield "it has no dilation, and fetches too few inputs"
    if any(len(set(parameters[key])) > 1 for key in ("stride", "sx") if key in parameters):
        yield "it takes the vertical stride for both directions"
    is_weight_gradient = entry.batch_dimension == ("N" if "P" in size else "IC")
    if is_training and is_weight_gradient and size["M" if "P" in size else "N"] == 1:
        yield "it takes a weight gradient with one input channel for a forward layer"
    if not entry.batch_dimension and not entry.operation.startswith("sgd"):
        yield "it multiplies by the batch work that is done once"
    if entry.operation == "reduce_sum":
        yield "it stalls for one tile of the batch only, and has no plane, which is therefore counted in C"
    if not entry.is_product and size.get("KH", 1) * size.get("KW", 1) > _SURE_TILE:
        yield "it needs a vector memory that holds a whole window of the pool"
