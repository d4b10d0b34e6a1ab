"""The log: a line of JSON for each request. JSON escapes whatever could break a line or drive a terminal."""

import contextlib
import json
import logging
import time
from collections.abc import Iterator
from datetime import datetime, timezone

from vocoder.serve.exchange import Exchange

_log = logging.getLogger("vocoder.serve")


def log_exchange(exchange: Exchange, status: int) -> None:
    request = exchange.request
    fields = {
        "remote": request.remote,
        "method": request.method,
        "path": request.path[:200],  # without the query, where a caller might put its token
        "status": status,
        "seconds": round(time.perf_counter() - exchange.began, 4),
        "samples": exchange.samples or None,
        "first_audio_seconds": exchange.first_audio and round(exchange.first_audio, 4),
        "warnings": exchange.warnings or None,
        "error": exchange.failure and str(exchange.failure),
    }
    _log.info({name: value for name, value in fields.items() if value is not None})


class _JsonLines(logging.Formatter):
    """Also for aiohttp's own records, whose exceptions quote what a caller sent."""

    def format(self, record: logging.LogRecord) -> str:
        fields = record.msg if isinstance(record.msg, dict) else {"error": super().format(record)}
        when = datetime.fromtimestamp(record.created, timezone.utc).isoformat(timespec="milliseconds")
        return json.dumps({"time": when, **fields})


@contextlib.contextmanager
def logging_to_stderr() -> Iterator[None]:
    handler, loggers = logging.StreamHandler(), (_log, logging.getLogger("aiohttp"))
    handler.setFormatter(_JsonLines())
    _log.setLevel(logging.INFO)
    for logger in loggers:
        logger.addHandler(handler)
        logger.propagate = False
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeHandler(handler)
            logger.propagate = True
