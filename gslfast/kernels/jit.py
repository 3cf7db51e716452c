"""Provide the decorators that compile kernels, and the cache that keeps them on disk.

Numba's own cache misses changes to a callee in another file, needs a writable install folder and trusts
damaged files. This one keeps a checksummed file per kernel, signature, CPU type and source digest.
"""

import hashlib
import os
import pickle
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import platformdirs
from numba.core import compiler, serialize, sigutils
from numba.core.caching import NullCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.core.runtime import rtsys

from gslfast.common.files import atomic_path
from gslfast.common.importing import collector_paused
from gslfast.common.sources import source_digest
from gslfast.kernels.compilers import KernelCompiler, SubroutineCompiler

_OPTIONS = {"nopython": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_ALLOCATORS = {"copy", "empty", "empty_like", "full", "ones", "zeros", "zeros_like"}
_CHECKSUM_BYTES = 32

# The seconds that finished compilations took, and the time at which the current one began, if there is one.
_stopwatch: tuple[float, float | None] = (0.0, None)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls. It is cached on disk and releases the GIL.

    Reference counting takes much of the time to compile, so it is left out unless the function names one of
    `_ALLOCATORS`.
    """
    allocates = not _ALLOCATORS.isdisjoint(function.__code__.co_names)
    options = _OPTIONS | {"nogil": True, "_nrt": allocates}
    dispatcher = _CachedDispatcher(function, targetoptions=options, pipeline_class=KernelCompiler)
    dispatcher._cache = _KernelCache(function)
    return dispatcher


def subroutine(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call.

    It skips reference counting, so it may neither allocate nor return an array.
    """
    decorate = numba.jit(**_OPTIONS, no_cpython_wrapper=True, _nrt=False, pipeline_class=SubroutineCompiler)
    return decorate(function)


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a subroutine that is always inlined, since a call would pass its vectors through memory."""
    compiled = subroutine(function)
    compiled.targetoptions["forceinline"] = True
    return compiled


def seconds_compiling() -> float:
    """Return the seconds that this process has spent so far on compiling and loading kernels."""
    spent, since = _stopwatch
    return spent if since is None else spent + time.monotonic() - since


@cache
def cache_folder() -> Path:
    """Return the folder of compiled kernels, and create it if need be.

    It is the first that can be written of `GSLFAST_CACHE`, the user's cache folder and a temporary folder.
    """
    candidates = os.environ.get("GSLFAST_CACHE"), platformdirs.user_cache_dir("gslfast")
    for candidate in filter(None, candidates):
        with suppress(OSError):
            Path(candidate).mkdir(parents=True, exist_ok=True)
            if os.access(candidate, os.W_OK):
                return Path(candidate)
    return Path(tempfile.mkdtemp(prefix="gslfast-"))


class _KernelCache(NullCache):
    """Keep the compiled forms of one kernel on disk, with a checksummed file for each signature."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def path(self, sig: Any, codegen: Any) -> Path:
        """Return the cache file for this signature, CPU type, version of Numba and state of the source."""
        module = self._function.__module__
        arguments, _ = sigutils.normalize_signature(sig)
        versions = (numba.__version__, sys.implementation.cache_tag, numba.config.BOUNDSCHECK)
        key = repr((source_digest(module), str(arguments), codegen.magic_tuple(), versions))
        name = f"{module.rpartition('.')[2]}.{self._function.__name__}"
        digest = hashlib.sha256(key.encode()).hexdigest()[:24]
        return cache_folder() / f"{name}-{digest}.kernel"

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Load the compiled kernel for this signature, or return None if its file is missing or damaged."""
        try:
            stored = self.path(sig, target_context.codegen()).read_bytes()
        except OSError:
            return None
        checksum, payload = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if hashlib.sha256(payload).digest() != checksum:
            return None
        # Compiled code needs only Numba's runtime. Loading its compiler too would cost 0.6 s a process.
        rtsys.initialize(target_context)
        return compiler.CompileResult._rebuild(target_context, *pickle.loads(payload))

    def save_overload(self, sig: Any, result: Any) -> None:
        """Write the compiled kernel for this signature to the cache, and ignore a failure to write."""
        if result.library.has_dynamic_globals:
            raise TypeError(
                f"{self._function.__name__} holds an address of this process and cannot be cached"
            )
        payload = serialize.dumps(result._reduce())
        # A full disk costs the next process a compilation, and must not cost this one its fit.
        with suppress(OSError), atomic_path(self.path(sig, result.codegen)) as scratch:
            scratch.write_bytes(hashlib.sha256(payload).digest() + payload)


class _CachedDispatcher(CPUDispatcher):
    """Dispatch calls as Numba does, but time each compilation and lock it against other processes."""

    def compile(self, sig: Any) -> Any:
        """Load or compile the kernel for this signature, and first wait for any process that compiles it."""
        with global_compiler_lock, _timed(), collector_paused(), ExitStack() as held:
            path = self._cache.path(sig, self.targetctx.codegen())
            if not path.exists():
                import filelock  # slow to import, and needed only for compiling

                _announce()
                # On a file system without locks, each process compiles for itself. A marker file in place
                # of the lock would outlive a killed process, and the others would wait for ever.
                with suppress(OSError, NotImplementedError):
                    held.enter_context(filelock.FileLock(path.with_suffix(".lock"), fallback_to_soft=False))
            return super().compile(sig)


@contextmanager
def _timed() -> Iterator[None]:
    """Add the time spent inside the block to `seconds_compiling`."""
    global _stopwatch
    _stopwatch = seconds_compiling(), time.monotonic()
    try:
        yield
    finally:
        _stopwatch = seconds_compiling(), None


@cache  # to run once
def _announce() -> None:
    """Tell the user that kernels are being compiled, once a process and only on a terminal."""
    if sys.stderr and sys.stderr.isatty():
        print("gslfast: compiling for this CPU. Later runs will not need to.", file=sys.stderr)
