"""Parsing of YAML files into validated pydantic models."""

import os
import re
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, BeforeValidator, ValidationError

from odpg_video.errors import InputError

_UNQUOTED_COLOR = re.compile(r"[ \t]+(#(?:[0-9a-f]{3}){1,2})[ \t]*(?:[\r\n\0]| #)", re.IGNORECASE)


def normalize_case(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


CaseInsensitive = BeforeValidator(normalize_case)


def resolve_relative_path(file: Path, name: str | Path) -> Path:
    """Return `name`, with `~` expanded, relative to the directory of `file`."""
    return file.parent / os.path.expanduser(name)  # noqa: PTH111 (Path.expanduser raises on ~copy.jpg)


class SettingsError(InputError, ValidationError):  # type: ignore[misc]  # final only in pydantic's type stubs
    """An invalid setting, which can be caught as `InputError` or as pydantic's `ValidationError`."""

    def __str__(self) -> str:
        return _format_validation_error(self)


class _TextLoader(yaml.BaseLoader):
    """Loads every scalar as a string, because YAML's implicit typing parses 010 as 8 and 1:30 as 90."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping: dict[str, Any] = {}
        for key_node, value_node in node.value:
            key = str(key_node.value).strip().lower().replace("-", "_")
            if key in mapping:
                raise yaml.MarkedYAMLError(problem=f"{key} is set twice", problem_mark=key_node.start_mark)
            mapping[key] = _read_unquoted_color(value_node) or self.construct_object(value_node, deep=True)
        return {key: value for key, value in mapping.items() if value not in ("", "~", "null")}


def _read_unquoted_color(node: yaml.Node) -> str:
    """Return the hex color in a line such as `background: #ff8800`, which YAML parses as a comment, or ""."""
    match = _UNQUOTED_COLOR.match(node.start_mark.buffer or "", node.start_mark.pointer or 0)
    return match[1] if match else ""


def read_settings[Model: BaseModel](path: Path, model: type[Model]) -> Model:
    try:
        values = yaml.load(path.read_bytes(), _TextLoader) or {}
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; give the path of a YAML file") from error
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise InputError(f"{path}: {line}{error.problem}; write one 'name: value' a line") from error
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path}: not readable as YAML; save it as plain UTF-8 text") from error
    if not isinstance(values, dict):
        raise InputError(f"{path}: holds no settings; write one 'name: value' a line")
    return validate_settings(values, model, str(path))


def validate_settings[Model: BaseModel](values: dict[str, Any], model: type[Model], source: str) -> Model:
    """Return `values` as a `model`, or raise an `InputError` that names `source` and every invalid setting."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        raise InputError(f"{source}: {_format_validation_error(error)}") from error


def _format_validation_error(error: ValidationError) -> str:
    problems = []
    for problem in error.errors():
        name, cause = ".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden":
            problems.append(f"{name} is not a setting, check its spelling")
        elif problem["type"] == "missing":
            problems.append(f"{name} is missing, add it")
        else:
            problems.append(f"{name} is {problem['input']!r}: {cause}" if name else cause)
    return "; ".join(problems)
