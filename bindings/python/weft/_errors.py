"""The exceptions: one for each weft_status, and some that say what is wrong with an array."""

import builtins


class Error(RuntimeError):
    """The base of them all. The message names the cause and the remedy."""


class InvalidError(Error, ValueError):
    """An argument or a setting is wrong."""


class UnsupportedError(Error):
    """The request is valid, but this machine or this memory cannot serve it."""


class ExhaustedError(Error):
    """Memory, descriptors or one of weft's limits ran out."""


class SystemCallError(Error):
    """The operating system refused."""


class GpuError(Error):
    """The GPU runtime refused."""


class TimeoutError(Error, builtins.TimeoutError):
    """A rank did not come before the deadline."""


class PeerLostError(Error):
    """A rank died, left, or cannot be reached."""

    ranks: tuple[int, ...] = ()
    """Those that the comm knew to be lost at the time, as `Comm.shrink` takes them."""


class MismatchError(Error):
    """Ranks made different calls."""


class AbortedError(Error):
    """Some rank aborted the comm, or was interrupted."""


class DeviceError(InvalidError):
    """An array is not on the comm's device."""


class DTypeError(InvalidError, TypeError):
    """An array's type does not suit the call, or it is no array at all."""


class SizeError(InvalidError):
    """An array has the wrong number of elements."""


class StrideError(InvalidError):
    """An array is not contiguous."""


class CompileError(Error):
    """A kernel's source did not compile. The message holds the compiler's."""


# In the order of weft_status, from 1.
BY_STATUS: dict[int, type[Error]] = dict(
    enumerate(
        [
            InvalidError,
            UnsupportedError,
            ExhaustedError,
            SystemCallError,
            GpuError,
            TimeoutError,
            PeerLostError,
            MismatchError,
            AbortedError,
        ],
        start=1,
    )
)
