"""Holding back Ctrl-C until work stands at a point from which it can go on."""

# The `signal` module wraps these two in conversions to enums, which take longer than a
# whole step of a small network.
from _signal import getsignal, signal  # isort: skip

import threading
from collections.abc import Callable
from signal import Signals
from types import FrameType

_HELD = [int(s) for s in Signals if s.name in ("SIGINT", "SIGTERM", "SIGALRM")]

#: Seconds that a user's function has to return before it is interrupted after all.
PATIENCE = 2.0


def _in_host_code(frame: FrameType | None) -> bool:
    while frame is not None:
        if frame.f_globals.get("__name__", "").startswith("nengo_dl.hosts."):
            return True
        frame = frame.f_back
    return False


def _repeat_later(number: int) -> threading.Timer | None:
    try:
        from signal import pthread_kill
    except ImportError:  # On Windows, the user has to repeat it.
        return None
    timer = threading.Timer(PATIENCE, pthread_kill, (threading.get_ident(), number))
    timer.start()
    return timer


class Interrupts:
    """
    A context in which Python's handlers of SIGINT, SIGTERM and SIGALRM wait.

    They run at ``deliver``, or at the end. ``notify`` is called as soon as one waits.
    A node may block for ever, so in Python code of the network a signal gets through
    when it is repeated, which it is after ``PATIENCE`` seconds. Only the main thread
    gets signals, so in any other this does nothing.
    """

    def __init__(self, notify: Callable[[], None] = lambda: None) -> None:
        self.waiting: dict[int, FrameType | None] = {}
        self._notify = notify
        self._handlers: dict[int, Callable[[int, FrameType | None], object]] = {}
        self._timer: threading.Timer | None = None

    def __enter__(self) -> "Interrupts":
        self._handlers = {}
        for number in _HELD:
            if callable(handler := getsignal(number)):
                try:
                    signal(number, self._hold)
                except ValueError:  # not the main thread
                    break
                self._handlers[number] = handler
        return self

    def __exit__(self, *exception: object) -> None:
        # Delivering comes last, so that no signal can be left waiting.
        for number, handler in reversed(self._handlers.items()):
            if (newer := signal(number, handler)) != self._hold:
                signal(number, newer)  # A node has set its own.
        if self.waiting:
            self.deliver()

    def _hold(self, number: int, frame: FrameType | None) -> None:
        repeated = number in self.waiting
        self.waiting[number] = frame
        self._notify()
        if repeated and _in_host_code(frame):
            self.deliver()
        elif self._timer is None:
            self._timer = _repeat_later(number)

    def deliver(self) -> None:
        """Run the handlers that wait. That of Ctrl-C raises ``KeyboardInterrupt``."""
        timer, self._timer = self._timer, None
        if timer is not None:
            timer.cancel()
        if self.waiting:
            number, frame = self.waiting.popitem()
            try:
                self._handlers[number](number, frame)
            finally:
                self.deliver()
