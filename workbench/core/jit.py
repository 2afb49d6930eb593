"""Numba entry points, which are compiled at their first use, by one process, and then cached on disk."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import register_jitable

from workbench.core.collector import paused_collector

Function = TypeVar("Function", bound=Callable[..., Any])

_kernels: list[Any] = []
_awaited: list[Any] = []


class _OptimisedOnce(JITCodeLibrary):
    """Numba itself would optimise each function thrice, and again in each caller."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        passes, builder = self._codegen._module_pass_manager(opt=2)
        passes.run(self._final_module, builder)


class _LinkedOnly(_OptimisedOnce):
    """A helper is optimised, and turned into machine code, only as a part of its kernel."""

    def _optimize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # keeps a copy, for the callers
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"


class _KernelCompiler(Compiler):
    library: type[JITCodeLibrary] = _OptimisedOnce

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.state.library = self.library(self.state.targetctx.codegen(), "workbench")
        self.state.library.enable_object_caching()


class _HelperCompiler(_KernelCompiler):
    library = _LinkedOnly


def kernel(function: Function) -> Function:
    """Compile `function` with Numba. Keep its helpers in its module: the cache sees no edit to another file."""
    dispatcher: Any
    options: dict[str, Any] = {"nogil": True, "no_cfunc_wrapper": True, "pipeline_class": _KernelCompiler}
    try:
        dispatcher = numba.njit(cache=True, **options)(function)
    except RuntimeError:  # neither the package's folder nor the user's cache can be written to
        dispatcher = numba.njit(**options)(function)
    if dispatcher is function:  # NUMBA_DISABLE_JIT, for debugging
        return function
    # The dispatcher turns to its compiler only after a miss in the cache on disk.
    load_or_compile, compile_now = dispatcher.compile, dispatcher._compiler.compile

    def take_turns(signature: Any) -> Any:
        with global_compiler_lock, _turn(dispatcher):  # in this order, or two threads could each hold one
            _forget_stale(dispatcher)
            return load_or_compile(signature)

    def announce_and_compile(*arguments: Any) -> Any:
        with _awaiting(dispatcher), paused_collector():
            return compile_now(*arguments)

    dispatcher.compile, dispatcher._compiler.compile = take_turns, announce_and_compile
    _kernels.append(dispatcher)
    return cast(Function, dispatcher)


def helper(function: Function) -> Function:
    """A part of a kernel that allocates nothing, so that passing arrays to it counts no references."""
    return _part(function, _nrt=False, forceinline=True)


def allocating_helper(function: Function) -> Function:
    """A part of a kernel that makes arrays."""
    return _part(function, _nrt=True)


def progress() -> tuple[int, int] | None:
    """While this process waits for a kernel: how many are ready, and how many it may need at most."""
    return (sum(bool(each.overloads) for each in _kernels), len(_kernels)) if _awaited else None


def _part(function: Function, **options: Any) -> Function:
    # Unlike `njit`, this does not compile a function again for each constant that it is called with.
    return cast(Function, register_jitable(pipeline_class=_HelperCompiler, no_rewrites=True, **options)(function))


def _forget_stale(dispatcher: Any) -> None:
    """Numba reads an index before it sees that it is stale, and an older release's may name a class that has gone."""
    if dispatcher.stats.cache_path:
        try:
            dispatcher._cache._cache_file._load_index()
        except (AttributeError, ImportError):
            dispatcher._cache.flush()


@contextmanager
def _turn(dispatcher: Any) -> Iterator[None]:
    """A process waits for a kernel that another is compiling, and then finds it in the cache."""
    from filelock import FileLock, Timeout

    with ExitStack() as held:
        if folder := dispatcher.stats.cache_path:
            function = dispatcher.py_func
            lock = FileLock(Path(folder, f"{function.__module__}.{function.__name__}.lock"))
            try:
                held.enter_context(lock.acquire(blocking=False))
            except Timeout:
                with _awaiting(dispatcher):
                    held.enter_context(lock)
            except OSError:  # another user's lock, or a disk without locks: at worst the work is done twice
                pass
        yield


@contextmanager
def _awaiting(dispatcher: Any) -> Iterator[None]:
    _announce(is_cached=bool(dispatcher.stats.cache_path))
    _awaited.append(dispatcher)
    try:
        yield
    finally:
        _awaited.pop()


@cache
def _announce(is_cached: bool) -> None:
    """Cached, so that a process says this once, however many kernels it compiles."""
    from tqdm import tqdm

    kept = ", once; the result is cached" if is_cached else ". To keep it, set NUMBA_CACHE_DIR to a writable folder"
    text = f"Compiling with Numba. This takes about a minute{kept}."
    tqdm.write(text, file=sys.stderr)  # clear of any progress bar
