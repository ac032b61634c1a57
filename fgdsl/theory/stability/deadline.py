"""Stop SymPy, whose running time cannot be told from the size of its input."""

from __future__ import annotations

import contextlib
import ctypes
import threading
import time
from collections.abc import Iterator

from fgdsl.theory.ensemble.symbolic import NoClosedFormError

_POLL = 0.05


class _Expired(BaseException):
    """Not an Exception, so that no handler inside SymPy takes it."""


@contextlib.contextmanager
def within(seconds: float) -> Iterator[None]:
    """Of processor time, so that a busy machine gives the same answer.

    A signal would work only in the main thread, and would replace the caller's own alarm.
    """
    owner, end = ctypes.c_ulong(threading.get_ident()), time.process_time() + seconds
    done, deciding = threading.Event(), threading.Lock()

    def watch() -> None:
        while not done.wait(_POLL):
            with deciding:
                if time.process_time() > end and not done.is_set():
                    ctypes.pythonapi.PyThreadState_SetAsyncExc(owner, ctypes.py_object(_Expired))
                    return

    threading.Thread(target=watch, daemon=True).start()
    try:
        try:
            yield
        finally:
            with deciding:
                done.set()
    except _Expired:
        raise NoClosedFormError("the expressions grow too large") from None
