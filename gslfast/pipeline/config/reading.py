"""Read config files as people mean them, and lay the user's over the default one.

Snakemake's own reading follows YAML 1.1, where `1e5` is text, `007` is 7 and a key `no` is False. It also
merges the default experiments into the user's. So the files are read again here.
"""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import yaml

from gslfast.common.errors import InputError

SECTIONS = ("sweeps", "tables", "studies")
MAX_VALUES = 2_000_000  # with every alias written out
_TEXT = "tag:yaml.org,2002:str"
_NAMING_KEYS = ("output", "path", "sheet", "experiment", "title", "caption")  # `2024_02` is no number there


class _Loader(yaml.SafeLoader):
    def construct_document(self, node: Any) -> Any:
        """Build the document, refusing one that has too many values once its aliases are expanded."""
        if _size(node, {}) > MAX_VALUES:
            raise yaml.YAMLError(f"with its aliases written out, it has more than {MAX_VALUES:,} values")
        return super().construct_document(node)

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        """Read a mapping whose keys are the text that was typed, and refuse a key that stands twice."""
        seen = set()
        for key, value in node.value:
            if isinstance(key, yaml.ScalarNode) and not key.tag.endswith(":merge"):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(None, None, f"{key.value!r} stands twice", key.start_mark)
                seen.add(key.value)
                key.tag = _TEXT
                if key.value in _NAMING_KEYS and value.tag.endswith((":int", ":float", ":bool")):
                    value.tag = _TEXT
        return super().construct_mapping(node, deep)

    def whole_number(self, node: Any) -> int | str:
        """Read a decimal integer. What YAML would take for octal or base 60 stays text."""
        return int(node.value) if re.fullmatch(r"[-+]?(0|[1-9](_?\d)*)", node.value) else node.value


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.whole_number)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", _Loader.construct_yaml_str)
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)


def read_yaml(path: Path) -> dict[str, Any]:
    """Read one config file."""
    try:
        with path.open("rb") as file:
            content = yaml.load(file, _Loader)
    except (OSError, yaml.YAMLError, RecursionError) as error:
        raise InputError(f"cannot read {path}: {error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold keys and values, such as `sweeps:`")
    return content


def read_argument(argument: str) -> dict[str, Any]:
    """Read one `KEY=VALUE` of `--config`."""
    key, _, text = argument.partition("=")
    try:
        return {key: text.strip("'\"") if key in _NAMING_KEYS else yaml.load(text, _Loader)}
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"cannot read --config {key}: {error}") from None


def layered(defaults: Mapping[str, Any], given: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """Merge the given configs over the defaults.

    The default experiments count only if the given name none, or only change keys of the default ones.
    """
    merged: dict[str, Any] = {}
    for each in given:
        merged = _merged(merged, each)
    if _only_adjusts(merged, defaults):
        return _merged(dict(defaults), merged)
    dropped = (*SECTIONS, "figures") if merged.keys() & set(SECTIONS) else ()
    return {key: value for key, value in defaults.items() if key not in dropped} | merged


def place_of(keys: list[Any], files: Iterable[Path]) -> str:
    """Describe where the config files give a key, or its nearest parent, as ` (mine.yaml, line 7)`."""
    deepest, place = 1, ""
    for file in files:
        with suppress(OSError, yaml.YAMLError, RecursionError):
            node = yaml.compose(file.read_bytes(), _Loader)
            for depth, key in enumerate(keys, start=1):
                pairs = [pair for pair in _pairs_in(node) if pair[0].value == str(key)]
                if not pairs:
                    break
                found, node = pairs[0]
                if depth >= deepest:
                    deepest, place = depth, f" ({file.name}, line {found.start_mark.line + 1})"
    return place


def _pairs_in(node: Any) -> list[tuple[Any, Any]]:
    """List the keys and values of a mapping, or of all the mappings in a list."""
    if isinstance(node, yaml.SequenceNode):
        return [pair for each in node.value for pair in _pairs_in(each)]
    return node.value if isinstance(node, yaml.MappingNode) else []


def _only_adjusts(given: Mapping[str, Any], defaults: Mapping[str, Any]) -> bool:
    """Say whether the given experiments are all default ones, and set no family, path or example."""
    sections = [name for name in ("sweeps", "tables") if given.get(name)]
    for section in sections:
        if not (isinstance(given[section], Mapping) and isinstance(defaults.get(section), Mapping)):
            return False
        for name, entry in given[section].items():
            is_known = name in defaults[section] and isinstance(entry, Mapping)
            if not is_known or entry.keys() & {"family", "path", "example"}:
                return False
    return bool(sections)


def _merged(under: Any, over: Any) -> Any:
    """Merge nested mappings recursively. Where both have a value, that of `over` wins."""
    if not isinstance(over, Mapping):
        return over
    under = under if isinstance(under, dict) else {}
    return under | {key: _merged(under.get(key), value) for key, value in over.items()}


def _size(node: yaml.Node, known: dict[int, float]) -> float:
    """Count the values in a YAML node, with each alias expanded."""
    if isinstance(node, yaml.ScalarNode):
        return 1
    if id(node) not in known:
        known[id(node)] = float("inf")  # for a node that holds itself
        children = chain.from_iterable(node.value) if isinstance(node, yaml.MappingNode) else node.value
        known[id(node)] = 1 + sum(_size(each, known) for each in children)
    return known[id(node)]
