"""Conversion of SIGINT and SIGTERM into one exception, even where a library swallows or replaces it."""

import _thread
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_RETRY_SECONDS = 0.05


class Interrupted(BaseException):
    """Raised in place of KeyboardInterrupt, for which click prints its own message."""


@contextmanager
def handle_interrupts() -> Iterator[None]:
    """Raise `Interrupted` in the block on SIGINT or SIGTERM. The handlers remain installed after the block."""
    state = {"requested": False, "unwinding": False}

    def raise_interrupted(*_: object) -> None:
        if not state["unwinding"]:  # A second signal must not abort the cleanup.
            state.update(requested=True, unwinding=True)
            raise Interrupted

    def handle_unraisable(unraisable: Any) -> None:
        """Repeat the interrupt if Python discarded it, as it does in a destructor or in a callback from C."""
        if isinstance(unraisable.exc_value, Interrupted):
            state["unwinding"] = False
            threading.Timer(_RETRY_SECONDS, _thread.interrupt_main).start()
        elif not state["requested"]:
            sys.__unraisablehook__(unraisable)

    sys.unraisablehook = handle_unraisable
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, raise_interrupted)
    try:
        yield
    except Exception as error:
        if state["requested"]:  # Native extensions replace the interrupt with their own exception types.
            raise Interrupted from error
        raise
    finally:
        state["unwinding"] = True  # Ignore signals that arrive after the block.
