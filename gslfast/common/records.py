"""Index and combine records of arrays that share their first axis."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np


@dataclass
class PerTable:
    """Holds arrays whose first axis is the table, and is indexed and assigned to like one of them.

    Fields of other types are shared by all the tables.
    """

    def __getitem__(self, tables: Any) -> Self:
        """Return a record of the same class in which each array is indexed by `tables`."""
        return replace(self, **{name: value[tables] for name, value in self._per_table()})

    def __setitem__(self, tables: Any, other: Self) -> None:
        """Overwrite these `tables` in each array with the same array of `other`, in place."""
        for name, value in self._per_table():
            value[tables] = getattr(other, name)

    def map(self, function: Callable[..., np.ndarray], *others: Self) -> Self:
        """Return a record in which each array is `function` of that array and the same arrays of `others`."""
        mapped: dict[str, Any] = {}
        for name, value in self._per_table():
            rest = [getattr(other, name) for other in others]
            if isinstance(value, PerTable):
                mapped[name] = value.map(function, *rest)
            else:
                mapped[name] = function(value, *rest)
        return replace(self, **mapped)

    def followed_by(self, *others: Self) -> Self:
        """Return a record with this one's tables and then those of `others`."""
        return self.map(lambda *arrays: np.concatenate(arrays), *others)

    def _per_table(self) -> list[tuple[str, Any]]:
        """List the name and value of each field that has an axis of tables: arrays and nested records."""
        values = ((name, getattr(self, name)) for name in self.__dataclass_fields__)
        return [(name, value) for name, value in values if isinstance(value, np.ndarray | PerTable)]
