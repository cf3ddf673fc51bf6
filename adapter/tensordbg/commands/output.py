"""What a command prints: lines of text with styles, which a front end may ignore."""

from collections.abc import Container, Iterable, Sequence
from typing import Literal

Style = Literal["", "heading", "name", "dim", "mark", "error"]
Line = list[tuple[str, Style]]


def line(text: str = "", style: Style = "") -> Line:
    return [(text, style)]


def text_of(segments: Line) -> str:
    return "".join([text for text, _ in segments])


def plain(lines: Iterable[Line]) -> str:
    return "\n".join(map(text_of, lines))


def table(
    heading: Sequence[str], rows: Sequence[Sequence[str]], name: int, numbers: Container[int] = ()
) -> list[Line]:
    """The column at `name` stands out, and those at `numbers` are aligned to the right."""
    widths = [max(map(len, column)) for column in zip(heading, *rows, strict=True)]
    cells = [f"{{{n}:{'>' if n in numbers else '<'}{width}}}  " for n, width in enumerate(widths)]
    before, after = "".join(cells[:name]), "".join(cells[name + 1 :])
    lines = [line("".join(cells).format(*heading).rstrip(), "heading")]
    for row in rows:
        rest = after.format(*row).rstrip()
        lines.append(
            [(before.format(*row), ""), (cells[name].format(*row) if rest else row[name], "name"), (rest, "")]
        )
    return lines
