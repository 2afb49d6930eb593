"""Fourier transforms, as fast ones on the vector unit. Their multiply-adds are no matrix product's."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from workbench.core.errors import InputError
from workbench.ir import Tensor
from workbench.ir.constants import check_known, positions
from workbench.ir.emitter import Emitter, positive_axis
from workbench.ir.sizes import NoFormulaError, sample, varies
from workbench.model.operators.table import Node, family

operator = family("Signals")

_NOTE = "A fast transform of any constant length, in which a prime factor p takes p steps. It has no `macs`."

Complex = list[Tensor]  # The real part, and the imaginary one unless that is zero.


def _bound(length: int) -> int:
    """The steps follow the length's factors, for which there is no formula."""
    if varies(length):
        raise NoFormulaError()
    return length


def _factors(number: int) -> Iterator[int]:
    """Its prime factors, from the least."""
    factor = 2
    while factor * factor <= number:
        if number % factor:
            factor += 1
        else:
            number //= factor
            yield factor
    if number > 1:
        yield number


def _turned(e: Emitter, x: Complex, turns: np.ndarray) -> Complex:
    """Times exp(2πi turns)."""
    if not turns.any():
        return x
    cosine, sine = (e.constant(wave(2 * np.pi * turns).astype(np.float32)) for wave in (np.cos, np.sin))
    if len(x) == 1:
        return [e.mul(x[0], cosine), e.mul(x[0], sine)]
    return [e.sub(e.mul(x[0], cosine), e.mul(x[1], sine)), e.add(e.mul(x[0], sine), e.mul(x[1], cosine))]


def _transform(e: Emitter, x: Complex, sign: int) -> Complex:
    """Along the last axis, in Stockham's order, which needs no reversal of bits.

    The data is (rows, done, left): `left` interleaved subsequences, each transformed at the length `done`.
    """
    shape, done, left = x[0].shape, 1, x[0].shape[-1]
    check_known(left, "points in a transform")
    for radix in reversed(list(_factors(left))):
        left //= radix
        if radix == 2:
            x = [e.reshape(part, (-1, done, 2 * left)) for part in x]
            even, odd = ([e.slice(part, 2, start, start + left) for part in x] for start in (0, left))
            odd = _turned(e, odd, sign * np.arange(done)[:, None] / (2 * done))
            pairs = zip([*even, e.constant(0.0)], odd, strict=False)
            x = [e.concat([e.add(a, b), e.sub(a, b)], 1) for a, b in pairs]
        else:
            check_known(radix * radix * done, "factors in a step of a transform")
            turns = np.outer(np.arange(radix * done), np.arange(radix)) / (radix * done)
            x = [e.reshape(part, (-1, 1, done, radix, left)) for part in x]
            x = [e.reduce("sum", part, [3]) for part in _turned(e, x, sign * turns.reshape(radix, done, radix, 1))]
        done *= radix
    return [e.reshape(part, shape) for part in x]


def _parts(e: Emitter, x: Tensor) -> Complex:
    if not (e.equal(x.shape[-1], 1) or e.equal(x.shape[-1], 2)):
        raise InputError(f"the last axis of shape {x.shape} is not of real or of complex numbers")
    return [e.reshape(e.slice(x, -1, part, part + 1), x.shape[:-1]) for part in range(sample(x.shape[-1]))]


def _stacked(e: Emitter, x: Complex, count: int) -> Tensor:
    parts = [*x, e.expand(e.constant(0.0), x[0].shape)][:count]
    return e.concat([e.reshape(part, (*part.shape, 1)) for part in parts], -1)


def _resized(e: Emitter, x: Complex, length: int) -> Complex:
    return [e.pad(part, [*[(0, 0)] * (len(part.shape) - 1), (0, length - part.shape[-1])]) for part in x]


@operator("DFT", note=_NOTE)
def _dft(e: Emitter, node: Node) -> Tensor:
    x, inverse, onesided = node[0], node.attribute("inverse", 0), node.attribute("onesided", 0)
    axis = positive_axis(int(np.ravel(node.integers("axis", 2, 1 if node.opset < 20 else -2))[0]), x)
    last, to_real = len(x.shape) - 2, inverse and onesided
    (length,) = node.integers("dft_length", 1, [2 * (x.shape[axis] - 1) if to_real else x.shape[axis]])
    if axis > last or _bound(length) < 1:
        raise InputError(f"shape {x.shape} has no transform of length {length} along axis {axis}")
    parts = [e.transpose(part, [*range(axis), *range(axis + 1, last + 1), axis]) for part in _parts(e, x)]
    if to_real:  # Each frequency stands for its mirror image too, but those that are their own.
        bins = positions(length // 2 + 1)
        shares = e.constant(np.where(2 * bins % length, 2, 1).astype(np.float32))
        parts = [e.mul(part, shares) for part in _resized(e, parts, len(bins))]
    parts = _transform(e, _resized(e, parts, length), 1 if inverse else -1)[: 1 if to_real else 2]
    if inverse:
        parts = [e.mul(part, 1 / length) for part in parts]
    elif onesided:
        parts = _resized(e, parts, length // 2 + 1)
    back = partial(e.transpose, axes=[*range(axis), last, *range(axis, last)])
    return _stacked(e, list(map(back, parts)), 1 if to_real else 2)


@operator("STFT", note=_NOTE)
def _stft(e: Emitter, node: Node) -> Tensor:
    x, (step,), window = node[0], node.integers("frame_step", 1), node.optional(2)
    (length,) = node.integers("frame_length", 3, window.shape if window else x.shape[1:2])
    if min(step, _bound(length)) < 1 or not e.at_least(x.shape[1], length, "the signal is shorter than a frame"):
        raise InputError(f"a signal of {x.shape[1]} samples has no frames of {length} in steps of {step}")
    if window and not e.equal(window.shape, (length,)):
        raise InputError(f"a window of shape {window.shape} does not suit frames of {length}")
    count = (x.shape[1] - length) // step + 1
    check_known(count * length, "samples in all frames")
    samples = positions(count)[:, None] * step + positions(length)
    frames = [e.take(part, 1, samples, (count, length)) for part in ([x] if len(x.shape) == 2 else _parts(e, x))]
    parts = _transform(e, [e.mul(part, window or 1.0) for part in frames], -1)
    return _stacked(e, _resized(e, parts, length // 2 + 1) if node.attribute("onesided", 1) else parts, 2)
