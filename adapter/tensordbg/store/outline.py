"""A text's functions and classes, read from its indentation, so also while it is not valid Python."""

import functools
import re
from dataclasses import dataclass

_LINE_BREAK = re.compile(r"\r\n?|\n")
_HEADING = re.compile(r"(?:async\s+)?(?:def|class)\s+(\w+)")
_TOKEN = re.compile(r"""'''|\"\"\"|\\.|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|#.*""")
_IN_STRING = "<string>"


@dataclass(slots=True)
class Definition:
    name: str
    # From 1.
    line: int
    end_line: int


@dataclass(frozen=True, slots=True)
class Outline:
    # Without a byte order mark, and without the spaces at their ends.
    lines: list[str]
    # For each line, the path of the definition that it is in.
    scopes: list[str]
    definitions: list[Definition]

    def is_code(self, index: int) -> bool:
        return self.scopes[index] != _IN_STRING


@functools.lru_cache(maxsize=64)
def outline_of(text: str) -> Outline:
    lines = [line.rstrip() for line in _LINE_BREAK.split(text.removeprefix("\ufeff"))]
    scopes, definitions, scope, quote = [], [], "", ""
    around: list[tuple[int, Definition]] = []
    last_code = 0
    for number, line in enumerate(lines, 1):
        code = line.lstrip()
        # A closing bracket may stand at the indentation of its `def`.
        if code and not quote and code[0] not in "#)]}":
            indent, depth = len(line) - len(code), len(around)
            while around and indent <= around[-1][0]:
                around.pop()[1].end_line = last_code
            if heading := _HEADING.match(code):
                definitions.append(Definition(heading[1], number, len(lines)))
                around.append((indent, definitions[-1]))
            if heading or depth != len(around):
                scope = ".".join(each.name for _, each in around)
        scopes.append(_IN_STRING if quote else scope)
        last_code = number if code else last_code
        if '"""' in line or "'''" in line:
            quote = _open_quote(line, quote)
    return Outline(lines, scopes, definitions)


def _open_quote(line: str, quote: str) -> str:
    """The triple quote that is open at the end of the line, given the one open at its start."""
    position = 0
    while True:
        if quote:
            if (end := line.find(quote, position)) < 0:
                return quote
            position, quote = end + 3, ""
        elif token := _TOKEN.search(line, position):
            position, quote = token.end(), token[0] if token[0] in ('"""', "'''") else ""
        else:
            return ""
