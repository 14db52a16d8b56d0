"""Call users' functions, plain or `async`, within a time limit.

Python cannot kill a call, so each place has its own way to end one:

- On the main thread, where libraries such as math-verify must run to use `signal.alarm`, a signal raises an
  exception inside the call.
- Any other thread hands the call to a `CodeThread`, and stops waiting for it.
- A coroutine is cancelled. If it blocks the event loop, later ones get a new loop.
- Code that none of these reaches, such as a C loop that holds the GIL, ends the job: see `exit_when_stuck`.
"""

import asyncio
import ctypes
import faulthandler
import inspect
import math
import signal
import sys
import threading
import time
import traceback
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from pathlib import Path
from queue import SimpleQueue
from types import FrameType
from typing import Any

from rollboard.backend.core.crashes import crash_report

STUCK_SECONDS = 60.0  # How far past its limit a call may resist, before it takes the job with it.
MAX_TIMEOUTS = 3  # In one batch. After these its other calls are not tried, since each may cost the limit.
_REPEAT_SECONDS = 1.0  # A bare `except` swallows an interruption, so it is repeated.
_LOOP_ANSWER_SECONDS = 2.0
_SIGNAL = signal.SIGVTALRM  # SIGALRM stays the user's.
_BACKEND_FOLDER = str(Path(__file__).parents[2])


class TimeLimitExceeded(Exception):
    """A user's function ran past its limit. The message continues a sentence that names the function."""


class _Interrupt(BaseException):
    """Raised inside a user's function. `except Exception` does not catch it."""


@dataclass(frozen=True)
class TimeLimit:
    """How long one call of a user's function may take, and the setting that says so, if any."""

    seconds: float
    setting: str | None = None

    def call(self, function: Callable[[], Any]) -> Any:
        """Return the function's result, awaited if need be. Raises what it raises, or TimeLimitExceeded."""
        return self.start(function)()

    def start(self, function: Callable[[], Any], thread: "CodeThread | None" = None) -> Callable[[], Any]:
        """Call the function, and return one that gives its result. A coroutine runs on in the meantime."""
        if thread is not None:
            result = thread.call(function, self)
        elif threading.current_thread() is threading.main_thread():
            result = _call_on_main_thread(function, self)
        else:
            thread = CodeThread()
            try:
                result = thread.call(function, self)
            finally:
                thread.close()
        return _start_awaiting(result, self) if inspect.isawaitable(result) else lambda: result

    def exceeded(self, frames: Iterable[tuple[FrameType, int]] = ()) -> TimeLimitExceeded:
        """Build the error. `frames`, outermost first, give the line that the user's file had reached."""
        places = [
            (frame.f_code.co_filename, line)
            for frame, line in frames
            if not frame.f_code.co_filename.startswith((_BACKEND_FOLDER, "<frozen", threading.__file__))
        ]
        text = f"ran past its limit of {self.seconds:g} s" + (f" ({self.setting})" if self.setting else "")
        if places:
            file, line = next(each for each in reversed(places) if each[0] == places[0][0])
            text += f", at line {line} of {Path(file).name}"
        return TimeLimitExceeded(text)


def failure_report(who: str, error: BaseException) -> str:
    """Say why a call of a user's function failed, in text that is safe to store."""
    return f"{who} {error}." if isinstance(error, TimeLimitExceeded) else crash_report(who, error)


def await_if_needed(result: Any) -> Any:
    """Return a function's result, awaited if need be, for a caller that has a time limit of its own."""
    return _start_awaiting(result, None)() if inspect.isawaitable(result) else result


class CodeThread:
    """A thread that makes calls in order, so that an object which is bound to its thread keeps working."""

    def __init__(self) -> None:
        self._calls: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="user-code", daemon=True)
        self._thread.start()
        self.has_timed_out = False

    def submit(self, function: Callable[[], Any]) -> Future[Any]:
        self._calls.put((function, future := Future[Any]()))
        return future

    def call(self, function: Callable[[], Any], limit: TimeLimit) -> Any:
        if wait([future := self.submit(function)], limit.seconds).done:
            return future.result()
        self.has_timed_out = True
        raise limit.exceeded(_interrupt_thread(self._thread))

    def close(self) -> None:
        """Let the thread end after the calls that it has been given."""
        self._calls.put(None)

    def _serve(self) -> None:
        try:
            for function, future in iter(self._calls.get, None):
                try:
                    future.set_result(function())
                except BaseException as error:  # noqa: BLE001 - the caller raises it.
                    future.set_exception(error)
        except _Interrupt:  # The call ended just as its time did.
            pass


def _interrupt_thread(thread: threading.Thread) -> list[tuple[FrameType, int]]:
    """Raise in a thread once it next runs Python, so that a loop stops using a core. Return its stack."""
    frame = sys._current_frames().get(thread.ident or 0)
    stack = list(traceback.walk_stack(frame))[::-1] if frame else []
    ctypes.pythonapi.PyThreadState_SetAsyncExc(
        ctypes.c_ulong(thread.ident or 0), ctypes.py_object(_Interrupt)
    )
    return stack


@dataclass
class _Watch:
    """What the signal's handler and `exit_when_stuck` know of the calls."""

    main_deadline: float = math.inf
    interrupted_at: list[tuple[FrameType, int]] = field(default_factory=list)


_watch = _Watch()


def _on_signal(_number: int, frame: FrameType | None) -> None:
    if time.monotonic() >= _watch.main_deadline:
        if not _watch.interrupted_at:
            for each in traceback.walk_stack(frame):
                _watch.interrupted_at.insert(0, each)
                if each[0].f_code is _call_on_main_thread.__code__:
                    break
        raise _Interrupt


def _call_on_main_thread(function: Callable[[], Any], limit: TimeLimit) -> Any:
    has_ended = threading.Event()

    def signal_when_late() -> None:
        seconds = limit.seconds
        while not has_ended.wait(seconds):
            signal.pthread_kill(threading.main_thread().ident or 0, _SIGNAL)
            seconds = _REPEAT_SECONDS

    signal.signal(_SIGNAL, _on_signal)
    _watch.interrupted_at = []
    try:
        try:
            _watch.main_deadline = time.monotonic() + limit.seconds
            threading.Thread(target=signal_when_late, name="time-limit", daemon=True).start()
            # A regular expression holds the GIL, so only the kernel's timer can signal during one.
            signal.setitimer(signal.ITIMER_VIRTUAL, limit.seconds, _REPEAT_SECONDS)
            result = function()
        finally:
            _watch.main_deadline = math.inf
    except BaseException:
        if not _watch.interrupted_at:
            raise
    finally:
        _watch.main_deadline = math.inf  # The first reset may itself have been interrupted.
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        has_ended.set()
    if _watch.interrupted_at:  # Also if it returned: `except: return 0` must not turn a hang into a reward.
        raise limit.exceeded(_watch.interrupted_at)
    return result


class _EventLoop:
    """The one loop for users' coroutines: a client that a file creates is bound to the first it meets."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: tuple[asyncio.AbstractEventLoop, threading.Thread] | None = None

    def get(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if self._running is None:
                loop = asyncio.new_event_loop()
                self._running = loop, threading.Thread(target=loop.run_forever, name="user-loop", daemon=True)
                self._running[1].start()
            return self._running[0]

    def drop_if_blocked(self, loop: asyncio.AbstractEventLoop) -> None:
        loop.call_soon_threadsafe((answered := threading.Event()).set)
        with self._lock:
            if self._running and self._running[0] is loop and not answered.wait(_LOOP_ANSWER_SECONDS):
                _interrupt_thread(self._running[1])
                self._running = None


_event_loop = _EventLoop()


def _start_awaiting(awaitable: Awaitable[Any], limit: TimeLimit | None) -> Callable[[], Any]:
    async def catch_exit() -> tuple[Any, BaseException | None]:
        try:
            return await awaitable, None
        except (SystemExit, _Interrupt) as error:  # An exit would stop the loop for everyone.
            return None, error

    loop, started = _event_loop.get(), time.monotonic()
    future = asyncio.run_coroutine_threadsafe(catch_exit(), loop)

    def result() -> Any:
        if limit and not wait([future], max(0, started + limit.seconds - time.monotonic())).done:
            future.cancel()
            _event_loop.drop_if_blocked(loop)
            raise limit.exceeded()
        value, error = future.result()
        if isinstance(error, _Interrupt):
            raise TimeLimitExceeded("blocked the event loop until an async function ran past its limit")
        if error is not None:
            raise error
        return value

    return result


def exit_when_stuck(stacks: Path, longest_limit: float) -> None:
    """From now on, end the process if users' code still runs `STUCK_SECONDS` past its limit.

    The threads' stacks are first appended to `stacks`. faulthandler's timer needs no GIL, and a thread puts
    it off for as long as Python runs and the main thread's call is not overdue.
    """
    file = stacks.open("a")

    def put_off() -> None:
        left = _watch.main_deadline - time.monotonic() if _watch.main_deadline < math.inf else longest_limit
        faulthandler.dump_traceback_later(max(left + STUCK_SECONDS, 0.001), exit=True, file=file)

    def keep_putting_off() -> None:
        while True:
            time.sleep(_REPEAT_SECONDS)
            put_off()

    put_off()
    threading.Thread(target=keep_putting_off, name="stuck-code", daemon=True).start()
