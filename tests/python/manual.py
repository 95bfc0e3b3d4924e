"""The code blocks of the README files and docs/, which the test_manual_* files take as written."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from textwrap import dedent

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "js/README.md", *sorted(ROOT.glob("docs/*.md"))]
_FENCED = re.compile(r"^ *(```|~~~)([^\n]*)\n(.*?)^ *\1$", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Block:
    page: str
    line: int
    language: str
    code: str = field(repr=False)

    def __str__(self):
        return f"{self.page}:{self.line}"


def _matches(pattern, text):
    return ((text.count("\n", 0, match.start()) + 1, match) for match in re.finditer(pattern, text))


def _without_blocks(text):
    return _FENCED.sub(lambda match: "\n" * match[0].count("\n"), text)


_TEXTS = {page.relative_to(ROOT).as_posix(): page.read_text(encoding="utf-8") for page in PAGES}
BLOCKS = [
    Block(page, line + 1, match[2], dedent(match[3]))
    for page, text in _TEXTS.items()
    for line, match in _matches(_FENCED, text)
]
#: The code within the prose.
SPANS = [
    Block(page, line, "", " ".join(match[1].split()))
    for page, text in _TEXTS.items()
    for line, match in _matches("`([^`]+)`", _without_blocks(text))
]


def blocks_in(*languages):
    return [block for block in BLOCKS if block.language in languages]


def find_block(page, phrase):
    found = [block for block in BLOCKS if block.page == page and phrase in block.code]
    assert len(found) == 1, f"{len(found)} blocks of {page} have {phrase!r}, but one must"
    return found[0]
