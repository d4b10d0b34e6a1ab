"""The options that every engine is opened with."""

import re

from vocoder.errors import require
from vocoder.model.limits import check_choice, check_integer

PRECISIONS = ("auto", "float16", "float32")
MAX_STREAMS = 1 << 15


def check_options(device: str, precision: str, max_streams: int | None) -> None:
    known = isinstance(device, str) and re.fullmatch(r"auto|cpu|reference|cuda(:[0-9]{1,4})?", device)
    require(known, f"device must be auto, cuda, cuda:N, cpu or reference, not {device!r:.40}")
    check_choice("precision", precision, PRECISIONS)
    if max_streams is not None:
        check_integer("max_streams", max_streams, 1, MAX_STREAMS)
