"""Where asynchronous calls run, and the Work that stands for each: a stream on a GPU, and a thread on the CPU."""

import concurrent.futures
import functools
import queue
import threading
import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from types import FunctionType
from typing import Protocol, TypeVar

import torch
from torch import Tensor
from torch._C._dynamo import eval_frame
from torch.distributed import Work

NO_TIMEOUT = timedelta(0)
_NAP_S = 20e-6

Job = Callable[[], None]
Class = TypeVar("Class", bound=type)


def untraced(cls: Class) -> Class:
    """C++ also calls a class's methods under torch.compile, which would try to trace them. This marks
    their code, since the wrapper of torch.compiler.disable would cost each call microseconds."""
    skip = eval_frame._FrameAction.SKIP
    for method in vars(cls).values():
        if isinstance(method, FunctionType):
            eval_frame.set_code_exec_strategy(method.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return cls


class Owner(Protocol):
    """A queue's communicator."""

    def check(self) -> None: ...
    def abort(self) -> None: ...
    def timed_out(self, timeout: timedelta) -> Exception: ...


@untraced
class StreamWork(Work):
    """`wait` makes the current stream wait. The host waits too only for a barrier, or if it gives a time-out."""

    def __init__(self, owner: "StreamQueue", results: Sequence[Tensor], inputs: Sequence[Tensor]) -> None:
        super().__init__()
        self._queue, self._results, self._in_use = owner, list(results), [*results, *inputs]
        self._event = owner.latest
        self.blocks_host = False

    def __del__(self) -> None:
        """With no wait, nothing else keeps the allocator from reusing memory that the call has yet to touch."""
        for tensor in self._in_use:
            tensor.record_stream(self._queue.stream)

    def is_completed(self) -> bool:
        done = self._event.query()
        self._queue.owner.check()  # afterwards, so that a failed call is never taken for a finished one
        return done

    def wait(self, timeout: timedelta = NO_TIMEOUT) -> bool:
        owner = self._queue.owner
        self._event.wait(self._queue.current())  # first, since a failed call still writes its output
        self._in_use = []
        owner.check()
        if timeout > NO_TIMEOUT or self.blocks_host and not torch.cuda.is_current_stream_capturing():
            start = time.monotonic()
            while not self.is_completed():
                if 0 < timeout.total_seconds() < time.monotonic() - start:
                    raise owner.timed_out(timeout)
                time.sleep(_NAP_S)
        return True

    def synchronize(self) -> None:
        self.wait()

    def result(self) -> list[Tensor]:
        return self._results

    def get_future(self) -> "torch.futures.Future[list[Tensor]]":
        """A future marks the end of the current stream's work, which must not include later calls."""
        stream = self._queue.stream
        if self._event is not self._queue.latest:
            stream = torch.Stream(self._queue.device)
            self._event.wait(stream)
        future: torch.futures.Future[list[Tensor]] = torch.futures.Future(devices=[self._queue.device])
        with stream:
            future.set_result(self._results)
        return future


class StreamQueue:
    """Its streams and events are torch.Stream and torch.Event, which are written in C and so cost less."""

    def __init__(self, owner: Owner, device: torch.device) -> None:
        self.owner, self.device = owner, device
        # Peers wait for these kernels, so they go ahead of this rank's computation.
        self.stream = torch.Stream(device, priority=-1)
        self.current = functools.partial(torch.accelerator.current_stream, device.index)
        self._ready = torch.Event(device)
        self.latest: torch.Event

    def run(self, job: Job) -> None:
        """On the current stream. The coll orders its calls across streams."""
        job()

    def submit(self, job: Job, results: Sequence[Tensor], inputs: Sequence[Tensor]) -> StreamWork:
        self._ready.record(self.current())
        self._ready.wait(self.stream)
        with self.stream:
            job()
        self.latest = self.stream.record_event()
        return StreamWork(self, results, inputs)

    def finish(self, last: Job) -> None:
        last()


@untraced
class ThreadWork(Work):
    def __init__(self, owner: Owner, results: Sequence[Tensor]) -> None:
        super().__init__()
        self._owner, self._results = owner, list(results)
        self.outcome: concurrent.futures.Future[None] = concurrent.futures.Future()

    def is_completed(self) -> bool:
        return self.outcome.done() and self.wait()

    def wait(self, timeout: timedelta = NO_TIMEOUT) -> bool:
        try:
            failure = self.outcome.exception(timeout.total_seconds() if timeout > NO_TIMEOUT else None)
        except concurrent.futures.TimeoutError:
            raise self._owner.timed_out(timeout) from None
        except BaseException:  # Ctrl-C
            self._owner.abort()
            raise
        if failure:
            raise failure
        return True

    def synchronize(self) -> None:
        self.wait()

    def result(self) -> list[Tensor]:
        self.wait()
        return self._results

    def get_future(self) -> "torch.futures.Future[list[Tensor]]":
        """C++ sees an error only if a callback has raised it."""
        ended: torch.futures.Future[None] = torch.futures.Future()
        future = ended.then(lambda _: self.result())
        self.outcome.add_done_callback(lambda _: ended.set_result(None))
        return future


class ThreadQueue:
    def __init__(self, owner: Owner) -> None:
        self._owner = owner
        self._jobs: queue.SimpleQueue[tuple[Job, ThreadWork] | None] = queue.SimpleQueue()
        self._is_finished = False
        # A daemon, since a receive that nobody answers must not keep the process.
        self._thread = threading.Thread(target=self._serve, name="weft queue", daemon=True)
        self._thread.start()

    def _run_next(self) -> None:
        queued = self._jobs.get()
        if queued is None:
            self._is_finished = True
            return
        job, work = queued
        try:
            job()
        except Exception as error:  # noqa: BLE001 - its Work raises it
            work.outcome.set_exception(error)
        else:
            work.outcome.set_result(None)

    def _serve(self) -> None:
        while not self._is_finished:
            self._run_next()

    def run(self, job: Job) -> None:
        self.submit(job, (), ()).wait()

    def submit(self, job: Job, results: Sequence[Tensor], inputs: Sequence[Tensor]) -> ThreadWork:
        work = ThreadWork(self._owner, results)
        self._jobs.put((job, work))
        # A future's callback runs on this queue's thread, and may wait for a call of its own.
        while threading.current_thread() is self._thread and not work.outcome.done():
            self._run_next()
        return work

    def finish(self, last: Job) -> None:
        work = self.submit(last, (), ())
        self._jobs.put(None)
        work.wait()
