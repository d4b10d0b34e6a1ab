"""Reads the small JSON files that lie beside weights."""

import json
from typing import Any

from vocoder.errors import InputError, require
from vocoder.files import PathLike, as_text, reading

MAX_BYTES = 1 << 20


def read_json(path: PathLike) -> dict[str, Any]:
    """Its object. JSON has one kind of number, so 2.0 is read as 2."""
    with reading(path, MAX_BYTES) as (file, _):
        try:
            values = json.loads(as_text(file.read()), parse_float=_number)
        except (ValueError, RecursionError) as error:
            raise InputError(f"it is not valid JSON: {error}") from None
        require(isinstance(values, dict), "it must hold a JSON object")
    return dict(values)


def _number(text: str) -> float:
    value = float(text)
    return int(value) if value.is_integer() and abs(value) < 1 << 53 else value
