"""Lists what a Python module offers, one name a line."""

import dis
import inspect


def parameters(callable_):
    """Names, kinds and simple defaults, since the spelling of the rest depends on Python's version."""

    def bare(parameter):
        simple = parameter.default is parameter.empty or type(parameter.default) in (type(None), bool, int, float, str)
        return parameter.replace(annotation=parameter.empty, default=parameter.default if simple else ...)

    return str(inspect.Signature([bare(each) for each in inspect.signature(callable_).parameters.values()]))


def is_ours(thing):
    return getattr(thing, "__module__", "").split(".")[0] == "weft"


def set_by_constructor(kind):
    code = getattr(inspect.unwrap(vars(kind).get("__init__")), "__code__", None)
    return [each.argval for each in dis.get_instructions(code) if each.opname == "STORE_ATTR"] if code else []


def members(name, kind):
    yield f"{name} is a class"
    yield from (f"{name} is caught as {base.__name__}" for base in kind.__mro__[1:] if issubclass(base, Exception))
    for owner in filter(is_ours, kind.__mro__):
        for member in {*vars(owner), *inspect.get_annotations(owner), *set_by_constructor(owner)}:
            if not member.startswith("_") or member in ("__init__", "__call__", "__enter__", "__getitem__"):
                value = getattr(kind, member, None)
                yield f"{name}.{member}{parameters(value) if inspect.isroutine(value) and callable(value) else ''}"


def offered(module, names):
    for name in names:
        value = getattr(module, name)
        value = getattr(value, "fn", value)  # under Triton's decorator
        qualified = f"{module.__name__}.{name}"
        if inspect.isclass(value) and is_ours(value):
            yield from members(qualified, value)
        else:
            yield qualified + (parameters(value) if inspect.isroutine(value) else "")
