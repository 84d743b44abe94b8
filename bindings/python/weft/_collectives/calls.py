"""The collectives, and the checks of their arrays."""

import ctypes
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from weft._collectives.options import CallOptions, read_options
from weft._collectives.resource import CollResource
from weft._errors import DTypeError, InvalidError, SizeError
from weft._native import abi
from weft._native.arrays import TYPE_OF_FORMAT, Array, Found, element_bytes, format_name
from weft._native.blocking import interruptibly
from weft._native.resources import Closable
from weft._native.signatures import Method, if_unbound

if TYPE_CHECKING:
    from typing_extensions import Unpack


class _Form(NamedTuple):
    number: int
    reduces: bool
    in_parts: bool  # the buffer has a part for each rank
    out_parts: bool
    from_root: bool  # only the root has an input
    to_root: bool


_FORMS = {
    name: _Form(
        number,
        reduces="reduce" in name,
        in_parts=name in ("reduce_scatter", "scatter", "alltoall"),
        out_parts=name in ("allgather", "gather", "alltoall"),
        from_root=name in ("broadcast", "scatter"),
        to_root=name in ("reduce", "gather"),
    )
    for number, name in enumerate(abi.COLLECTIVES)
}
_OPS = {name: number for number, name in enumerate(abi.OPS)}
_U8 = abi.WEFT_U8
_NOTHING: Found = (0, 0, 1 << 16 | 8, 0, 0, True, True, None)

Counts = Sequence[int]


class Call(NamedTuple):
    """One call of a group: the name of a method from `allreduce` to `barrier`, and its arguments."""

    collective: str
    input: Array | None = None
    output: Array | None = None
    op: str = "sum"
    root: int = 0


def _common_format(collective: str, source: Found, result: Found) -> int:
    if source is _NOTHING:
        return result[2]
    if result is not _NOTHING and source[2] != result[2]:
        raise DTypeError(
            f"the input of {collective} is {format_name(source[2])}, but its output is {format_name(result[2])}"
        )
    return source[2]


def _as_bytes(collective: str, form: int) -> tuple[int, int]:
    """A type that weft lacks can still be moved. Returns weft's type for that, and how many of it make an element."""
    if "reduce" in collective:
        raise DTypeError(f"{collective} cannot reduce {format_name(form)}; convert to one of {', '.join(abi.TYPES)}")
    return _U8, element_bytes(form)


def _tag(form: int) -> int:
    """The type tag by which ranks compare data that is moved as bytes."""
    if form in TYPE_OF_FORMAT:
        return abi.WEFT_TYPE_TAGS + TYPE_OF_FORMAT[form]
    return abi.WEFT_OWN_TAGS + ((form >> 16) * 8 + element_bytes(form).bit_length()) % (256 - abi.WEFT_OWN_TAGS)


def peer_or_unknown(peer: Any) -> int:
    try:
        return int(abi.checked(peer, ctypes.c_int, "a peer"))
    except InvalidError:
        return -1


def _addressed(*lists: Any) -> "ctypes.Array[abi.weft_message]":
    """As much as can be told of the peers of a refused group's sends and receives."""
    messages = []
    for direction, listed in enumerate(lists):
        for message in listed if isinstance(listed, list | tuple) else [None]:
            peer = message[1] if isinstance(message, list | tuple) and len(message) == 2 else None
            messages.append(abi.weft_message(peer=peer_or_unknown(peer), direction=direction))
    return (abi.weft_message * len(messages))(*messages)


def _parts(
    counts: Counts | None, offsets: Counts | None, ranks: int, has: int, scale: int, role: str
) -> abi.weft_parts:
    if counts is None or len(counts) != ranks or (offsets is not None and len(offsets) != ranks):
        raise SizeError(f"{role} needs a count, and an offset if any, for each of {ranks} ranks")
    lengths = abi.array_of(ctypes.c_size_t, counts, "a count")
    starts = None if offsets is None else abi.array_of(ctypes.c_size_t, offsets, "an offset")
    needs = sum(lengths) if starts is None else max(start + length for start, length in zip(starts, lengths))
    if needs > has:
        raise SizeError(f"the parts of {role} reach element {needs}, but it has {has}")
    return abi.weft_parts(
        counts=abi.array_of(ctypes.c_size_t, [length * scale for length in lengths], "a count"),
        offsets=starts and abi.array_of(ctypes.c_size_t, [start * scale for start in starts], "an offset"),
    )


def _checked(call: Call) -> Call:
    if not isinstance(call, Call):
        raise DTypeError(f"a group is made of weft.Call, and not of {type(call).__name__}")
    if call.collective not in _FORMS:
        raise InvalidError(f"a group has no {call.collective!r}; choose one of {', '.join(_FORMS)}")
    return call


def _names_of(calls: Any) -> list[str]:
    """As much as can be told of the collectives of a refused group, each of which has a turn to take."""
    listed = calls if isinstance(calls, list | tuple) else [None]
    return [str(call.collective) if isinstance(call, Call) else "group" for call in listed]


def _group_options(
    held: CollResource, calls: Sequence[Call], forms: Sequence[int], options: CallOptions
) -> abi.weft_call_options | None:
    tags = [abi.WEFT_UNTAGGED if form in TYPE_OF_FORMAT else _tag(form) for form in forms]
    if len(options) == ("stream" in options) and not any(tags):
        return None
    weighed = {form for call, form in zip(calls, forms) if call.op == "premultiplied_sum"}
    if len(weighed) > 1:
        raise DTypeError("a group has one factor, so its pre-multiplied sums must have one type")
    extra_bytes = {name: room for call in calls for name, room in held.extra_bytes[call.collective].items()}
    form, op = (weighed.pop(), "premultiplied_sum") if weighed else (_NOTHING[2], "sum")
    return read_options(options, held.reader, form, extra_bytes, op, tags)


def in_turn(method: Method) -> Method:
    """Makes a collective take its turn even if its arguments do not fit its signature."""
    return if_unbound(lambda coll, error, _, options: coll._held().refuse(method.__name__, error, options))(method)


def _refuse_calls(coll: "Calls", error: TypeError, arguments: tuple[Any, ...], keywords: Any) -> None:
    for name in _names_of(arguments[0] if arguments else keywords.get("calls")):
        coll._held().refuse(name, error, keywords)


def _refuse_group(coll: "Calls", error: TypeError, arguments: tuple[Any, ...], keywords: Any) -> None:
    given = keywords | dict(zip(("sends", "receives"), arguments))
    coll._held().refuse("sendrecv", error, keywords, _addressed(given.get("sends", ()), given.get("receives", ())))


class Calls(Closable[CollResource]):
    """Each call is queued on its arrays' current stream. On the CPU target it is done when it returns."""

    @in_turn
    def allreduce(
        self, input: Array, output: Array | None = None, op: str = "sum", **options: "Unpack[CallOptions]"
    ) -> None:
        """Gives every rank the reduction of all inputs; in place if there is no output. Lists make a group."""
        if type(input) is list and not (input and isinstance(input[0], int | float)):  # numbers are no arrays
            return self._allreduce_each(input, output, op, options)
        self._call("allreduce", input, input if output is None else output, op, 0, options)

    @in_turn
    def reduce(
        self,
        input: Array,
        output: Array | None = None,
        op: str = "sum",
        root: int = 0,
        **options: "Unpack[CallOptions]",
    ) -> None:
        """The same, for the root alone."""
        self._call("reduce", input, input if output is None else output, op, root, options)

    @in_turn
    def broadcast(
        self, input: Array | None, output: Array | None = None, root: int = 0, **options: "Unpack[CallOptions]"
    ) -> None:
        """Gives every rank the root's input; in place if there is no output."""
        self._call("broadcast", input, input if output is None else output, "sum", root, options)

    @in_turn
    def allgather(self, input: Array, output: Array, **options: "Unpack[CallOptions]") -> None:
        """Part r of every output becomes rank r's input."""
        self._call("allgather", input, output, "sum", 0, options)

    @in_turn
    def gather(self, input: Array, output: Array | None, root: int = 0, **options: "Unpack[CallOptions]") -> None:
        """The same, for the root alone."""
        self._call("gather", input, output, "sum", root, options)

    @in_turn
    def reduce_scatter(self, input: Array, output: Array, op: str = "sum", **options: "Unpack[CallOptions]") -> None:
        """Rank r's output becomes the reduction of part r of every input."""
        self._call("reduce_scatter", input, output, op, 0, options)

    @in_turn
    def scatter(self, input: Array | None, output: Array, root: int = 0, **options: "Unpack[CallOptions]") -> None:
        """Rank r's output becomes part r of the root's input."""
        self._call("scatter", input, output, "sum", root, options)

    @in_turn
    def alltoall(self, input: Array, output: Array | None = None, **options: "Unpack[CallOptions]") -> None:
        """Part s of rank r's output becomes part r of rank s's input; in place if there is no output."""
        self._call("alltoall", input, input if output is None else output, "sum", 0, options)

    @in_turn
    def barrier(self, **options: "Unpack[CallOptions]") -> None:
        """No rank's stream gets past this until every rank's has come to it."""
        self._call("barrier", None, None, "sum", 0, options)

    @if_unbound(_refuse_calls)
    def group(self, calls: Sequence[Call], **options: "Unpack[CallOptions]") -> None:
        """Makes the calls as if one after the other, but up to 64 small ones in each launch."""
        self._call_group(calls, options)

    @in_turn
    def allgatherv(
        self,
        input: Array,
        output: Array,
        counts: Counts,
        offsets: Counts | None = None,
        **options: "Unpack[CallOptions]",
    ) -> None:
        """An allgather whose parts have lengths and places of their own, in elements."""
        self._call_uneven("allgather", input, output, "sum", None, None, counts, offsets, options)

    @in_turn
    def reduce_scatterv(
        self,
        input: Array,
        output: Array,
        counts: Counts,
        offsets: Counts | None = None,
        op: str = "sum",
        **options: "Unpack[CallOptions]",
    ) -> None:
        """The same for a reduce-scatter."""
        self._call_uneven("reduce_scatter", input, output, op, counts, offsets, None, None, options)

    @in_turn
    def alltoallv(
        self,
        input: Array,
        output: Array,
        in_counts: Counts,
        out_counts: Counts,
        in_offsets: Counts | None = None,
        out_offsets: Counts | None = None,
        **options: "Unpack[CallOptions]",
    ) -> None:
        """The same for an all-to-all. Every pair must be connected."""
        self._call_uneven("alltoall", input, output, "sum", in_counts, in_offsets, out_counts, out_offsets, options)

    @if_unbound(_refuse_group)
    def sendrecv(
        self,
        sends: Sequence[tuple[Array, int]] = (),
        receives: Sequence[tuple[Array, int]] = (),
        **options: "Unpack[CallOptions]",
    ) -> None:
        """A group of messages, each an array and a peer, which all progress together."""
        self._exchange(sends, receives, options)

    def _read(
        self, held: CollResource, collective: str, input: Array | None, output: Array | None, op: str, root: int
    ) -> tuple[tuple[int, ...], int, int | None]:
        """Returns the fields of a weft_call, the format of its elements, and its arrays' stream if they have one.
        Every eager call comes through here, so what is rare is kept behind one test."""
        reader, comm = held.reader, held.comm
        number, _, in_parts, out_parts, from_root, to_root = _FORMS[collective]
        has_input = has_output = collective != "barrier"
        if from_root or to_root:
            root = abi.checked(root, ctypes.c_int, "the root")
            if not 0 <= root < comm.ranks:
                raise InvalidError(f"the root is {root}, but ranks are from 0 to {comm.ranks - 1}")
            has_input, has_output = to_root or root == comm.rank, from_root or root == comm.rank
        else:
            root = 0
        source = result = reader.read(output, "the output", True) if has_output else _NOTHING
        if input is not output or has_input != has_output:
            source = reader.read(input, "the input", False) if has_input else _NOTHING
        form = result[2] if source is result else _common_format(collective, source, result)
        count = source[1] if has_input else result[1]
        if in_parts or out_parts or source is not result:
            count = self._count(collective, source, result, comm.ranks)
        kind = TYPE_OF_FORMAT.get(form)
        if kind is None:
            kind, scale = _as_bytes(collective, form)
            count *= scale
        operator = _OPS[op] if op in _OPS else abi.number_of(op, abi.OPS, "op")
        stream = result[7] if source[7] is None else source[7]
        return (number, source[0], result[0], count, kind, operator, root), form, stream

    def _call(
        self, collective: str, input: Array | None, output: Array | None, op: str, root: int, options: CallOptions
    ) -> None:
        held = self._held()
        try:
            fields, form, stream = self._read(held, collective, input, output, op, root)
            tags, c, c_address = None if form in TYPE_OF_FORMAT else [_tag(form)], None, 0
            if options or tags or stream is None:
                stream = held.reader.stream(options.get("stream"), stream)
                if tags or len(options) > ("stream" in options):
                    c = read_options(options, held.reader, form, held.extra_bytes[collective], op, tags)
                    c_address = ctypes.addressof(c)
        except Exception as error:
            held.refuse(collective, error, options)
            raise
        call = held.comm.library.native.call, *fields, stream, c_address
        if held.on_gpu or stream:
            held.run(collective, stream, *call)
        else:
            interruptibly(
                functools.partial(held.run, collective, stream, *call), held.comm.abort, (input, output, options, c)
            )

    def _allreduce_each(self, inputs: list[Array], outputs: Any, op: str, options: CallOptions) -> None:
        if outputs is not None and (type(outputs) is not list or len(outputs) != len(inputs)):
            error = SizeError(f"an allreduce of {len(inputs)} inputs needs a list of as many outputs, or none")
            for _ in inputs:
                self._held().refuse("allreduce", error, options)
            raise error
        pairs = zip(inputs, inputs if outputs is None else outputs)
        self._call_group([Call("allreduce", input, output, op) for input, output in pairs], options)

    def _call_group(self, calls: Sequence[Call], options: CallOptions) -> None:
        held = self._held()
        fields, forms, own = [], [], None
        try:
            calls = list(calls)  # an iterator would let go of each array as it gave the next
            for call in calls:
                collective, input, output, op, root = _checked(call)
                read, form, stream = self._read(held, collective, input, input if output is None else output, op, root)
                fields.append(read)
                forms.append(form)
                own = stream if own is None else own
            stream = held.reader.stream(options.get("stream"), own)
            c = _group_options(held, calls, forms, options)
        except Exception as error:
            for name in _names_of(calls):
                held.refuse(name, error, options)
            raise
        function, c_address = held.comm.library.native.group, 0 if c is None else ctypes.addressof(c)
        held.queue("group", stream, function, fields, stream, c_address, holding=(calls, options, c))

    @staticmethod
    def _count(collective: str, source: Found, result: Found, ranks: int) -> int:
        """The elements of one part."""
        form = _FORMS[collective]
        in_parts, out_parts = ranks if form.in_parts else 1, ranks if form.out_parts else 1
        if source is _NOTHING:
            return result[1]
        if source[1] % in_parts:
            raise SizeError(f"the input of {collective} has {source[1]} elements, which {ranks} ranks cannot divide")
        count = source[1] // in_parts
        if result is not _NOTHING and result[1] != count * out_parts:
            raise SizeError(
                f"{collective} of {source[1]} elements on {ranks} ranks needs an output of {count * out_parts}, "
                f"not {result[1]}"
            )
        return count

    def _call_uneven(
        self,
        collective: str,
        input: Array,
        output: Array,
        op: str,
        in_counts: Counts | None,
        in_offsets: Counts | None,
        out_counts: Counts | None,
        out_offsets: Counts | None,
        options: CallOptions,
    ) -> None:
        held = self._held()
        reader, comm, shape = held.reader, held.comm, _FORMS[collective]
        try:
            source, result = reader.read(input, "the input", False), reader.read(output, "the output", True)
            form = _common_format(collective, source, result)
            kind, scale = (TYPE_OF_FORMAT[form], 1) if form in TYPE_OF_FORMAT else _as_bytes(collective, form)
            arguments: list[Any] = [source[0]]
            if shape.in_parts:
                arguments.append(_parts(in_counts, in_offsets, comm.ranks, source[1], scale, "the input"))
            arguments.append(result[0])
            if shape.out_parts:
                arguments.append(_parts(out_counts, out_offsets, comm.ranks, result[1], scale, "the output"))
            counts = in_counts if shape.in_parts else out_counts
            if shape.in_parts != shape.out_parts and counts is not None:
                role, has = ("output", result[1]) if shape.in_parts else ("input", source[1])
                own = counts[comm.rank]
                if has != own:
                    raise SizeError(f"rank {comm.rank}'s count is {own}, but its {role} has {has} elements")
            arguments += [kind, abi.number_of(op, abi.OPS, "op")] if shape.reduces else [kind]
            stream = reader.stream(options.get("stream"), result[7] if source[7] is None else source[7])
            c = read_options(options, reader, form, {}, op, None if form in TYPE_OF_FORMAT else [_tag(form)])
        except Exception as error:
            held.refuse(f"{collective}v", error, options)
            raise
        held.launch(f"{collective}v", *arguments, stream=stream, options=c, holding=(input, output, options))

    def _exchange(
        self, sends: Sequence[tuple[Array, int]], receives: Sequence[tuple[Array, int]], options: CallOptions
    ) -> None:
        held = self._held()
        messages, tags, own = [], [], None
        try:
            sends = list(sends)  # an iterator would let go of each array as it gave the next
            receives = list(receives)
            for direction, (role, listed) in enumerate([("a send", sends), ("a receive", receives)]):
                for array, peer in listed:
                    found = held.reader.read(array, role, bool(direction))
                    size, own = found[1] * element_bytes(found[2]), found[7] if own is None else own
                    peer = abi.checked(peer, ctypes.c_int, "a peer")
                    messages.append(abi.weft_message(peer=peer, buffer=found[0], bytes=size, direction=direction))
                    tags.append(_tag(found[2]))
            stream = held.reader.stream(options.get("stream"), own)
            c = read_options(options, held.reader, _NOTHING[2], {}, tags=tags)
        except Exception as error:
            held.refuse("sendrecv", error, options, _addressed(sends, receives))
            raise
        group = (abi.weft_message * len(messages))(*messages)
        held.launch("sendrecv", group, len(group), stream=stream, options=c, holding=(sends, receives))
