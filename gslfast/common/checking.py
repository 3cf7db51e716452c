"""Declare options and check their values, for fitting, reading and analysis. This is quick to import."""

from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from gslfast.common.errors import InputError
from gslfast.common.text import suggestion


def option(default: Any, description: str, changes: str | None = None, **bounds: Any) -> Any:
    """Declare a field, whose description is the help of its keyword, its flag and its config key.

    `changes` is "model" for an option that a user's solver must take by name, and "objective" for one that
    it may ignore but is judged by. Fits compete for the best objective only if they agree in both kinds.
    """
    facts: Any = {"changes": changes} if changes else None
    return Field(default, description=description, json_schema_extra=facts, **bounds)


class CheckedOptions(BaseModel):
    """Holds a frozen set of options, and raises an `InputError` for a wrong name or value."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)
    _noun: ClassVar[str] = "option"
    _synonyms: ClassVar[dict[str, str]] = {}  # from a name in other tools to ours

    @classmethod
    def that_change(cls, what: str) -> list[str]:
        """List the options that were declared with `changes=what`."""
        facts = {"changes": what}
        return [name for name, field in cls.model_fields.items() if field.json_schema_extra == facts]

    def __init__(self, **keywords: Any) -> None:
        """Check and store the options, or raise an `InputError` that names the first fault."""
        known = type(self).model_fields
        if unknown := keywords.keys() - known.keys():
            name = min(unknown)
            meant = self._synonyms.get(name, name)
            raise InputError(f"unknown {self._noun} {name!r}; {suggestion(meant, known)}")
        try:
            super().__init__(**keywords)
        except ValidationError as errors:
            error = errors.errors()[0]
            cause = error.get("ctx", {}).get("error")
            if isinstance(cause, InputError):
                raise cause from None
            wanted = error["msg"].replace("Input should", "must")
            wanted = wanted.replace("a valid boolean", "true or false")
            raise InputError(f"{error['loc'][0]} {wanted}, not {error['input']!r}") from None
