"""Reading config files as people mean them.

Snakemake's own reading follows YAML 1.1, where `1e5` is text, `007` is 7 and a key `no` is False. It also
merges the default experiments into the user's. So the files are read again here.
"""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from gslfast.errors import InputError

SECTIONS = ("sweeps", "tables", "studies")


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        """Keys are the text that was typed, and each stands once."""
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and not key.tag.endswith(":merge"):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(None, None, f"{key.value!r} stands twice", key.start_mark)
                seen.add(key.value)
                key.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)

    def whole_number(self, node: Any) -> int | str:
        """No octal and no base 60."""
        return int(node.value) if re.fullmatch(r"[-+]?(0|[1-9](_?\d)*)", node.value) else node.value


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.whole_number)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", _Loader.construct_yaml_str)
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = yaml.load(file, _Loader)
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"cannot read {path}: {error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold keys and values, such as `sweeps:`")
    return content


def layered(defaults: Mapping[str, Any], given: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """The given configs merged over the defaults, whose experiments count only if the given name none."""
    merged: dict[str, Any] = {}
    for each in given:
        merged = _merged(merged, each)
    dropped = SECTIONS if merged.keys() & set(SECTIONS) else ()
    return {key: value for key, value in defaults.items() if key not in dropped} | merged


def _merged(under: Any, over: Any) -> Any:
    if not isinstance(over, Mapping):
        return over
    under = under if isinstance(under, dict) else {}
    return under | {key: _merged(under.get(key), value) for key, value in over.items()}
