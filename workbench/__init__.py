"""Explore neural-network accelerators: latency, energy, memory and area from an ONNX file."""

from importlib import import_module as _import_module

__version__ = "0.1.0"

# Every public name, and the module that is loaded when it is first used.
_PUBLIC = {
    "load_model": "model",
    "Model": "model",
    "Builder": "model",
    "operator": "model.operators.own.rules",
    "analyze": "analysis",
    "Analysis": "analysis",
    "load_hardware": "hardware",
    "Hardware": "hardware",
    "evaluate": "evaluation",
    "accuracy": "evaluation",
    "calibrate": "evaluation",
    "compile": "evaluation",
    "dump_stage": "evaluation",
    "simulate": "evaluation",
    "execute": "evaluation",
    "export": "evaluation",
    "validate": "validation",
    "sensitivity": "influence.ratios",
    "load_program": "crossbar.backend",
    "simdit_table": "systolic.export",
    "sweep": "search",
    "load_sweep": "search",
    "Study": "search",
    "Range": "search",
    "Explorer": "widgets",
    "Result": "core.result",
    "WorkbenchError": "core.errors",
    "InputError": "core.errors",
    "InfeasibleError": "core.errors",
    "UnsupportedError": "core.errors",
    "WorkbenchWarning": "core.errors",
}
__all__ = [*_PUBLIC, "views"]


def __getattr__(name: str) -> object:
    if name == "views":
        return _import_module(f"{__name__}.views")
    if name not in _PUBLIC:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(_import_module(f"{__name__}.{_PUBLIC[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
