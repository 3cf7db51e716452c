"""Index and combine records of arrays that share their first axis."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np


@dataclass
class PerTable:
    """A record of arrays whose first axis is the table. It is indexed and assigned to like one of them.

    Fields of other types are shared by all the tables.
    """

    def __getitem__(self, tables: Any) -> Self:
        return replace(self, **{name: value[tables] for name, value in self._per_table()})

    def __setitem__(self, tables: Any, other: Self) -> None:
        for name, value in self._per_table():
            value[tables] = getattr(other, name)

    def map(self, function: Callable[..., np.ndarray], *others: Self) -> Self:
        """Apply `function` to each array, together with the same array of each of `others`."""
        mapped: dict[str, Any] = {}
        for name, value in self._per_table():
            rest = [getattr(other, name) for other in others]
            if isinstance(value, PerTable):
                mapped[name] = value.map(function, *rest)
            else:
                mapped[name] = function(value, *rest)
        return replace(self, **mapped)

    def followed_by(self, *others: Self) -> Self:
        """Concatenate this record's tables with those of `others`."""
        return self.map(lambda *arrays: np.concatenate(arrays), *others)

    def _per_table(self) -> list[tuple[str, Any]]:
        values = ((name, getattr(self, name)) for name in self.__dataclass_fields__)
        return [(name, value) for name, value in values if isinstance(value, np.ndarray | PerTable)]
