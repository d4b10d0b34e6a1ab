"""What callers send: a mel's bytes, and a query."""

import io
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from vocoder.errors import InputError, require

# `recipe` and `stats` can name files, so they are not the caller's to choose.
_QUERY: dict[str, Callable[[str], Any]] = {"seed": int, "temperature": float, "speaker": str, "layout": str}


def read_array(data: bytes | bytearray, what: str) -> np.ndarray:
    file = io.BytesIO(data)
    try:
        array = np.lib.format.read_array(file, allow_pickle=False)
    except Exception as error:  # a damaged header raises many kinds
        raise InputError(f"{what} must be a whole mel as np.save writes it: {error!s:.200}") from None
    require(file.tell() == len(data), f"{what} must be one mel, but {len(data) - file.tell():,} bytes follow its array")
    return array


def read_query(query: Mapping[str, str]) -> dict[str, Any]:
    options = {}
    for name, text in query.items():
        require(name in _QUERY, f"the query takes {', '.join(_QUERY)}, not {name!r:.40}")
        require(name not in options, f"the query gives {name} twice")
        try:
            options[name] = _QUERY[name](text)
        except ValueError:
            kind = "a whole number" if _QUERY[name] is int else "a number"
            raise InputError(f"{name} must be {kind}, not {text!r:.40}") from None
    return options
