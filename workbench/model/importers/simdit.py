"""SimDIT's network specs: a list of sized operations, without weights and mostly without edges.

A spec is a `.json` or `.json.gz` file with a `mode`, which is `inference` or `training`, and a `program`, which lists
entries in the order of execution. A training spec runs only in training mode. An entry has these keys:

- `operation`, such as `conv`, `gemm` or `relu`, and optionally a `name`. One with sizes that cannot be costed is
  `unsupported`, by name.
- `iterable_dimensions`: its sizes. `IC` and `OC` count the channels of all groups. A product or a pool with a size
  beyond those of its operation is an error.
- `operation_parameters`: `stride` or `sx` and `sy`, `dilation` and `groups`.
- `inputs` and `outputs`: tensors, of which only `unique_name` is read. Those names say who reads a result. Without
  them, the next costed entry does.

A weight gradient is known by its sizes and by the update that follows it.

We add keys that SimDIT passes over, so that we can read our own exports back. At the top they are `format_version` and
`batch`. In an entry they are `batch_dimension`, `work` (the SIMD kernel of an operation that SimDIT lacks), and
`stride_hw` or another parameter for height and width.
"""

from __future__ import annotations

import hashlib
import json
import math
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from workbench.core.errors import InputError, UnsupportedError, WorkbenchWarning
from workbench.core.options import check_choice, check_count
from workbench.model.model import Model, layer_table
from workbench.storage.keys import as_number, check_version, ignored_keys, keyed, warn_ignored, whole_number

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 1  # Of the keys that we add to SimDIT's.
# Limit: A size in a SimDIT spec. Refused: Split the entry.
MAX_SIZE = 2**40

_WINDOW = ("N", "C", "KH", "KW", "OH", "OW")
# The operations that SimDIT costs, and the sizes that each must have.
SIMDIT_OPERATIONS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("conv", "conv_bias"), ("OC", "N", "IC", "KH", "KW", "OH", "OW")),
    **dict.fromkeys(("gemm", "gemm_no_bias"), ("M", "N", "P")),
    **dict.fromkeys(("max_pool", "avg_pool", "max_pool_grad", "average_pool_grad"), _WINDOW),
    **dict.fromkeys(("global_avg_pool", "global_average_pool_grad"), ("N", "C", "IH", "IW")),
    **dict.fromkeys(("relu", "elem_add", "relu_grad", "reduce_sum", "sgd2d"), ("N", "C")),
    **dict.fromkeys(("mean_var", "batch_norm", "batchnorm_grad_x_mu"), ("C", "N", "H", "W")),  # SimDIT needs C first.
    "sgd4d": ("N", "C", "H", "W"),
    "sgd1d": ("C",),
}
_REQUIRED = SIMDIT_OPERATIONS | dict.fromkeys(("depthwise_conv", "depthwise_conv_bias"), _WINDOW)
_PARAMETERS = ("stride", "sx", "sy", "dilation", "groups")
_PARAMETER_KEYS = {*_PARAMETERS, *(f"{key}_hw" for key in _PARAMETERS)}
_SPEC_KEYS = ("mode", "program", "format_version", "batch")
_ENTRY_KEYS = (
    "operation", "name", "iterable_dimensions", "operation_parameters", "inputs", "outputs", "batch_dimension", "work",
)  # fmt: skip
# What SimDIT's compiler also writes, and its default run passes over.
_UNUSED_ENTRY_KEYS = ("instance_id", "intermediate", "operation_sequence")
_UNUSED_PARAMETER_KEYS = ("pad", "ih", "iw", "simd_size", "imm_dummy", "min_val", "denom", "zero")


@dataclass(frozen=True)
class Entry:
    """`parameters` are for height and width. `work` is ours: the SIMD kernel of an operation that SimDIT lacks."""

    operation: str
    name: str
    sizes: Mapping[str, int]
    parameters: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    batch_dimension: str | None = None
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    work: Mapping[str, float] | None = None

    @property
    def is_product(self) -> bool:
        if self.operation.startswith("matmul"):
            return self.sizes.keys() >= {"M", "N", "P"}
        return self.operation in _REQUIRED and self.operation.startswith(("conv", "gemm", "depthwise_conv"))

    @property
    def macs(self) -> int:
        groups = self.parameters.get("groups", (1, 1))[0] if "IC" in self.sizes else 1
        return math.prod(self.sizes.values()) // groups if self.is_product else 0

    def to_dict(self) -> dict[str, Any]:
        parameters: dict[str, Any] = {}
        for name, (first, second) in self.parameters.items():
            parameters[name] = first
            if first != second:  # SimDIT reads one number.
                parameters[f"{name}_hw"] = [first, second]
        path = ["DRAM", "pe_array" if self.is_product else "SIMD"]
        count = 1 + (self.operation in ("elem_add", "relu_grad") or self.operation.startswith("sgd"))
        return {
            "operation": self.operation,
            "name": self.name,
            "iterable_dimensions": dict(self.sizes),
            "operation_parameters": parameters,
            "inputs": [{"data_path": path} | named for named in _named(self.inputs, count)],
            "outputs": [{"data_path": ["DRAM"]} | named for named in _named(self.outputs, 1)],
            "batch_dimension": self.batch_dimension,
        } | ({"work": dict(self.work)} if self.work else {})


def _named(names: Sequence[str], least: int) -> list[dict[str, str]]:
    return [{"unique_name": name} for name in names] + [{}] * (least - len(names))


class Spec(Model):
    """A network that only systolic hardware can cost. Its entries have the sizes of `batch`."""

    name = ""  # Its own, as it has no `_bound` to hold one.
    has_weights, source = False, None

    def __init__(self, name: str, mode: str, entries: Sequence[Entry], batch: int) -> None:
        self.name, self.mode, self.entries, self.batch, self.dims = name, mode, tuple(entries), batch, {}
        self._is_training_step = mode == "training"

    def __reduce__(self) -> tuple[Any, ...]:
        return Spec, (self.name, self.mode, self.entries, self.batch)

    def __repr__(self) -> str:
        return f"<Model {self.name} (a SimDIT spec for {self.mode}, {len(self.entries)} entries, batch {self.batch})>"

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.to_json().encode()).hexdigest()

    @cached_property
    def macs(self) -> int:
        return sum(entry.macs for entry in self.entries)

    def with_batch(self, batch: int) -> Spec:
        check_count("batch", batch, 1)

        def scaled(entry: Entry) -> Entry:
            if (key := entry.batch_dimension) is None:
                return entry
            size = max(1, entry.sizes[key] // self.batch) * int(batch)
            return replace(entry, sizes={**entry.sizes, key: size})

        return self if batch == self.batch else Spec(self.name, self.mode, [*map(scaled, self.entries)], int(batch))

    def summary(self) -> pd.DataFrame:
        """One row per entry, with its sizes in place of a shape."""
        rows = [(x.name, x.operation, tuple(x.sizes.values()), 0, x.macs) for x in self.entries]
        return layer_table(rows, "operator", "output_shape", "parameters", "macs")

    def to_json(self) -> str:
        """The spec as SimDIT reads it, an entry to a line."""
        head = json.dumps({"mode": self.mode, "format_version": FORMAT_VERSION, "batch": self.batch})
        return f'{head[:-1]}, "program": [\n' + ",\n".join(json.dumps(x.to_dict()) for x in self.entries) + "\n]}\n"

    def _layer_names(self, phase: str) -> dict[str, tuple[str, ...]]:
        return {entry.name: (entry.name,) for entry in self.entries}

    def _stored(self) -> tuple[str, bytes]:
        return ".json", self.to_json().encode()

    def _repr_html_(self) -> None:  # type: ignore[override]
        return None

    def _refuse(self) -> NoReturn:
        raise UnsupportedError(f"{self.name} is a SimDIT spec, which has no graph. Only systolic hardware can cost it.")

    # Everything else that a model does goes through this.
    _bound = property(_refuse)  # type: ignore[assignment]


def read_spec(document: Any, path: Path) -> Spec:
    """`document` is what `path` holds. The spec is at the batch that the file was written for."""
    ignored: list[str] = []
    try:
        spec = _spec(document, path, ignored)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    warn_ignored(path, ignored)
    if unsized := Counter(entry.operation for entry in spec.entries if not entry.sizes):
        listed = ", ".join(f"{operation} ({count})" for operation, count in unsized.items())
        message = f"These entries of {path.name} carry no sizes, so they cost nothing, as in SimDIT: {listed}."
        warnings.warn(message, WorkbenchWarning, stacklevel=3)
    return spec


def _whole(what: str, given: Any) -> int:
    return whole_number(given, what, 1, MAX_SIZE)


def _spec(document: Any, path: Path, ignored: list[str]) -> Spec:
    top = keyed(document, "A SimDIT spec")
    check_version(top.get("format_version", 1), FORMAT_VERSION)
    ignored += ignored_keys(top, _SPEC_KEYS)
    if not isinstance(top.get("program"), list) or "mode" not in top:
        hint = " This is SimDIT's hardware file, which goes with --hw." if "array_n" in top else ""
        hint = hint or " A Hugging Face configuration needs a `model_type`."
        raise InputError(f"A SimDIT spec needs a `mode` and a `program` list, and has {', '.join(top)[:80]}.{hint}")
    check_choice("mode", mode := str(top["mode"]).strip().lower(), ("inference", "training"))
    given = [keyed(each, f"Entry {index}") for index, each in enumerate(top["program"])]
    entries = []
    for index, fields in enumerate(given):
        try:
            entries.append(_entry(fields, index, ignored))
        except InputError as error:
            raise InputError(f"Entry {index} ({fields.get('operation', 'no operation')}): {error}") from None
    if not any(entry.sizes for entry in entries):
        raise InputError("No entry has `iterable_dimensions`, so there is nothing to cost.")
    leading = next((x.sizes[key] for x in entries if (key := _leading_dimension(x))), 1)
    batch = _whole("batch", top.get("batch", leading))
    following = ""
    for index, entry in reversed(list(enumerate(entries))):
        if "batch_dimension" not in given[index]:
            key = _batch_dimension(entry, batch, mode == "training", following.startswith("sgd"))
            entries[index] = replace(entry, batch_dimension=key)
        following = entry.operation if entry.operation in SIMDIT_OPERATIONS else following
    name = path.name[:-3] if path.suffix.lower() == ".gz" else path.name
    return Spec(Path(name).stem, mode, entries, batch)


def _entry(fields: dict[str, Any], index: int, ignored: list[str]) -> Entry:
    ignored += ignored_keys(fields, _ENTRY_KEYS, _UNUSED_ENTRY_KEYS)
    if not isinstance(fields.get("operation"), str):
        raise InputError(f"It needs an `operation`, and has {', '.join(fields)[:80]}.")
    operation = fields["operation"].strip()
    operation = operation if fields.get("work") else operation.lower()
    dimensions = keyed(fields.get("iterable_dimensions") or {}, "iterable_dimensions")
    sizes = {key.upper(): _whole(key.upper(), size) for key, size in dimensions.items()}
    required = _REQUIRED.get(operation, ())
    if missing := [key for key in required if key not in sizes]:
        raise InputError(f"`iterable_dimensions` needs {', '.join(missing)}, and has {', '.join(sizes) or 'nothing'}.")
    if "KH" in required or "P" in required:
        if extra := [key for key in sizes if key not in (*required, "IH", "IW") and sizes[key] > 1]:
            raise InputError(f"Its sizes are {', '.join(required)}, so {extra[0]} would not be counted.")
        sizes = {key: sizes[key] for key in required}
    elif ("H" in sizes) != ("W" in sizes) and required:
        raise InputError(f"`iterable_dimensions` needs both H and W or neither, and has {', '.join(sizes)}.")
    sizes = {key: sizes[key] for key in (*required, *sizes)}
    if math.prod(sizes.values()) >= 2**62:
        raise InputError("Its sizes are too large to count.")
    parameters = {}
    if "KH" in required:
        stated = keyed(fields.get("operation_parameters") or {}, "operation_parameters")
        ignored += ignored_keys(stated, _PARAMETER_KEYS, _UNUSED_PARAMETER_KEYS, "operation_parameters.")
        pairs = {key: stated.get(f"{key}_hw", stated.get(key)) for key in _PARAMETERS}
        parameters = {key: _pair(key, pair) for key, pair in pairs.items() if pair is not None}
        if (stride := "stride" if "conv" in operation else "sx") not in parameters:
            raise InputError(f"`operation_parameters` needs {stride}, and has {', '.join(stated) or 'nothing'}.")
        groups = parameters.get("groups", (1, 1))[0]
        if sizes.get("IC", groups) % groups or sizes.get("OC", groups) % groups:
            raise InputError(f"IC and OC count the channels of all {groups} groups, so both must be multiples of it.")
    batch_dimension = str(fields.get("batch_dimension") or "").upper() or None
    if batch_dimension:
        check_choice("batch_dimension", batch_dimension, sizes)
    work = _work(fields["work"]) if fields.get("work") else None
    name = str(fields.get("name") or f"{operation}_{index}")
    tensors = _tensor_names(fields.get("inputs")), _tensor_names(fields.get("outputs"))
    return Entry(operation, name, sizes, parameters, batch_dimension, *tensors, work)


def _pair(what: str, given: Any) -> tuple[int, int]:
    first, second = given if isinstance(given, list) and len(given) == 2 else (given, given)
    return _whole(what, first), _whole(what, second)


def _work(given: Any) -> dict[str, float]:
    work = {key: as_number(amount) for key, amount in keyed(given, "work").items()}
    if not all(0 <= amount <= MAX_SIZE for amount in work.values()):
        raise InputError("`work` must hold numbers of at least 0.")
    return work


def _tensor_names(operands: Any) -> tuple[str, ...]:
    listed = [keyed(each, "") for each in operands if isinstance(each, dict)] if isinstance(operands, list) else []
    for operand in listed:
        ignored_keys(operand, ["unique_name"])  # SimDIT's compiler writes many others.
    return tuple(str(each["unique_name"]) for each in listed if "unique_name" in each)


def _leading_dimension(entry: Entry) -> str | None:
    if entry.operation.startswith("sgd"):
        return None
    return next((key for key in (("B", "M") if "P" in entry.sizes else ("N", "B")) if key in entry.sizes), None)


def _batch_dimension(entry: Entry, batch: int, is_training: bool, precedes_update: bool) -> str | None:
    """A weight gradient sums over the batch. SimDIT knows one by its leading size alone, which fails on one channel."""
    key = _leading_dimension(entry)
    if not is_training or key is None:
        return key
    summed = "IC" if "IC" in entry.sizes else "N" if entry.operation.startswith("gemm") else None
    if summed and entry.sizes[summed] == batch and (precedes_update or entry.sizes[key] != batch):
        return summed
    # A training spec also transposes weights.
    return None if "transpose" in entry.operation and entry.sizes[key] != batch else key
