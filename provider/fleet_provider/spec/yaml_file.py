"""Reads a fleet file into plain values, and remembers the line of each.

A scalar becomes a number or a boolean only where it would be written back letter for letter. All others stay
text, for the field to judge, so that YAML 1.1's readings of `no`, `010`, `1:30` and `1.10` never apply.
"""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

import yaml

from .errors import Location, Problem, SpecError, dotted
from .fleet_file import FilePath, FleetFile
from .limits import MAX_DEPTH, MAX_FILE_BYTES, MAX_VALUES, TOO_DEEP, TOO_MANY_VALUES

_LOADER = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader
_TAG = "tag:yaml.org,2002:"
_PLAIN_TAGS = {None, *(_TAG + name for name in ("str", "int", "float", "bool", "null", "map", "seq"))}
_PASTING_FAULTS = {
    r"^```": "remove the Markdown fence on line {}",
    r"^ *\t": "indent line {} with spaces, not tabs",
    r"(^ *|[:-])\xa0": "line {} has a no-break space, so type a plain one",
}


def read_fleet_file(path: FilePath) -> dict[str, Any]:
    """Returns the file's raw mapping, not yet validated, with relative key paths made absolute."""
    file = parse_file(path)
    if file.problems:
        raise SpecError(file.problems, file.name)
    return file.values


def parse_file(path: FilePath) -> FleetFile:
    name = os.fspath(path)
    builder = _Builder(Path(name).absolute().parent)
    try:
        values = builder.build(_compose(_decode(_read(Path(name)))), ())
    except SpecError as error:
        raise SpecError(error.problems, name) from None
    return FleetFile(name, values, builder.lines, tuple(dict.fromkeys(builder.problems)))


def _refuse(message: str, line: int | None = None) -> NoReturn:
    raise SpecError([Problem("", message, line)]) from None


def _line(item: Any) -> int:
    return int(item.start_mark.line) + 1


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except (OSError, ValueError) as error:
        _refuse(f"cannot be read: {getattr(error, 'strerror', None) or 'not a valid path'}")
    if len(data) > MAX_FILE_BYTES:
        _refuse("is larger than the limit of 1 MB; split the fleet")
    return data


def _decode(data: bytes) -> str:
    try:
        # YAML and JSON tell their encodings apart by the same first bytes.
        return data.decode(json.detect_encoding(data)).lstrip("\ufeff")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        _refuse("is not UTF-8 or UTF-16 text; save it as UTF-8", line)


def _compose(source: str) -> yaml.Node:
    try:
        _scan(source)
        documents = [node for node in yaml.compose_all(source, _LOADER) if node.tag != _TAG + "null"]
    except yaml.MarkedYAMLError as error:
        _refuse_syntax(error, source)
    except (yaml.YAMLError, UnicodeError):
        control = re.search("[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f]", source)
        line = source.count("\n", 0, control.start()) + 1 if control else None
        _refuse("holds a character that YAML does not allow; remove it", line)
    if len(documents) > 1:
        _refuse("starts a second YAML document; keep one fleet in a file", _line(documents[1]))
    if not documents:
        _refuse("is empty; a fleet needs `nodes` or `ssh_config`")
    if not isinstance(documents[0], yaml.MappingNode):
        _refuse("must be a mapping of fields, such as `nodes: 2`", _line(documents[0]))
    return documents[0]


def _refuse_syntax(error: yaml.MarkedYAMLError, source: str) -> NoReturn:
    # PyYAML's full text shows the source, and its parser quotes what it found: either may be a secret.
    cause = re.sub(r"""\s(['"]).{2,}\1$""", "", error.problem or "")
    line = error.problem_mark.line + 1 if error.problem_mark else None
    if "nesting depth" in cause:
        _refuse(TOO_DEEP, line)
    if error.context_mark and error.context_mark.line + 1 != line:
        cause += f" (in what starts on line {error.context_mark.line + 1})"
    _refuse(f"is not valid YAML: {cause}; {_remedy(source)}", line)


def _remedy(source: str) -> str:
    for pattern, remedy in _PASTING_FAULTS.items():
        if found := re.search(pattern, source, re.MULTILINE):
            return remedy.format(source.count("\n", 0, found.start()) + 1)
    return "check the indentation and the quotes"


def _scan(source: str) -> None:
    """Refuses deep nesting before the composer, which recurses in C, can overflow its stack."""
    depth = 0
    for count, event in enumerate(yaml.parse(source, _LOADER)):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            _refuse(TOO_DEEP, _line(event))
        if count > 2 * MAX_VALUES:
            _refuse(TOO_MANY_VALUES)
        if getattr(event, "tag", None) not in _PLAIN_TAGS:
            _refuse("YAML tags are not supported; put a value that starts with ! in quotes", _line(event))


def _scalar(node: yaml.Node) -> object:
    kind, source = node.tag.removeprefix(_TAG), node.value
    if kind == "null":
        return None
    if kind == "bool" and source in ("true", "false"):
        return source == "true"
    if kind == "int" and re.fullmatch(r"0|-?[1-9][0-9]{0,14}", source):
        return int(source)
    if kind == "float" and re.fullmatch(r"-?[0-9]+\.[0-9]*[1-9]", source) and str(float(source)) == source:
        return float(source)
    return source


class _Builder:
    def __init__(self, folder: Path) -> None:
        self.lines: dict[Location, int] = {}
        self.problems: list[Problem] = []
        self._folder = folder
        self._count = 0

    def build(self, node: yaml.Node, at: Location) -> Any:
        self._spend(node, len(at))
        if isinstance(node, yaml.MappingNode):
            values = {}
            for name, (key, value) in self._entries(node, at, len(at)).items():
                self.lines[(*at, name)] = _line(key)
                values[name] = self.build(value, (*at, name))
            return values
        if isinstance(node, yaml.SequenceNode):
            items = [item for item in node.value if item.tag != _TAG + "null"]
            self.lines.update({(*at, index): _line(item) for index, item in enumerate(items)})
            return [self.build(item, (*at, index)) for index, item in enumerate(items)]
        scalar = _scalar(node)
        if at[-1] == "identity_file" and at[0] in ("ssh_config", "login") and scalar is not None:
            return self._key_path(node.value.strip())
        return scalar

    def _key_path(self, path: str) -> str:
        return path if not path or path.startswith("~") else str(self._folder / path)

    def _spend(self, node: yaml.Node, depth: int) -> None:
        self._count += 1
        if self._count > MAX_VALUES:
            _refuse(TOO_MANY_VALUES, _line(node))
        if depth > MAX_DEPTH:
            _refuse(TOO_DEEP, _line(node))

    def _entries(self, node: yaml.Node, at: Location, depth: int) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, value in node.value:
            self._spend(key, depth)
            if not isinstance(key, yaml.ScalarNode):
                _refuse("a key must be a plain name; put a value that starts with { in quotes", _line(key))
            if key.tag == _TAG + "merge":
                for source in self._merge_sources(value, depth):
                    for name, entry in self._entries(source, at, depth + 1).items():
                        merged.setdefault(name, entry)
            elif key.value in own:
                message = f"is given twice (first on line {_line(own[key.value][0])}); keep one"
                self.problems.append(Problem(dotted((*at, key.value)), message, _line(key)))
            else:
                own[key.value] = key, value
        return merged | own

    def _merge_sources(self, node: yaml.Node, depth: int) -> Iterator[yaml.Node]:
        for source in node.value if isinstance(node, yaml.SequenceNode) else [node]:
            self._spend(source, depth)
            if not isinstance(source, yaml.MappingNode):
                _refuse("`<<` must name a mapping or a list of mappings", _line(source))
            yield source
