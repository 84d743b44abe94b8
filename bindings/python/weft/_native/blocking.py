"""Lets Ctrl-C reach a call that blocks in C, and whose wait cannot run signals' handlers itself."""

import threading
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_LOOK_S = 0.1  # a signal that another thread took does not wake this one
_GRACE_S = 5.0


def interruptibly(work: Callable[[], T], cancel: Callable[[], None] | None = None, holding: object = None) -> T:
    """Python handles signals only on the main thread and only between bytecodes, so that thread waits for another.

    If a handler raises, `cancel` is to make the work end. Work that goes on regardless is left to itself, and
    `holding` stays alive for it.
    """
    if threading.current_thread() is not threading.main_thread():
        return work()
    results: list[T] = []
    errors: list[BaseException] = []
    done = threading.Event()
    pending = [(work, holding)]  # let go of before the caller goes on, which may then be their last holder

    def run() -> None:
        try:
            results.append(pending[0][0]())
        except BaseException as error:  # noqa: BLE001 - raised again below
            errors.append(error)
        pending.clear()
        done.set()

    try:
        threading.Thread(target=run, name="weft", daemon=True).start()
        while not done.wait(_LOOK_S):
            pass
    except BaseException:
        if cancel and not done.is_set():
            cancel()
            done.wait(_GRACE_S)
        raise
    if errors:
        raise errors.pop()
    return results.pop()
