"""Why a request ends early, as its caller is told."""

import logging
from asyncio import CancelledError
from http import HTTPStatus

from aiohttp import web

from vocoder.errors import InputError, VocoderError

_HUNG_UP = 499  # nginx's status, which only the log and the metrics see


class Failure(Exception):
    def __init__(self, status: int, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.headers = int(status), headers or {}

    def response(self) -> web.Response:
        return web.Response(status=self.status, text=f"{self}\n", headers=self.headers)


class Refusal(Failure):
    """The same request may succeed later. `reason` is a label in the metrics."""

    REASONS = ("capacity", "memory", "stopping")

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(HTTPStatus.SERVICE_UNAVAILABLE, message, {"Retry-After": "1"})
        self.reason = reason


def as_failure(error: BaseException) -> Failure:
    match error:
        case Failure():
            return error
        case InputError():
            return Failure(HTTPStatus.BAD_REQUEST, str(error))
        case VocoderError():
            return Failure(HTTPStatus.INTERNAL_SERVER_ERROR, str(error))
        case ConnectionError() | CancelledError():  # aiohttp cancels a handler whose connection is lost
            return Failure(_HUNG_UP, "the caller hung up")
        case web.HTTPException():  # the router's
            allowed = {"Allow": error.headers["Allow"]} if "Allow" in error.headers else {}
            return Failure(error.status, f"{error.reason}; POST a mel to /speak", allowed)
    logging.getLogger(__name__).error("a request failed unexpectedly", exc_info=error)
    return Failure(HTTPStatus.INTERNAL_SERVER_ERROR, "the server failed; its log says how")


def too_large(what: str, max_bytes: int) -> Failure:
    message = f"{what} is over the limit of {max_bytes:,} bytes; send the mel to /stream in smaller pieces"
    return Failure(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, message)
