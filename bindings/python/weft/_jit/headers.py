"""The headers that NVRTC may read. It has no option to list them, but it looks only where its options say."""

import os
import re
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path

_GAP = rb"(?:[ \t]|/\*(?:[^*]|\*(?!/))*\*/)*"
_DIRECTIVE = rb"(?:^|\r|\xef\xbb\xbf|\*/)[ \t]*#%sinclude(?:_next)?\b" % _GAP
_INCLUDE = re.compile(
    rb'(?:%s|\b__has_include(?:_next)?[ \t]*\()%s(?:[<"]([^>"\n]+)[>"])?' % (_DIRECTIVE, _GAP), re.MULTILINE
)
_CONTINUATION = re.compile(rb"\\\r?\n")


def _values(options: Sequence[str], short: str, long: str) -> Iterator[str]:
    """Of an option whose value follows it at once, after = or a space, or as the next word."""
    for option, following in zip(options, [*options[1:], ""], strict=True):
        if found := re.fullmatch(rf"\s*(?:{long}|{short})[=\s]*(.*)", option, re.DOTALL):
            yield found[1] or following


def reachable(source: bytes, options: Sequence[str]) -> Iterator[bytes]:
    """Every file that the source or the options may include, whatever the conditions around, with where it was found."""
    folders = [Path(), *map(Path, _values(options, "-I", "--include-path"))]
    forced = b"".join(b'#include "%s"\n' % os.fsencode(name) for name in _values(options, "-include", "--pre-include"))
    texts, seen = [(forced + source, Path())], set()
    for text, beside in texts:
        for name in _INCLUDE.findall(_CONTINUATION.sub(b"", text)):
            if not name:  # a macro names it, so no earlier result can be trusted
                yield uuid.uuid4().bytes
                return
            for place, folder in enumerate([beside, *folders]):
                header = folder / os.fsdecode(name)
                if not os.path.isfile(header):
                    continue
                yield b"%d %s" % (place, name)
                if (found := header.parent.resolve() / header.name) not in seen:
                    seen.add(found)
                    texts.append((header.read_bytes(), header.parent))
                    yield texts[-1][0]
