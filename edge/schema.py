"""From TOML and JSON to frozen dataclasses, with messages that name the key at fault.

A dataclass is the schema: its annotations give the types, and its `__post_init__` may raise `UserError`.
`dataclasses.asdict` goes the other way.
"""

import dataclasses
import difflib
import math
import tomllib
import types
import typing
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, TypeVar

from firmware_bridge.errors import UserError

T = TypeVar("T")

MAX_TOML_BYTES = 1 << 20
_EXPECTED = {float: "a number", int: "a whole number", str: "text in quotes", bool: "true or false"}


class _UnknownKey(UserError):
    def __init__(self, message: str, key: str) -> None:
        super().__init__(message)
        self.key = key


def read_toml(schema: type[T], path: Path) -> T:
    """Read a file that a user typed."""
    if path.stat().st_size > MAX_TOML_BYTES:
        raise UserError(f"{path}: over {MAX_TOML_BYTES >> 20} MiB, too large for a settings file")
    try:
        return build(schema, tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except UnicodeDecodeError:
        raise UserError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise UserError(
            f"{path}: not valid TOML: {error}. Write decimals with a point and text in straight quotes"
        ) from None
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def build(schema: type[T], value: object, where: str = "") -> T:
    """Check `value` against a type and convert it. Keys and fixed choices may be in any letter case."""
    try:
        return _build(schema, value, where)
    except _UnknownKey as error:
        # In TOML, a line added at the end of the file falls into the last table.
        if dataclasses.is_dataclass(schema) and error.key in typing.get_type_hints(schema):
            raise UserError(f"{error} (or move it above the first [table])") from None
        raise


def require(condition: object, message: str) -> None:
    if not condition:
        raise UserError(message)


def suggestion(word: str, choices: Iterable[str]) -> str:
    choices = list(choices)
    close = difflib.get_close_matches(word, choices, 1)
    return f"did you mean '{close[0]}'?" if close else f"choose from {', '.join(choices)}"


def _build(schema: Any, value: object, where: str) -> Any:
    origin, options = typing.get_origin(schema), typing.get_args(schema)
    if origin in (types.UnionType, typing.Union):
        (wanted,) = (option for option in options if option is not types.NoneType)
        return None if value is None else _build(wanted, value, where)
    if origin is Literal:
        word = _build(str, value, where).strip().lower()
        require(word in options, f"{where} cannot be {value!r}; {suggestion(word, options)}")
        return word
    if origin is tuple:
        return _build_tuple(options, value, where)
    if origin is dict:
        table = _table(value, where)
        return {key: _build(options[1], item, f"{where}.{key}") for key, item in table.items()}
    if dataclasses.is_dataclass(schema):
        return _build_dataclass(schema, _table(value, where), where)
    return _build_scalar(schema, value, where)


def _table(value: object, where: str) -> dict[str, object]:
    if not isinstance(value, dict):
        raise UserError(f"{where or 'the content'} must be one table of keys and values")
    return value


def _build_tuple(options: tuple[Any, ...], value: object, where: str) -> tuple[Any, ...]:
    if isinstance(value, dict):
        raise UserError(f"{where} must be a list; head each entry with [[{where}]], in double brackets")
    if not isinstance(value, list | tuple):
        raise UserError(f"{where} must be a list in square brackets, not {value!r}")
    if options[-1] is Ellipsis:
        options = options[:1] * len(value)
    require(len(value) == len(options), f"{where} must have {len(options)} values, not {len(value)}")
    return tuple(_build(options[index], item, f"{where}[{index + 1}]") for index, item in enumerate(value))


def _build_dataclass(schema: Any, table: dict[str, object], where: str) -> Any:
    hints = typing.get_type_hints(schema)
    prefix = f"{where}." if where else ""
    values = {}
    for typed_key, item in table.items():
        key = typed_key.lower()
        if key not in hints:
            raise _UnknownKey(f"unknown key '{prefix}{typed_key}'; {suggestion(key, hints)}", key)
        require(key not in values, f"'{prefix}{key}' is given twice; remove one")
        values[key] = _build(hints[key], item, prefix + key)
    for field in dataclasses.fields(schema):
        optional = (field.default, field.default_factory) != (dataclasses.MISSING, dataclasses.MISSING)
        require(optional or field.name in values, f"'{prefix}{field.name}' is missing; add it")
    try:
        return schema(**values)
    except UserError as error:
        raise UserError(f"{where}: {error}" if where else str(error)) from None


def _build_scalar(schema: type, value: object, where: str) -> object:
    if type(value) is float:
        require(math.isfinite(value), f"{where} must be a finite number, not {value}")
        if schema is int and value.is_integer():
            return int(value)
    if type(value) is int and schema in (float, str):
        return schema(value)
    require(type(value) is schema, f"{where} must be {_EXPECTED[schema]}, not {value!r}")
    return value
