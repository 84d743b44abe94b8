"""The arrays of a fused allreduce and RMSNorm, checked and put into a weft_rmsnorm."""

import numbers
from typing import NamedTuple

from weft._errors import DTypeError, InvalidError, SizeError
from weft._native import abi
from weft._native.arrays import FORMATS, TYPE_OF_FORMAT, Array, Reader, format_name

_SCALED_ELEMENTS = 128


class Norm(NamedTuple):
    input: Array
    residual: Array | None
    gamma: Array
    scale: Array | None
    sum: Array | None
    new_residual: Array | None
    norm: Array | None
    codes: Array | None
    scales: Array | None
    epsilon: float
    gamma_offset: float
    power_of_two: bool


def _scaling(call: Norm, reader: Reader, rows: int, width: int) -> tuple[int, str]:
    """The address of the scales, and their kind."""
    if (call.scale is not None) + (call.scales is not None) != (call.codes is not None):
        raise InvalidError("codes go with either a static `scale` to read or `scales` to write")
    if call.codes is None:
        return 0, "per_row"
    static = call.scale is not None
    role = "the scale" if static else "the scales"
    address, count, form, *_ = reader.read(call.scale if static else call.scales, role, not static)
    if form != FORMATS["f32"]:
        raise DTypeError(f"{role} must be f32, not {format_name(form)}")
    groups = rows * -(-width // _SCALED_ELEMENTS)
    kinds = {1: "static"} if static else {groups: "per_128", rows: "per_row"}
    if count not in kinds:
        wanted = "one" if static else f"one for each row, {rows}, or for each {_SCALED_ELEMENTS} elements, {groups}"
        raise SizeError(f"{role} cannot have {count} elements; give {wanted}")
    return address, kinds[count]


def read_norm(call: Norm, reader: Reader) -> tuple[abi.weft_rmsnorm, int, int | None]:
    """Also returns the format of the input's elements, and its stream if that is known."""
    source = reader.read(call.input, "the input", False)
    gamma = reader.read(call.gamma, "gamma", False)
    count, form, width = source[1], source[2], gamma[1]
    if form not in (FORMATS["f16"], FORMATS["bf16"]) or gamma[2] != form:
        raise DTypeError(f"the input is {format_name(form)} and gamma {format_name(gamma[2])}; make both f16 or bf16")
    shape: tuple[int, ...] = getattr(call.input, "shape", ())
    if not width or count % width or (len(shape) > 1 and shape[-1] != width):
        raise SizeError(f"gamma has {width} elements, but the input has no rows of that length")
    if not (isinstance(call.epsilon, numbers.Real) and isinstance(call.gamma_offset, numbers.Real)):
        raise DTypeError("epsilon and gamma_offset must be numbers")

    c = abi.weft_rmsnorm(
        rows=count // width,
        width=width,
        type=TYPE_OF_FORMAT[form],
        gamma=gamma[0],
        epsilon=call.epsilon,
        gamma_offset=call.gamma_offset,
        power_of_two=call.power_of_two,
        **{"in": source[0]},
    )
    for name in ("residual", "sum", "new_residual", "norm", "codes"):
        if (array := getattr(call, name)) is None:
            continue
        address, its_count, its_form, *_ = reader.read(array, name, name != "residual")
        forms = (FORMATS["e4m3"], FORMATS["e4m3fnuz"]) if name == "codes" else (form,)
        if its_form not in forms:
            raise DTypeError(f"{name} is {format_name(its_form)}, not {' or '.join(map(format_name, forms))}")
        if its_count != count:
            raise SizeError(f"{name} has {its_count} elements, but the input has {count}")
        setattr(c, name, address)
        c.fnuz = its_form == FORMATS["e4m3fnuz"]
    c.scales, kind = _scaling(call, reader, c.rows, width)
    c.scale_kind = abi.SCALE_KINDS.index(kind)
    return c, form, source[7]
