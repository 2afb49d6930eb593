"""The standard operators that take an algorithm of many primitives."""

from workbench.model.operators.composed import noise, sampling, sorting, spectra, trigonometry  # noqa: F401
