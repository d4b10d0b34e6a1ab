"""Reads the small JSON files that lie beside weights."""

import json
from pathlib import Path
from typing import Any

from vocoder.errors import InputError, require

MAX_BYTES = 1 << 20


def read_json(path: Path) -> dict[str, Any]:
    """Its object, in any encoding that an editor saves."""
    try:
        require(path.is_file(), f"{path}: no such file")
        require(path.stat().st_size <= MAX_BYTES, f"{path} has over {MAX_BYTES:,} bytes, too many for settings")
        data = path.read_bytes()
        values = json.loads(data.decode(json.detect_encoding(data), "replace"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None
    require(isinstance(values, dict), f"{path} must hold a JSON object")
    return dict(values)
