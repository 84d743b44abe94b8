"""Python refuses arguments that do not fit a signature before the method can tell its peers."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from weft._native.resources import Closable, CommResource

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


def vote_against(comm: object, error: TypeError) -> None:
    """The turn of a set-up call, unless it was given something else than an open comm."""
    if isinstance(comm, Closable) and isinstance(comm._resource, CommResource):
        with contextlib.suppress(TypeError), comm._resource.voting():
            raise error


def _refuse_making(made: object, error: TypeError, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
    vote_against(arguments[0] if arguments else keywords.get("comm"), error)


refused_on_all = if_unbound(_refuse_making)
"""For a constructor whose first argument is `comm`."""
