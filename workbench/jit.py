"""Numba entry points that are cached on disk and say when they are first compiled."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


@cache
def _announce(is_cached: bool) -> None:
    """Cached, so that a process says this once, however many kernels it compiles."""
    from tqdm import tqdm

    kept = ", once; the result is cached" if is_cached else ". To keep it, set NUMBA_CACHE_DIR to a writable folder"
    tqdm.write(f"Compiling with Numba. This takes about a minute{kept}.", file=sys.stderr)  # clear of any progress bar


def kernel(function: Function) -> Function:
    """Compile `function` with Numba. Keep its helpers in its module: the cache sees no edit to another file."""
    dispatcher: Any
    try:
        dispatcher, is_cached = numba.njit(cache=True, nogil=True)(function), True
    except RuntimeError:  # neither the package's folder nor the user's cache can be written to
        dispatcher, is_cached = numba.njit(nogil=True)(function), False
    if dispatcher is function:  # NUMBA_DISABLE_JIT, for debugging
        return function
    # The dispatcher turns to its compiler only after a miss in the cache on disk.
    compile_now = dispatcher._compiler.compile

    def announce_and_compile(*arguments: Any) -> Any:
        _announce(is_cached)
        return compile_now(*arguments)

    dispatcher._compiler.compile = announce_and_compile
    return cast(Function, dispatcher)


def helper(function: Function) -> Function:
    """Compile a part of a kernel that allocates nothing, so that passing arrays to it counts no references."""
    options: dict[str, Any] = {"_nrt": False, "forceinline": True, "no_cpython_wrapper": True}
    return cast(Function, numba.njit(**options)(function))
