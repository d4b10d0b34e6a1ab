"""Work on another thread."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

Result = TypeVar("Result")


def in_background(name: str, work: Callable[..., Result], *arguments: Any) -> Future[Result]:
    """It starts a plain thread, because an executor refuses work once the main thread has ended."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(work(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name=f"vocoder-{name}").start()
    return future
