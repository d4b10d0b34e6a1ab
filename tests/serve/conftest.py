import asyncio
import inspect

import pytest

pytest.importorskip("aiohttp")
pytest.importorskip("prometheus_client")


class SkippingLoop(asyncio.SelectorEventLoop):
    """Its clock can be put forward, so that no test waits for a time limit, or meets one by being slow."""

    skipped = 0.0

    def time(self):
        return super().time() + self.skipped


def pytest_pyfunc_call(pyfuncitem):
    """Runs a test that is a coroutine."""
    test = pyfuncitem.obj
    if not inspect.iscoroutinefunction(test):
        return None
    loop = SkippingLoop()
    try:
        loop.run_until_complete(
            test(**{name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters})
        )
    finally:
        loop.close()
    return True
