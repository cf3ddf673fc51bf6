"""The user's side: a prompt with history, completion, colour and a pager, or plain text when piped."""

import contextlib
import functools
import io
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style

from tensordbg.store import files

PROMPT = "tensordbg> "
_PIPED_WIDTH = 100
_STYLES = {"heading": "bold", "name": "cyan", "dim": "dim", "mark": "bold yellow", "error": "red"}
Complete = Callable[[str], tuple[int, list[str]]]
Lines = Sequence[Sequence[Sequence[str]]]


class Screen:
    def __init__(self, complete: Complete) -> None:
        self._complete = complete
        self._console = Console()
        self._is_interactive = sys.stdin.isatty() and sys.stdout.isatty()
        self._styles = {name: Style.parse(text) for name, text in _STYLES.items()}
        self._uses_mouse = False
        self._less_options = os.environ.get("LESS", "")
        for stream, encoding in [(sys.stdin, "utf-8-sig"), (sys.stdout, "utf-8")]:
            if isinstance(stream, io.TextIOWrapper) and not stream.isatty():
                stream.reconfigure(encoding=encoding, errors="backslashreplace")

    @property
    def width(self) -> int:
        return self._console.width if sys.stdout.isatty() else _PIPED_WIDTH

    def show(self, lines: Lines, may_page: bool) -> None:
        if not self._console.is_terminal:
            sys.stdout.write("".join("".join([text for text, _ in line]) + "\n" for line in lines))
            sys.stdout.flush()
            return
        segments = [
            Segment(text, self._styles.get(style)) for line in lines for text, style in (*line, ("\n", ""))
        ]
        is_paged = may_page and self._is_interactive and len(lines) >= self._console.height
        os.environ["LESS"] = f"{self._less_options} -RX{' --mouse' * self._uses_mouse}"
        with self._console.pager(styles=True) if is_paged else contextlib.nullcontext():
            self._console.print(Segments(segments), crop=False, end="")

    def ask(self, uses_mouse: bool) -> str:
        """The end of the input is `exit`."""
        self._uses_mouse = uses_mouse
        while True:
            try:
                text = (
                    self._session.prompt(PROMPT, mouse_support=uses_mouse)
                    if self._is_interactive
                    else _read()
                )
            except KeyboardInterrupt:
                continue
            except EOFError:
                return "exit"
            if text.strip() and not text.lstrip().startswith("#"):
                return text

    @functools.cached_property
    def _session(self) -> PromptSession[str]:
        return PromptSession(
            history=_history(), completer=_Completer(self._complete), complete_while_typing=False
        )


class _Completer(Completer):
    def __init__(self, complete: Complete) -> None:
        self._complete = complete

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        length, words = self._complete(document.text_before_cursor)
        return (Completion(word, -length) for word in words)


def _read() -> str:
    """Shows the command with the output, as a terminal would."""
    print(PROMPT, end="", flush=True)
    text = sys.stdin.readline()
    print(text.strip(), flush=True)
    if not text:
        raise EOFError
    return text


def _history() -> History:
    with contextlib.suppress(OSError):
        path = files.prepare(Path(files.STATE_FOLDER).absolute()) / "history"
        path.touch(0o600)
        return FileHistory(path)
    return InMemoryHistory()
