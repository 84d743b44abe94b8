"""Lets Ctrl-C reach a call that blocks in C, and whose wait cannot run signals' handlers itself."""

import os
import queue
import threading
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_LOOK_S = 0.1  # a signal that another thread took does not wake this one
_GRACE_S = 5.0


class _Worker(threading.Thread):
    """It is kept for the next call, since the CPU target makes a pool of threads for each thread that launches."""

    def __init__(self) -> None:
        super().__init__(name="weft worker", daemon=True)
        self.calls: queue.SimpleQueue[tuple[Callable[[], None], threading.Event]] = queue.SimpleQueue()
        self.is_busy = False
        self.start()

    def run(self) -> None:
        while True:
            call, done = self.calls.get()
            call()
            del call
            self.is_busy = False
            done.set()


_workers: list[_Worker] = []
os.register_at_fork(after_in_child=_workers.clear)


def _hand_over(call: Callable[[], None], done: threading.Event) -> None:
    """A worker is busy still if a signal's handler is calling, or if its work has been left to itself."""
    worker = next((each for each in _workers if not each.is_busy), None)
    if worker is None:
        _workers.append(worker := _Worker())
    worker.is_busy = True
    worker.calls.put((call, done))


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

    try:
        _hand_over(run, done)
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
