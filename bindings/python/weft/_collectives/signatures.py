"""Python refuses arguments that do not fit a signature before the method can tell its peers."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from weft._runtime.comm import Comm

Method = TypeVar("Method", bound=Callable[..., Any])

Refuse = Callable[[Any, TypeError, tuple[Any, ...], dict[str, Any]], None]
"""Takes the turn of a call, given its object, its error, its arguments and its keywords."""


def if_unbound(refuse: Refuse) -> Callable[[Method], Method]:
    """Calls `refuse` when the arguments of a method's call cannot be bound. The TypeError is still raised."""

    def decorate(method: Method) -> Method:
        @functools.wraps(method)
        def bind(*arguments: Any, **keywords: Any) -> Any:  # naming `self` would double what this costs
            try:
                return method(*arguments, **keywords)
            except TypeError as error:
                if arguments and error.__traceback__ and not error.__traceback__.tb_next:  # the method had no frame
                    refuse(arguments[0], error, arguments[1:], keywords)
                raise

        return cast(Method, bind)

    return decorate


def vote_against(comm: Comm, error: TypeError) -> None:
    """The turn of a set-up call."""
    with contextlib.suppress(TypeError), comm._held().voting():
        raise error
