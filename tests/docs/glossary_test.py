"""Where a page first uses one of weft's words, it gives the field's too, so that a search for that finds the page."""

import re

import pytest

from tests.docs.manual import PAGES, prose, text

WORDS = {
    r"comms?": "communicator",
    r"colls?": "collective context",
    r"(?<!NVTX )domains?": "NVLink domain",
    r"(?<!network )(?<!host )windows?": "symmetric memory",
    r"packets?(?! is sent again)": "LL",
    r"(?<!PCIe )switch|multicast": "NVLS",
    r"bulk cop(y|ies)": "TMA",
    r"(start|launch)\w* early": "PDL",
    r"journals?": "flight recorder",
    r"plans?": "execution plan",
    r"moes?": "expert parallelism",
    r"stewards?": "control warp",
}
NOT_PROSE = re.compile(r"^#.*|`[^`]*`|\]\([^)]*\)|\[[\w.]+\.(h|c|cu|py)\b", re.MULTILINE)


def unexplained(markdown):
    """The words whose first paragraph, or row of a table, lacks the field's word."""
    parts = [" ".join(part.split()) for part in re.split(r"\n\n|\n(?=[|-])", NOT_PROSE.sub("", prose(markdown)))]
    firsts = {word: next((p for p in parts if re.search(rf"\b({word})\b", p, re.IGNORECASE)), None) for word in WORDS}
    return [
        word for word, first in firsts.items() if first and not re.search(rf"\b{WORDS[word]}", first, re.IGNORECASE)
    ]


@pytest.mark.parametrize("page", [page for page in PAGES if page != "docs/glossary.md"])
def test_first_mentions_give_the_fields_word(page):
    assert unexplained(text(page)) == []


def test_the_glossary_has_each_word():
    assert [word for word in WORDS.values() if word.lower() not in text("docs/glossary.md").lower()] == []


def test_the_check_can_fail():
    assert unexplained("Make a comm.\n\nIt is a communicator.") == ["comms?"]
    assert unexplained("# Comms\n\nSee `comm`.\n\nMake a comm\n(communicator).") == []
