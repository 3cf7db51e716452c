"""The options of a fit, checked in one place for the API, the command line and the pipeline."""

import math
import os
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np

from gslfast.errors import InputError
from gslfast.text import suggestion

MAX_K = 10_000
MAX_STARTS = 100_000
MAX_THREADS = 4_096
_IN_LOGMULT = {"diagonal": "exclude", "symmetric": "equal_scores", "weighting": "weights"}


@dataclass(frozen=True, eq=False)
class Options:
    """Everything but the table and k. None leaves the choice to the solver."""

    starts: int | None = None
    seed: int = 0
    threads: int | None = None
    smoothing: float = 0.0
    exclude: Any = None  # a boolean mask of the table's shape, or "diagonal"
    max_iterations: int | None = None
    max_seconds: float | None = None
    certify: Literal["quick", "thorough"] = "quick"
    equal_scores: bool = False
    weights: Literal["marginal", "uniform", "none"] = "marginal"

    def __post_init__(self) -> None:
        limits = {"starts": MAX_STARTS, "threads": MAX_THREADS, "max_iterations": 2**62}
        for name, most in limits.items():
            if getattr(self, name) is not None:
                object.__setattr__(self, name, whole_number(name, getattr(self, name), 1, most))
        object.__setattr__(self, "seed", whole_number("seed", self.seed, 0, 2**63 - 1))
        if not (_is_number(self.smoothing) and 0 <= self.smoothing < 1):
            raise InputError(f"smoothing must be at least 0 and below 1, not {self.smoothing!r}")
        object.__setattr__(self, "smoothing", float(self.smoothing))
        if self.max_seconds is not None and not (_is_number(self.max_seconds) and self.max_seconds > 0):
            raise InputError(f"max_seconds must be a positive number, not {self.max_seconds!r}")
        if isinstance(self.exclude, str) and self.exclude != "diagonal":
            raise InputError(f"exclude must be a boolean mask or 'diagonal', not {self.exclude!r}")
        if not isinstance(self.equal_scores, bool | np.bool_):
            raise InputError(f"equal_scores must be true or false, not {self.equal_scores!r}")
        _check_choice("certify", self.certify, ("quick", "thorough"))
        _check_choice("weights", self.weights, ("marginal", "uniform", "none"))

    @classmethod
    def from_keywords(cls, keywords: dict[str, Any]) -> "Options":
        """Like `Options(**keywords)`, but an unknown name is refused with the nearest known one."""
        known = [field.name for field in fields(cls)]
        for name in keywords:
            if name not in known:
                hint = suggestion(_IN_LOGMULT.get(name, name), known)
                raise InputError(f"unknown option {name!r}; {hint}")
        return cls(**keywords)

    @property
    def thread_count(self) -> int:
        """`threads`, or else the cores that this process may use."""
        if self.threads is not None:
            return self.threads
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def checked_k(k: Any) -> int:
    return whole_number("k", k, 0, MAX_K)


def whole_number(name: str, value: Any, least: int, most: int) -> int:
    """`value` as an int, if it is a whole number from `least` to `most`."""
    if not (_is_number(value) and (isinstance(value, Integral) or (math.isfinite(value) and value % 1 == 0))):
        raise InputError(f"{name} must be a whole number, not {value!r}")
    if value < least:
        raise InputError(f"{name} must be at least {least}, but is {'negative: ' * bool(value < 0)}{value}")
    if value > most:
        raise InputError(f"{name} must be at most {most:,}, but is {value}")
    return int(value)


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _check_choice(name: str, value: Any, choices: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
