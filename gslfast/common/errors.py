"""What gslfast raises and warns with."""


class InputError(ValueError):
    """A table, option or config that cannot be used. The message names the cause."""


class InputWarning(UserWarning):
    """Input that was usable only after a change, such as leaving out an empty row."""
