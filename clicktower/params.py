"""Reading and writing params.yaml."""

import difflib
import inspect
import io
from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap
from ruamel.yaml.error import YAMLError
from ruamel.yaml.representer import RoundTripRepresenter

from clicktower.errors import InputError
from clicktower.settings import Settings


class _Representer(RoundTripRepresenter):
    """Spells out null. A class of its own, as a change to ruamel's would reach DVC's lock file too."""


_Representer.add_representer(
    type(None), lambda out, _: out.represent_scalar("tag:yaml.org,2002:null", "null")
)


def _yaml() -> YAML:
    yaml = YAML()
    yaml.Representer, yaml.width, yaml.preserve_quotes = _Representer, 4096, True
    return yaml


def _defaults(section: Any, depth: int = 0) -> CommentedMap:
    """A section's default values, with the descriptions in the settings as comments."""
    document = CommentedMap()
    for field in fields(section):
        value = getattr(section, field.name)
        if is_dataclass(value):
            document[field.name] = _defaults(value, depth + 1)
            comment = ("" if depth else "\n") + (inspect.getdoc(value) or "")
            document.yaml_set_comment_before_after_key(field.name, comment, indent=2 * depth)
        else:
            document[field.name] = list(value) if isinstance(value, tuple) else value
            if description := section.__pydantic_fields__[field.name].description:
                document.yaml_add_eol_comment(description, field.name, column=32)
    return document


def _known_keys(document: Mapping[str, Any], prefix: str = "") -> list[str]:
    keys = [prefix + key for key in document]
    for key, value in document.items():
        if isinstance(value, Mapping):
            keys += _known_keys(value, f"{prefix}{key}.")
    return keys


def _explain(error: Any) -> str:
    key = ".".join(str(part) for part in error["loc"] if part != "[key]")
    if error["type"] == "unexpected_keyword_argument":
        close = difflib.get_close_matches(key, _known_keys(_defaults(Settings())), n=1)
        return f"{key} is not a setting" + (f"; did you mean {close[0]}?" if close else "")
    reason = error["msg"].removeprefix("Value error, ")
    if not key:
        return reason
    return (
        f"{key}: {reason}" if isinstance(error["input"], dict) else f"{key} is {error['input']!r}: {reason}"
    )


def _parse(document: Mapping[str, Any]) -> Settings:
    try:
        return TypeAdapter(Settings).validate_python(document)
    except ValidationError as error:
        problems = "".join(f"\n- {_explain(problem)}" for problem in error.errors())
        raise InputError(f"The settings were refused:{problems}") from None


def _load(path: Path) -> CommentedMap:
    try:
        document = _yaml().load(path.read_bytes())
    except YAMLError as error:
        raise InputError(f"{path.name} is not valid YAML: {error}") from None
    if not isinstance(document, CommentedMap):
        raise InputError(f"{path.name} must hold settings, such as `seed: 0`.")
    return document


def _save(document: CommentedMap, path: Path) -> None:
    text = io.StringIO()
    _yaml().dump(document, text)
    draft = path.with_name(f".{path.name}")
    draft.write_text(text.getvalue(), encoding="utf-8")
    draft.replace(path)


def _fill(document: CommentedMap, defaults: CommentedMap) -> bool:
    """Add what is missing, since DVC can only track settings that are written down. True if anything was."""
    added = False
    for key, value in defaults.items():
        if key not in document:
            document[key], added = value, True
        elif isinstance(value, CommentedMap):
            added |= _fill(document[key], value)
    return added


def _assign(document: CommentedMap, assignment: str) -> None:
    key, equals, text = assignment.partition("=")
    *sections, name = key.strip().split(".")
    if not equals or not name:
        raise InputError(f"--set takes KEY=VALUE, such as train.epochs=4; got {assignment!r}.")
    for section in sections:
        document = document.setdefault(section, CommentedMap())
        if not isinstance(document, dict):
            raise InputError(f"{key} is not a setting.")
    try:
        document[name] = _yaml().load(text)
    except YAMLError:
        raise InputError(f"The value in --set {assignment} is not valid YAML; put it in quotes.") from None


def read_settings(path: Path) -> Settings:
    return _parse(_load(path))


def update_params(path: Path, assignments: Sequence[str]) -> Settings:
    """Apply KEY=VALUE assignments, keeping comments. If any setting is refused, the file stays as it was."""
    document = _load(path)
    for assignment in assignments:
        _assign(document, assignment)
    settings = _parse(document)
    if _fill(document, _defaults(Settings())) or assignments:
        _save(document, path)
    return settings


def write_params(path: Path, settings: Settings) -> None:
    _save(_defaults(settings), path)
