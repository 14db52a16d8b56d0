"""Users' functions may be `async`."""

import asyncio
import inspect
from functools import cache
from threading import Lock, Thread
from typing import Any

_starting = Lock()


def awaited(result: Any) -> Any:
    if not inspect.iscoroutine(result):
        return result

    async def catching() -> tuple[Any, SystemExit | None]:
        try:
            return await result, None
        except SystemExit as leaving:  # It would stop the loop for everyone.
            return None, leaving

    with _starting:
        loop = _loop()
    value, leaving = asyncio.run_coroutine_threadsafe(catching(), loop).result()
    if leaving is not None:
        raise leaving
    return value


@cache
def _loop() -> asyncio.AbstractEventLoop:
    """One for the process, since a client that a file creates once is bound to the first loop it meets."""
    loop = asyncio.new_event_loop()
    Thread(target=loop.run_forever, name="user-loop", daemon=True).start()
    return loop
