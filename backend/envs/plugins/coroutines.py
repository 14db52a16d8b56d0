"""Run users' `async` functions from synchronous code."""

import asyncio
import inspect
from functools import cache
from threading import Lock, Thread
from typing import Any

_loop_lock = Lock()


def await_if_needed(result: Any) -> Any:
    """Return a function's result, first running it to its end if it is a coroutine."""
    if not inspect.iscoroutine(result):
        return result

    async def catch_exit() -> tuple[Any, SystemExit | None]:
        try:
            return await result, None
        except SystemExit as system_exit:  # It would stop the loop for everyone.
            return None, system_exit

    with _loop_lock:
        loop = _get_loop()
    value, system_exit = asyncio.run_coroutine_threadsafe(catch_exit(), loop).result()
    if system_exit is not None:
        raise system_exit
    return value


@cache
def _get_loop() -> asyncio.AbstractEventLoop:
    """Return the process's one loop: a client that a file creates once is bound to the first it meets."""
    loop = asyncio.new_event_loop()
    Thread(target=loop.run_forever, name="user-loop", daemon=True).start()
    return loop
