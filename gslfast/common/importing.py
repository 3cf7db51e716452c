"""Importing heavy libraries."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType


@contextmanager
def collector_paused() -> Iterator[None]:
    """For importing and compiling, where the garbage collector finds little and takes a fifth of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def import_quickly(name: str) -> ModuleType:
    """Import a module by name with the garbage collector paused, which is faster."""
    with collector_paused():
        return import_module(name)
